# The preloaded library, and the symbolizer module that it loads.
#
# It is always optimised, since its hooks rely on tail calls, and never sanitized, since it runs
# inside programs that are not. It needs only libc: libdeflate is linked in and hidden, so that the
# traced program's copy is neither replaced nor used. Binding at load time keeps the loader out of
# hooks and off the reporter thread. Vectorization only adds latency to the chains of dependent
# loads that the hooks consist of.
LIBRARY_SOURCES := $(call find_sources,preload reporter/live reporter/runtime reporter/shared)
LIBRARY_FLAGS = $(filter-out -fsanitize% -O%,$(CFLAGS)) -O2 -flto=auto -fPIC -fvisibility=hidden \
	-ftls-model=initial-exec -fno-plt -fno-builtin-malloc -fasynchronous-unwind-tables \
	-fno-tree-vectorize -ffunction-sections -fdata-sections
# Packed relocations would require glibc 2.36. clang would take 128-bit division from libgcc_s.
LINK_LIBRARY = $(CC) $(LIBRARY_FLAGS) $(filter-out -fsanitize%,$(LDFLAGS)) -shared -o $@ $^ \
	-l:libdeflate.a -Wl,-z,now,-z,defs,-z,nopack-relative-relocs,--build-id,--gc-sections \
	-static-libgcc -Wl,--exclude-libs,ALL

$(BUILD)/host/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CPPFLAGS) $(LIBRARY_FLAGS) -MMD -MP -c -o $@ $<

# With LTO, the redirection in the other files' headers would apply to this file's calls too.
SYMBOL_VERSIONS := $(BUILD)/host/reporter/runtime/glibc/symbol_versions.o
$(SYMBOL_VERSIONS): LIBRARY_FLAGS += -fno-lto

PRELOAD_LINK_FLAGS := -Wl,-z,nodelete,-Bsymbolic-functions,--version-script=preload/versions.map

$(BUILD)/libheaptap.so: $(LIBRARY_SOURCES:%.c=$(BUILD)/host/%.o)
	$(LINK_LIBRARY) $(PRELOAD_LINK_FLAGS)

SYMBOLIZER_SOURCES := $(call find_sources,reporter/tool/symbols reporter/shared)

$(BUILD)/libheaptap-names.so: $(SYMBOLIZER_SOURCES:%.c=$(BUILD)/host/%.o) $(SYMBOL_VERSIONS)
	$(LINK_LIBRARY) -ldw -lelf -llzma -lzstd -liberty -Wl,--wrap=dwarf_begin_elf
