# The programs that tests/cli/accuracy.bats runs.
ACCURACY := $(BUILD)/accuracy
ACCURACY_BUILDS := $(addprefix $(ACCURACY)/,known_heap size_classes frames frames-pointers \
	frames-clang reference_unwinder.so compare_stacks) $(BUILD)/bench/churn $(BUILD)/bench/parser
ifeq ($(ARCH),aarch64)
ACCURACY_BUILDS += $(ACCURACY)/frames-signed $(ACCURACY)/frames-clang-signed
endif
TEST_BUILDS += $(ACCURACY_BUILDS)

$(ACCURACY)/%: tests/accuracy/%.c
	@mkdir -p $(@D)
	$(PROGRAM_CC) -o $@ $< $(PROGRAM_FLAGS) -fno-ipa-icf -fomit-frame-pointer

$(ACCURACY)/frames-pointers $(ACCURACY)/frames-signed: tests/accuracy/frames.c
	@mkdir -p $(@D)
	$(PROGRAM_CC) -o $@ $< $(PROGRAM_FLAGS) -fno-omit-frame-pointer $(SIGNING_FLAGS)

$(ACCURACY)/frames-clang $(ACCURACY)/frames-clang-signed: tests/accuracy/frames.c
	@mkdir -p $(@D)
	clang-22 $(CROSS_FLAGS) -o $@ $< $(PROGRAM_FLAGS) $(SIGNING_FLAGS)

$(ACCURACY)/frames-signed: SIGNING_FLAGS := -mbranch-protection=standard
$(ACCURACY)/frames-clang-signed: SIGNING_FLAGS := -mbranch-protection=pac-ret+leaf+b-key -fomit-frame-pointer

$(ACCURACY)/reference_unwinder.so: $(addprefix tests/accuracy/reference_unwinder.,c h)
	@mkdir -p $(@D)
	$(PROGRAM_CC) -shared -fPIC -Wl,-z,now -o $@ $< $(PROGRAM_FLAGS)

$(ACCURACY)/compare_stacks: $(BUILD)/obj/tests/accuracy/compare_stacks.o $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK)

# The same tests, with the workloads at their full size. Runs for several minutes.
accuracy: all $(ACCURACY_BUILDS)
	BUILD=$(abspath $(BUILD)) FULL_WORKLOADS=1 bats --show-output-of-passing-tests \
		tests/cli/accuracy.bats

.PHONY: accuracy
