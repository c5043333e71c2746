# The hazard programs, and the plugins that they load from ../lib.
HAZARDS := $(BUILD)/hazards
HAZARD_FLAGS = -O2 -g -Wall -Wextra $(filter -Werror,$(CFLAGS)) -pthread -fno-builtin -Wl,-z,now
HAZARD_RUNPATH := -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../lib'

hazards: $(patsubst tests/hazards/%.c,$(HAZARDS)/bin/%,$(wildcard tests/hazards/*.c)) \
	$(addprefix $(HAZARDS)/lib/,exchange.so unwinding.so twin_other.so twin_leak.so)
TEST_BUILDS += hazards
EXTRA_CHECKS += check-hazards

check-hazards:
	@tests/hazards/check $(abspath $(BUILD)) all

$(HAZARDS)/bin/outside_main: $(HAZARDS)/lib/liboutside.so
$(HAZARDS)/bin/outside_main: private LINKING = -L$(HAZARDS)/lib -loutside $(HAZARD_RUNPATH)
$(HAZARDS)/bin/dlopen_runpath: private LINKING = $(HAZARD_RUNPATH)
$(HAZARDS)/bin/linked_jemalloc: private LINKING = -l:libjemalloc.so.2
$(HAZARDS)/bin/own_environment: private LINKING = -rdynamic
$(HAZARDS)/lib/twin_other.so: private TWIN = -DNAME=inject_other_leak -DSIZE=700 -DFRAME=256
$(HAZARDS)/lib/twin_leak.so: private TWIN = -DNAME=inject_leak -DSIZE=1000 -DFRAME=1024

$(HAZARDS)/bin/%: tests/hazards/%.c $(wildcard tests/hazards/*.h) tests/programs/raw_syscall.h | $(HAZARDS)/bin
	$(PROGRAM_CC) $(HAZARD_FLAGS) -o $@ $< $(LINKING)
$(HAZARDS)/lib/liboutside.so: tests/hazards/lib/outside.c tests/hazards/hazard_support.h | $(HAZARDS)/lib
	$(PROGRAM_CC) $(HAZARD_FLAGS) -fPIC -shared -o $@ $<
$(HAZARDS)/lib/twin_%.so: tests/hazards/lib/twin.c tests/hazards/hazard_support.h | $(HAZARDS)/lib
	$(PROGRAM_CC) $(HAZARD_FLAGS) -fPIC -shared -o $@ $< $(TWIN)
$(HAZARDS)/lib/%.so: tests/hazards/lib/%.c | $(HAZARDS)/lib
	$(PROGRAM_CC) $(HAZARD_FLAGS) -fPIC -shared -o $@ $<
$(HAZARDS)/lib/%.so: tests/hazards/lib/%.cc tests/hazards/hazard_support.h | $(HAZARDS)/lib
	$(PROGRAM_CXX) $(HAZARD_FLAGS) -fPIC -shared -o $@ $<
$(HAZARDS)/bin $(HAZARDS)/lib:
	mkdir -p $@

.PHONY: hazards check-hazards
