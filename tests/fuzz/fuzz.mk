# `make fuzz FUZZ=-max_total_time=600` fuzzes the trace reader and the importers, and keeps its
# corpus and findings in $(BUILD)/fuzz. `make fuzz-smoke` is a short run from a fixed seed.
FUZZ_SOURCES := tests/fuzz/reader.c \
	$(call find_sources,reporter/shared $(addprefix reporter/tool/,import input support trace))
FUZZ_FLAGS := -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_RUN = $(BUILD)/fuzz/reader -max_len=8192 -timeout=20 -artifact_prefix=$(BUILD)/fuzz/

$(BUILD)/fuzz/obj/%.o: %.c
	@mkdir -p $(@D)
	clang-22 $(COMMON) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/fuzz/reader: $(FUZZ_SOURCES:%.c=$(BUILD)/fuzz/obj/%.o)
	clang-22 $(FUZZ_FLAGS) -Wl,--as-needed -o $@ $^ $(LIBS)

# Traces with every kind of event, the start of each fixture, and text as it may be saved.
$(BUILD)/fuzz/seeds: $(BUILD)/unit/tool/trace/trace_format
	rm -rf $@ && mkdir -p $@ && $< $@
	for file in tests/fixtures/memtrace/*.ctf tests/fixtures/folded/*.folded* \
		tests/fixtures/ruby/*.heap.json* tests/fixtures/ruby/*.mprof.gz \
		$$(find tests/fixtures/htap -type f -name "*.htap"); do \
		gzip -cdf $$file | head -c 4096 >$@/$$(basename $$file .gz); done
	printf 'a;b 1 2.5\r\na;c 3 4\r\n' | iconv -t UTF-16 | tee $@/utf16 | gzip >$@/utf16.gz

fuzz: $(BUILD)/fuzz/reader $(BUILD)/fuzz/seeds
	@mkdir -p $(BUILD)/fuzz/corpus
	$(FUZZ_RUN) $(FUZZ) $(BUILD)/fuzz/corpus $(BUILD)/fuzz/seeds

fuzz-smoke: $(BUILD)/fuzz/reader $(BUILD)/fuzz/seeds
	@rm -rf $(BUILD)/fuzz/smoke && mkdir $(BUILD)/fuzz/smoke
	$(FUZZ_RUN) -seed=1 -runs=5000 -verbosity=0 $(BUILD)/fuzz/smoke $(BUILD)/fuzz/seeds

TEST_BUILDS += $(BUILD)/fuzz/reader $(BUILD)/fuzz/seeds
EXTRA_CHECKS += fuzz-smoke
.PHONY: fuzz fuzz-smoke
