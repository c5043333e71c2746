# `make ARCH=aarch64` on another processor: clang builds against Debian's libraries for ARCH, which
# scripts/roots.bash unpacks. Debian packages no GCC 16 cross compiler.
CROSS_PREFIX := $(ARCH)-linux-gnu-
SYSROOT := $(shell bash -c 'source scripts/roots.bash && prepare_root $(ARCH)')
ifeq ($(SYSROOT),)
$(error cannot unpack Debian's libraries for ARCH=$(ARCH))
endif
BUILD ?= build/platforms/$(notdir $(SYSROOT))
SYSROOT_LIBRARIES := $(SYSROOT)/usr/lib/$(ARCH)-linux-gnu

CROSS_FLAGS := --target=$(ARCH)-linux-gnu --sysroot=$(SYSROOT) -fuse-ld=lld-22 -Qunused-arguments
CC := clang-22 $(CROSS_FLAGS)
PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT_LIBRARIES)/pkgconfig:$(SYSROOT)/usr/share/pkgconfig pkg-config
# The man page and the completion scripts are the command's output.
EMULATOR := qemu-$(ARCH) -L $(SYSROOT)
# Test programs are built by the cross GCC, which also has its own libc.
CROSS_PROGRAM_FLAGS := -idirafter $(SYSROOT)/usr/include -L/usr/$(ARCH)-linux-gnu/lib \
	-L$(SYSROOT_LIBRARIES) -Wl,--allow-shlib-undefined
