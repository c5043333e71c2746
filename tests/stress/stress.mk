# Parts of reporter/runtime as they are in the library, and the debug build of the whole library.
STRESSED := $(addprefix reporter/runtime/,base/arena.c base/mutex.c base/raw_syscall.c \
	base/process_state.c base/safe_memory.c base/seccomp.c base/signal_mask.c buffers/journal.c \
	buffers/ring.c buffers/sample_map.c threads/request_channel.c) reporter/shared/syscalls/bpf.c
STRESSED_HEADERS := $(wildcard reporter/runtime/*/*.h)
STRESS_COMPILE = $(CC) $(COMMON) $(filter -Werror,$(CFLAGS)) -O1 -g -o $@ $(filter %.c,$^) -pthread

$(BUILD)/stress/races: tests/stress/races.c $(STRESSED) $(STRESSED_HEADERS)
	@mkdir -p $(@D)
	$(STRESS_COMPILE) -fsanitize=thread

$(BUILD)/stress/runtime: tests/stress/runtime.c $(STRESSED) $(STRESSED_HEADERS)
	@mkdir -p $(@D)
	$(STRESS_COMPILE) -lcmocka

$(BUILD)/stress/fault_target: tests/stress/fault_target.c include/heaptap.h
	@mkdir -p $(@D)
	$(PROGRAM_CC) -o $@ $< $(PROGRAM_FLAGS)

$(BUILD)/stress/list_script_stacks: $(BUILD)/obj/tests/stress/list_script_stacks.o $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK)

TEST_BUILDS += $(BUILD)/stress/list_script_stacks

# Only the sources that call the hooks of runtime/base/debug.h are compiled again.
DEBUG_SOURCES := $(shell grep -l DEBUG_BUILD $(LIBRARY_SOURCES)) tests/stress/debug_hooks.c

$(BUILD)/debug/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CPPFLAGS) $(LIBRARY_FLAGS) -DHEAPTAP_DEBUG -MMD -MP -c -o $@ $<

$(BUILD)/debug/libheaptap.so: $(DEBUG_SOURCES:%.c=$(BUILD)/debug/%.o) \
		$(patsubst %.c,$(BUILD)/host/%.o,$(filter-out $(DEBUG_SOURCES),$(LIBRARY_SOURCES)))
	$(LINK_LIBRARY) $(PRELOAD_LINK_FLAGS)
	ln -sf ../heaptap $(abspath $(BUILD))/libheaptap-names.so $(@D)

# ThreadSanitizer's fixed memory map does not fit every kernel's address randomization.
races: $(BUILD)/stress/races
	TSAN_OPTIONS=halt_on_error=1 setarch -R $<

check-runtime: $(BUILD)/stress/runtime
	$<

check-allocation-failures: $(BUILD)/debug/libheaptap.so $(BUILD)/stress/fault_target
	@tests/stress/allocation_failures.py $^

# With a filter, so that the symbolizer's mutexes are used too.
check-lock-order: $(BUILD)/debug/libheaptap.so
	@rm -rf $(<D)/hazards && cp -rl $(BUILD)/hazards $(<D)
	@HEAPTAP_FILTER='--require inject_leak' tests/hazards/check $(abspath $(<D)) 1

TEST_BUILDS += $(addprefix $(BUILD)/,stress/races stress/runtime stress/fault_target debug/libheaptap.so)
EXTRA_CHECKS += races check-runtime check-allocation-failures check-lock-order
.PHONY: races check-runtime check-allocation-failures check-lock-order
