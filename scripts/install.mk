# install, uninstall, dist and deb, and the man page and completion scripts that the command generates.
# Nothing that is installed contains PREFIX, so the tree works wherever it is moved.
PREFIX ?= /usr/local
ZSH_COMPLETIONS ?= share/zsh/site-functions
SHARE := $(BUILD)/share
TARGET = $(DESTDIR)$(PREFIX)

# MODE:SOURCE:DESTINATION
INSTALLED = \
	755:$(BUILD)/heaptap:bin/heaptap \
	644:$(BUILD)/libheaptap.so:lib/libheaptap.so \
	644:$(BUILD)/libheaptap-names.so:lib/libheaptap-names.so \
	644:$(SHARE)/heaptap.pc:lib/pkgconfig/heaptap.pc \
	644:$(SHARE)/heaptap.1:share/man/man1/heaptap.1 \
	644:$(SHARE)/completion.bash:share/bash-completion/completions/heaptap \
	644:$(SHARE)/completion.zsh:$(ZSH_COMPLETIONS)/_heaptap \
	$(foreach file,$(wildcard include/*.h),644:$(file):$(file)) \
	$(foreach file,$(wildcard *.md docs/*),644:$(file):share/doc/heaptap/$(file))
get_field = $(word $(1),$(subst :, ,$(2)))
INSTALLED_SOURCES = $(foreach entry,$(INSTALLED),$(call get_field,2,$(entry)))

define newline


endef

# Built with the rest, so that `sudo make install` leaves nothing of root's in the build.
all: $(filter $(SHARE)/%,$(INSTALLED_SOURCES))

# Directories are world-readable under any umask. A running process keeps the library it has mapped.
install: all
	$(foreach entry,$(INSTALLED),@install -D -m $(call get_field,1,$(entry)) $(call get_field,2,$(entry)) \
		"$(TARGET)/$(call get_field,3,$(entry))"$(newline))
	@echo "Installed in $(TARGET). Next: heaptap run -- PROGRAM"

uninstall:
	$(foreach entry,$(INSTALLED),@rm -f "$(TARGET)/$(call get_field,3,$(entry))"$(newline))
	@for directory in "$(TARGET)/share/doc/heaptap/docs" "$(TARGET)/share/doc/heaptap"; do \
		[ ! -d "$$directory" ] || rmdir --ignore-fail-on-non-empty "$$directory"; done

$(SHARE)/heaptap.1: $(BUILD)/heaptap | $(SHARE)
	$(EMULATOR) $< manual man >$@

$(SHARE)/completion.%: $(BUILD)/heaptap | $(SHARE)
	$(EMULATOR) $< completion $* >$@

$(SHARE)/heaptap.pc: scripts/heaptap.pc.in Makefile | $(SHARE)
	sed 's/@VERSION@/$(VERSION)/' $< >$@

$(SHARE):
	mkdir -p $@

# Committed, so that it can be read without a build; a test keeps it current.
reference: $(BUILD)/heaptap
	$< manual markdown >docs/commands.md

dist: | $(SHARE)
	git ls-files -z >$(SHARE)/sources
	tar --create --gzip --file $(BUILD)/heaptap-$(VERSION).tar.gz --owner=0 --group=0 \
		--mode=go-w,a+rX --transform 's,^,heaptap-$(VERSION)/,S' --null --files-from $(SHARE)/sources

deb: all
	+scripts/build-deb $(BUILD) $(VERSION) $(ARCH) $(SYSROOT)

.PHONY: install uninstall reference dist deb
