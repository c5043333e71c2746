# `make` builds build/heaptap, build/libheaptap.so and the symbolizer module that the library loads.
VERSION := 0.1.0
HOST_ARCH := $(shell uname -m)
ARCH := $(HOST_ARCH)
ifneq ($(ARCH),$(HOST_ARCH))
include scripts/cross.mk
endif
BUILD ?= build
# Dependency files name their targets as spelled, so one directory must have one spelling.
override BUILD := $(patsubst $(CURDIR)/%,%,$(BUILD))
ifeq ($(origin CC),default)
CC := $(shell scripts/compiler)
endif
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wformat=2 -Wno-missing-field-initializers
# The last two options make every processor compute the same results.
COMMON := -std=gnu23 -D_GNU_SOURCE -DHEAPTAP_VERSION='"$(VERSION)"' -Iinclude -Ireporter -I. \
	-I$(BUILD)/generated -fno-math-errno -fsigned-char -ffp-contract=off $(WARNINGS)
COMPILE = $(CC) $(COMMON) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(CFLAGS) -Wl,--as-needed,--build-id $(LDFLAGS) -o $@ $^ $(LIBS)

all: $(BUILD)/heaptap $(BUILD)/libheaptap.so $(BUILD)/libheaptap-names.so

# $(call find_sources,DIRECTORY...): the C files in those directories, at any depth, other than those
# of another architecture.
find_sources = $(sort $(shell find $(1) -name '*.c' \( ! -path '*/arch/*/*' -o -path '*/arch/$(ARCH)/*' \)))

# --- The command: reporter/tool and reporter/shared ---

CLI_SOURCES := $(call find_sources,reporter/tool/cli)
# What the unit tests link too. The symbolizer module has its own implementation of memory.h.
COMMON_SOURCES := $(filter-out $(CLI_SOURCES) reporter/tool/symbols/module/%,\
	$(call find_sources,reporter/tool reporter/shared))
PROTO_SOURCES := $(patsubst reporter/tool/export/%.proto,$(BUILD)/generated/%.pb-c.c,\
	$(wildcard reporter/tool/export/*.proto))
COMMON_OBJECTS := $(COMMON_SOURCES:%.c=$(BUILD)/obj/%.o) $(PROTO_SOURCES:.c=.o)
# msgpack-c has had that name since version 6. libiberty and libresolv have no pkg-config files.
# AddressSanitizer defines a wrapper of b64_ntop, so the linker would drop libresolv as unneeded.
RESOLV := -Wl,--push-state,--no-as-needed -lresolv -Wl,--pop-state
PKG_CONFIG ?= pkg-config
PACKAGES = libdw libelf liblzma libzstd zlib libdeflate jansson libprotobuf-c libmicrohttpd libcurl ncursesw \
	$(shell $(PKG_CONFIG) --exists msgpack-c && echo msgpack-c || echo msgpack)
LIBS = $(or $(shell $(PKG_CONFIG) --libs $(PACKAGES)),$(error $(PKG_CONFIG) cannot find all of \
	$(PACKAGES); see docs/install.md)) -liberty -lm -pthread $(RESOLV)

$(BUILD)/heaptap: $(CLI_SOURCES:%.c=$(BUILD)/obj/%.o) $(COMMON_OBJECTS)
	$(LINK)

$(BUILD)/obj/%.o: %.c | $(PROTO_SOURCES)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(BUILD)/generated/%.pb-c.c: reporter/tool/export/%.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/obj/reporter/tool/cli/main.o $(BUILD)/obj/reporter/tool/cli/commands/manual.o \
	$(BUILD)/obj/reporter/tool/push/pyroscope.o: Makefile # for VERSION

include preload/library.mk
include tests/tests.mk
include scripts/install.mk

clean:
	rm -rf $(BUILD)

# Linting one file takes less time than reading all dependency files.
ifeq ($(filter tidy/%,$(MAKECMDGOALS)),)
-include $(shell find $(BUILD) \( -path $(BUILD)/python -o -path $(BUILD)/platforms \) -prune \
	-o -name '*.d' -print 2>/dev/null)
endif
.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:
