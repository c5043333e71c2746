# The C API's scenarios, under the oldest standards that the header promises.
API_FLAGS = -O1 -g -Wall -Wextra -Wshadow -pedantic $(filter -Werror,$(CFLAGS)) -D_GNU_SOURCE \
	-Iinclude -pthread -fno-builtin
TEST_BUILDS += $(BUILD)/api/in_c $(BUILD)/api/in_cxx

$(BUILD)/api/in_c: tests/api/in_c.c $(wildcard tests/api/*.h) include/heaptap.h
	@mkdir -p $(@D)
	$(PROGRAM_CC) -std=c99 -fno-pie -no-pie $(API_FLAGS) -o $@ $<

$(BUILD)/api/in_cxx: tests/api/in_cxx.cpp $(wildcard tests/api/*.h) include/heaptap.h
	@mkdir -p $(@D)
	$(PROGRAM_CXX) -std=c++11 $(API_FLAGS) -o $@ $<
