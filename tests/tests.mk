# The test binaries: one for each C file below tests/unit, and each tests/programs/*.{c,cpp}.
# A program's own flags go on a line of its source: /* flags: -O0 -ljemalloc */
UNITS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(call find_sources,tests/unit))
PROGRAMS := $(patsubst tests/programs/%,$(BUILD)/programs/%,\
	$(basename $(wildcard tests/programs/*.c tests/programs/*.cpp)))
PROGRAM_FLAGS = -O2 -g -Wall -Wextra $(filter -Werror,$(CFLAGS)) -D_GNU_SOURCE -Iinclude -pthread \
	-fno-builtin $(shell sed -n 's|^/\* flags: \(.*\) \*/$$|\1|p' $<)
# Traced programs represent users' programs, so the system's GCC builds it, whatever builds heaptap.
PROGRAM_CC := $(CROSS_PREFIX)gcc $(CROSS_PROGRAM_FLAGS)
PROGRAM_CXX := $(CROSS_PREFIX)g++ $(CROSS_PROGRAM_FLAGS) -std=gnu++23

units: $(UNITS)
programs: $(PROGRAMS)

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -lcmocka

$(BUILD)/unit/shared/core/allocation_failure: LIBS += -Wl,--wrap=memory_allocate,--wrap=memory_resize
$(BUILD)/unit/runtime/arch/code_patch: $(BUILD)/obj/reporter/runtime/arch/$(ARCH)/code_patch.o

$(BUILD)/unit/preload/unwind/cfi: $(BUILD)/obj/reporter/runtime/arch/$(ARCH)/unwind.o \
	$(addprefix $(BUILD)/obj/preload/unwind/,cfi.o dwarf_expression.o eh_frame.o)

# The linker discards the functions that need the rest of the library.
$(BUILD)/obj/reporter/runtime/elf/elf_image.o: COMMON += -ffunction-sections
$(BUILD)/unit/runtime/elf/elf_image: $(BUILD)/obj/reporter/runtime/elf/elf_image.o
$(BUILD)/unit/runtime/elf/elf_image: LIBS += -Wl,--gc-sections,-z,max-page-size=0x10000

$(BUILD)/programs/%: tests/programs/%.c $(wildcard include/*.h tests/programs/*.h)
	@mkdir -p $(@D)
	$(PROGRAM_CC) -o $@ $< $(PROGRAM_FLAGS)

# These share a header with the library.
$(BUILD)/programs/fake_reporter $(BUILD)/programs/self_attach: PROGRAM_CC = $(CC) -std=gnu23

$(BUILD)/programs/%: tests/programs/%.cpp $(wildcard include/*.h tests/programs/*.h)
	@mkdir -p $(@D)
	$(PROGRAM_CXX) -o $@ $< $(PROGRAM_FLAGS)

# For architecture.bats: the symbol table of an LTO object omits calls of built-in functions.
PLAIN_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/plain/%.o)

$(BUILD)/plain/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON) -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-stack-protector \
		-MMD -MP -c -o $@ $<

plain-objects: $(PLAIN_OBJECTS)

# What scripts/test can compile before the sanitizers' libraries are installed.
sanitized-objects: $(COMMON_OBJECTS) $(CLI_SOURCES:%.c=$(BUILD)/obj/%.o)

# A tests/DIRECTORY/*.mk may add to these two. scripts/test builds each of TEST_BUILDS before any
# test runs, and then makes each of EXTRA_CHECKS as one test: phony targets that fail by status.
TEST_BUILDS := $(UNITS) $(PROGRAMS) $(PLAIN_OBJECTS)
EXTRA_CHECKS :=
include $(wildcard tests/*/*.mk)

test-builds: all $(TEST_BUILDS)

# What scripts/test-platforms needs.
platform-builds: all programs hazards $(ACCURACY_BUILDS) $(filter $(BUILD)/api/%,$(TEST_BUILDS))

list-extra-checks:
	@echo $(EXTRA_CHECKS)

# `make tidy/reporter/tool/cli/main.c` lints one file.
tidy/%.c: | $(PROTO_SOURCES)
	@clang-tidy-22 --quiet $*.c -- $(COMMON) $(TIDY_FLAGS)

tidy/tests/hazards/lib/twin.c: TIDY_FLAGS = -DNAME=twin -DSIZE=1000 -DFRAME=1024

tidy/reporter/runtime/arch/aarch64/% tidy/reporter/tool/attach/arch/aarch64.c: \
	TIDY_FLAGS = --target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include

TIDY_CXX_FLAGS := -std=gnu++23 -Iinclude

tidy/%.cc:
	@clang-tidy-22 --quiet $*.cc -- $(TIDY_CXX_FLAGS)

tidy/%.cpp:
	@clang-tidy-22 --quiet $*.cpp -- $(TIDY_CXX_FLAGS)

.PHONY: units programs plain-objects sanitized-objects test-builds platform-builds list-extra-checks
