# `make bench`, with options in BENCH: make bench BENCH='--comparisons default,4k --rounds 5'
BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,meter pair trivial churn handoff parser small_blocks)
BENCH_FLAGS := -O2 -g -D_GNU_SOURCE -pthread -fno-builtin-malloc -fno-builtin-free
BENCH_OBJECT_COPIES := 48

bench: all $(BENCH_PROGRAMS) $(BUILD)/bench/large
	@/usr/bin/python3 -B tests/bench/bench.py --build $(BUILD) $(BENCH)

$(BUILD)/bench/%: tests/bench/%.c tests/bench/clock.h
	@mkdir -p $(@D)
	$(PROGRAM_CC) $(BENCH_FLAGS) -o $@ $<

$(BUILD)/bench/%: tests/workloads/%.c
	@mkdir -p $(@D)
	$(PROGRAM_CC) $(BENCH_FLAGS) -o $@ $<

$(BUILD)/bench/%: tests/workloads/%.cpp
	@mkdir -p $(@D)
	$(PROGRAM_CXX) $(BENCH_FLAGS) -o $@ $<

# Localizing the object's symbols makes the linker keep every copy of it.
$(BUILD)/bench/large: tests/bench/templates.cpp tests/bench/trivial.c
	@mkdir -p $(@D)
	$(PROGRAM_CXX) $(BENCH_FLAGS) -fno-gnu-unique -c -o $@.o $<
	objcopy --remove-section=.group --wildcard --localize-symbol='*' $@.o
	$(PROGRAM_CXX) $(BENCH_FLAGS) -o $@ $(foreach unit,$(shell seq $(BENCH_OBJECT_COPIES)),$@.o) \
		-x c++ tests/bench/trivial.c

# For formats.sh.
$(BUILD)/bench/decode: $(BUILD)/obj/tests/bench/decode.o $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK)

.PHONY: bench
