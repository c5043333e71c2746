/* Relocation of x86-64 instructions. */
#pragma once
#include "tests/unit/runtime/arch/patch_fixture.h"

#define LOAD(...) \
    load_code((const unsigned char[]){__VA_ARGS__}, sizeof((const unsigned char[]){__VA_ARGS__}))
#define RETURN_CONSTANT(value) 0xb8, value, 0, 0, 0, 0xc3
#define TEST_ARGUMENT 0x85, 0xff

static void test_keeps_endbr64(void **) {
    LOAD(0xf3, 0x0f, 0x1e, 0xfa, RETURN_CONSTANT(7));
    assert_int_equal(assert_relocates(10, 7, 7).address, (uintptr_t)code + 4);
}

static void test_relocates_jumps(void **) {
    LOAD(TEST_ARGUMENT, 0x74, 6, RETURN_CONSTANT(1), RETURN_CONSTANT(2)); /* short jz */
    assert_int_equal(assert_relocates(16, 2, 1).displaced_bytes, 9);
    LOAD(TEST_ARGUMENT, 0x0f, 0x85, 6, 0, 0, 0, RETURN_CONSTANT(1), RETURN_CONSTANT(2)); /* jnz */
    assert_relocates(20, 1, 2);
    LOAD(0xe9, 1, 0, 0, 0, 0xcc, RETURN_CONSTANT(3));
    assert_relocates(5, 3, 3);
}

static void test_relocates_relative_operands(void **) {
    LOAD(0x8b, 0x05, 1, 0, 0, 0, 0xc3, 42, 0, 0, 0); /* mov */
    assert_relocates(7, 42, 42);
    /* imul, whose immediate follows the displacement */
    LOAD(0x6b, 0x05, 1, 0, 0, 0, 3, 0xc3, 42, 0, 0, 0);
    assert_relocates(8, 126, 126);
    /* An absolute address has the same ModRM mode, but a SIB byte. */
    LOAD(0x8d, 0x04, 0x25, 9, 0, 0, 0, 0xc3);
    assert_relocates(8, 9, 9);
}

/* The callee returns its return address. */
static void test_call_returns_to_original_address(void **) {
    LOAD(0x53, 0xe8, 2, 0, 0, 0, 0x5b, 0xc3, 0x48, 0x8b, 0x04, 0x24, 0xc3);
    assert_relocates(8, (long)code + 6, (long)code + 6);
    LOAD(0x53, 0xff, 0x15, 9, 0, 0, 0, 0x5b, 0xc3, 0x48, 0x8b, 0x04, 0x24, 0xc3);
    memcpy(code + 16, (const void *)&(unsigned char *){code + 9}, sizeof(void *));
    assert_relocates(9, (long)code + 7, (long)code + 7);
}

static void test_short_function_needs_padding(void **) {
    LOAD(0xeb, 3, 0x0f, 0x1f, 0x00, RETURN_CONSTANT(4));
    assert_relocates(2, 4, 4);
    LOAD(0xeb, 0, RETURN_CONSTANT(4));
    assert_refuses(2);
}

static void test_refuses_what_cannot_move(void **) {
    LOAD(0xe3, 0, RETURN_CONSTANT(1)); /* jrcxz */
    assert_refuses(8);
    LOAD(0xcc, RETURN_CONSTANT(1));
    assert_refuses(7);
    LOAD(0xff, 0xd7, RETURN_CONSTANT(1)); /* a call through a register */
    assert_refuses(8);
    LOAD(0x06, RETURN_CONSTANT(1)); /* invalid */
    assert_refuses(7);
    LOAD(0x8b, 0x05, 0, 0, 0, 0x80, 0xc3); /* out of the trampoline's range */
    assert_refuses(7);
    LOAD(RETURN_CONSTANT(1));
    assert_false(arch_prepare_patch((uintptr_t)code, (uintptr_t)code + 6,
                                    (uintptr_t)code + 2 * ARCH_JUMP_RANGE_BYTES,
                                    code + TRAMPOLINE_OFFSET, &(struct code_patch){}));
}

static void test_decodes_control_flow(void **) {
    uintptr_t start = (uintptr_t)code;
    LOAD(0x74, 0xfe, 0xe8, 9, 0, 0, 0, 0xff, 0x25, 0, 0, 0, 0, 0xff, 0xe0, 0xc3, 0x0f, 0x0b, 0x90);
    assert_flow(0, FLOW_BRANCH, start);
    assert_flow(2, FLOW_CALL, start + 16);
    assert_flow(7, FLOW_INDIRECT_CALL, 0);
    assert_flow(13, FLOW_STOP, 0);
    assert_flow(15, FLOW_STOP, 0);
    assert_flow(16, FLOW_STOP, 0);
    assert_flow(18, FLOW_NEXT, 0);
    assert_int_equal(arch_find_branch(start, start + 19, start + 16, start + 16), start + 2);
    assert_int_equal(arch_find_branch(start + 3, start + 19, start + 16, start + 16), start + 19);
}

static void test_preserving_thunk_restores_registers(void **) {
    /* It sets the result to 5, and clears a general and a vector register. */
    LOAD(0x31, 0xff, 0x0f, 0x57, 0xc9, RETURN_CONSTANT(5));
    arch_write_preserving_thunk(code + THUNK_OFFSET, (uintptr_t)code);
    long result, argument = 11;
    register double vector __asm__("xmm1") = 1.5;
    __asm__ volatile("sub $136, %%rsp; call *%3; add $136, %%rsp"
                     : "=a"(result), "+D"(argument), "+x"(vector)
                     : "r"(code + THUNK_OFFSET)
                     : "cc", "memory");
    assert_true(vector == 1.5);
    assert_int_equal(argument, 11);
    assert_int_equal(result, 5);
}

static int run_cases(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keeps_endbr64),
        cmocka_unit_test(test_relocates_jumps),
        cmocka_unit_test(test_relocates_relative_operands),
        cmocka_unit_test(test_call_returns_to_original_address),
        cmocka_unit_test(test_short_function_needs_padding),
        cmocka_unit_test(test_refuses_what_cannot_move),
        cmocka_unit_test(test_decodes_control_flow),
        cmocka_unit_test(test_preserving_thunk_restores_registers),
    };
    return cmocka_run_group_tests(tests, map_code, nullptr);
}
