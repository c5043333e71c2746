/* Relocation of aarch64 instructions. */
#pragma once
#include "tests/unit/runtime/arch/patch_fixture.h"

#define LOAD(...) \
    load_code((const uint32_t[]){__VA_ARGS__}, sizeof((const uint32_t[]){__VA_ARGS__}))
#define RET 0xd65f03c0
#define BTI_C 0xd503245f
#define RETURN_CONSTANT(value) 0xd2800000 | (value) << 5, RET

static void test_keeps_a_landing_pad(void **) {
    LOAD(BTI_C, RETURN_CONSTANT(7));
    assert_int_equal(assert_relocates(12, 7, 7).address, (uintptr_t)code + 4);
    LOAD(0xd503233f /* paciasp */, 0xd28000e0, 0xd50323bf /* autiasp */, RET);
    assert_int_equal(assert_relocates(16, 7, 7).displaced_bytes, 8);
    assert_int_equal(*(const uint32_t *)code, BTI_C);
}

static void test_relocates_branches(void **) {
    LOAD(0xb4000060 /* cbz x0 */, RETURN_CONSTANT(1), RETURN_CONSTANT(2));
    assert_relocates(20, 2, 1);
    LOAD(0x37000060 /* tbnz w0, 0 */, RETURN_CONSTANT(1), RETURN_CONSTANT(2));
    assert_relocates(20, 1, 2);
    LOAD(0x5400006e /* b.al */, RETURN_CONSTANT(1), RETURN_CONSTANT(2));
    assert_relocates(20, 2, 2);
    LOAD(0x14000002 /* b */, 0, RETURN_CONSTANT(3));
    assert_relocates(4, 3, 3);
}

static void test_relocates_addresses(void **) {
    LOAD(0x70ffffe0 /* adr x0, . - 1 */, RET);
    assert_relocates(8, (long)code - 1, (long)code - 1);
    LOAD(0xb0000000 /* adrp x0, . + 4096 */, RET);
    assert_relocates(8, (long)code + 4096, (long)code + 4096);
}

static void test_relocates_literal_loads(void **) {
    LOAD(0x58000040 /* ldr x0 */, RET, 42, 1);
    assert_relocates(8, 0x10000002a, 0x10000002a);
    LOAD(0x18000040 /* ldr w0 */, RET, 0xffffffff, 1);
    assert_relocates(8, 0xffffffff, 0xffffffff);
    LOAD(0x98000040 /* ldrsw x0 */, RET, 0xffffffff, 1);
    assert_relocates(8, -1, -1);
    LOAD(0x5c000081 /* ldr d1 */, 0x9e660020 /* fmov x0, d1 */, RET, 0, 42, 0);
    assert_relocates(12, 42, 42);
}

static void test_refuses_what_cannot_move(void **) {
    LOAD(0xd4200000 /* brk */, RET);
    assert_refuses(8);
    LOAD(0x94000001 /* bl */, RET);
    assert_refuses(8);
    LOAD(0xd63f0000 /* blr */, RET);
    assert_refuses(8);
    LOAD(BTI_C);
    assert_refuses(4);
    LOAD(RETURN_CONSTANT(1));
    assert_false(arch_prepare_patch((uintptr_t)code, (uintptr_t)code + 8,
                                    (uintptr_t)code + ARCH_JUMP_RANGE_BYTES,
                                    code + TRAMPOLINE_OFFSET, &(struct code_patch){}));
}

static void test_decodes_control_flow(void **) {
    uintptr_t start = (uintptr_t)code;
    LOAD(0xd503201f, 0xb4ffffe0, 0x94000003, 0xd61f0220 /* br x17 */, 0xd61f0000 /* br x0 */, RET);
    assert_flow(0, FLOW_NEXT, 0);
    assert_flow(4, FLOW_BRANCH, start);
    assert_flow(8, FLOW_CALL, start + 20);
    assert_flow(12, FLOW_INDIRECT_CALL, 0);
    assert_flow(16, FLOW_STOP, 0);
    assert_flow(20, FLOW_STOP, 0);
    assert_int_equal(arch_find_branch(start, start + 24, start + 20, start + 20), start + 8);
    assert_int_equal(arch_find_branch(start + 9, start + 24, start + 20, start + 20), start + 24);
}

static void test_preserving_thunk_restores_registers(void **) {
    LOAD(0xd2800009 /* mov x9, 0 */, 0x6f00e411 /* movi v17.2d, 0 */, RETURN_CONSTANT(5));
    arch_write_preserving_thunk(code + THUNK_OFFSET, (uintptr_t)code);
    __builtin___clear_cache((char *)code, (char *)code + CODE_BYTES);
    register long result __asm__("x0");
    register long general __asm__("x9") = 11;
    register double vector __asm__("d17") = 1.5;
    __asm__ volatile("blr %3"
                     : "=r"(result), "+r"(general), "+w"(vector)
                     : "r"(code + THUNK_OFFSET)
                     : "x16", "x17", "x30", "cc", "memory");
    assert_true(result == 5 && general == 11 && vector == 1.5);
}

static int run_cases(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keeps_a_landing_pad),
        cmocka_unit_test(test_relocates_branches),
        cmocka_unit_test(test_relocates_addresses),
        cmocka_unit_test(test_relocates_literal_loads),
        cmocka_unit_test(test_refuses_what_cannot_move),
        cmocka_unit_test(test_decodes_control_flow),
        cmocka_unit_test(test_preserving_thunk_restores_registers),
    };
    return cmocka_run_group_tests(tests, map_code, nullptr);
}
