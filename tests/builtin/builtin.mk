# For tests/cli/builtin_allocators.bats: one program, linked with each static allocator.
BUILTIN := $(BUILD)/builtin
BUILTIN_FLAGS = -O2 -g -Wall -Wextra $(filter -Werror,$(CFLAGS)) -pthread -fno-builtin
find_archive = $(shell $(PROGRAM_CC) -print-file-name=$(1))

$(BUILTIN)/heap_%.o: tests/builtin/heap.cpp
	@mkdir -p $(@D)
	$(PROGRAM_CXX) $(BUILTIN_FLAGS) -DPREFIX=$(subst plain,,$*) -c -o $@ $<

$(BUILTIN)/libearly.so: tests/builtin/early_library.c
	@mkdir -p $(@D)
	$(PROGRAM_CC) $(BUILTIN_FLAGS) -shared -fPIC -o $@ $<

# Like the jemalloc of a Rust program: every name has a prefix, and operator new is libstdc++'s.
$(BUILTIN)/librjem.a:
	@mkdir -p $(@D)
	nm -g --defined-only $(call find_archive,libjemalloc_pic.a) 2>/dev/null | \
		awk 'NF == 3 && $$3 !~ /^DW\./ && !seen[$$3]++ { print $$3, "_rjem_" $$3 }' >$@.names
	objcopy -g --redefine-syms $@.names $(call find_archive,libjemalloc_pic.a) $@

LINK_BUILTIN = $(PROGRAM_CXX) -o $@ $(filter %.o %.a,$^) -pthread -L$(BUILTIN) \
	-Wl,--no-as-needed,-rpath,'$$ORIGIN' -learly

$(BUILTIN)/prefixed_jemalloc: $(BUILTIN)/heap__rjem_.o $(BUILTIN)/librjem.a $(BUILTIN)/libearly.so
	$(LINK_BUILTIN) -static-libstdc++

$(BUILTIN)/jemalloc: $(BUILTIN)/heap_plain.o $(BUILTIN)/libearly.so
	$(LINK_BUILTIN) -l:libjemalloc_pic.a -rdynamic -Wl,-S

$(BUILTIN)/tcmalloc: $(BUILTIN)/heap_tc_.o $(BUILTIN)/libearly.so
	$(LINK_BUILTIN) -l:libtcmalloc_minimal.a

BUILTIN_PROGRAMS := $(addprefix $(BUILTIN)/,prefixed_jemalloc jemalloc tcmalloc)
builtin-programs: $(BUILTIN_PROGRAMS)
TEST_BUILDS += $(BUILTIN_PROGRAMS)
.PHONY: builtin-programs
