/* Computes unwind rules from frame description entries that are assembled here. */
#include "preload/unwind/cfi.h"
#include "preload/unwind/unwind_rule.h"
#include "runtime/base/raw_syscall.h"

#include <dwarf.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    CODE_START = 0x10000,
    CODE_BYTES = 0x100,
    SP = ARCH_DWARF_SP,
    FP = ARCH_DWARF_FP,
    RETURN_COLUMN = 3, /* any general register can be the link register */
    CFA = 0x7000000,
};

struct section {
    unsigned char cie[24];
    uint32_t length, cie_distance;
    uint64_t start, code_bytes;
    unsigned char augmentation_bytes, instructions[63];
};

static struct section *section;

bool is_address_readable(uintptr_t address) {
    return address - (uintptr_t)section <= sizeof *section - sizeof(uint64_t);
}

bool are_pages_readable(uintptr_t, uintptr_t end) {
    return end <= (uintptr_t)(section + 1);
}

static int allocate_section(void **) {
    return !(section = malloc(sizeof *section));
}

static int free_section(void **) {
    free(section);
    return 0;
}

static void write_section(const unsigned char *instructions, size_t length) {
    /* Offsets are multiples of -8. At first, CFA = stack pointer. */
    *section = (struct section){
        {20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, RETURN_COLUMN, 1, 0, DW_CFA_def_cfa, SP},
        sizeof *section - offsetof(struct section, cie_distance),
        offsetof(struct section, cie_distance),
        CODE_START,
        CODE_BYTES};
    memcpy(section->instructions, instructions, length);
}
#define WRITE_SECTION(...) \
    write_section((const unsigned char[]){__VA_ARGS__}, sizeof((unsigned char[]){__VA_ARGS__}))

/* `offset` is that of the instruction that the frame is executing. */
static uint32_t compute_rule_at(uintptr_t offset) {
    return cfi_compute_rule_from_fde((uintptr_t)&section->length, CODE_START + offset + 1);
}

static const struct general_rule *compute_general_rule_at(uintptr_t offset) {
    uint32_t rule = compute_rule_at(offset);
    assert_int_equal(rule_get_kind(rule), RULE_GENERAL);
    return &general_rules[rule_get_argument(rule)];
}

static void assert_location(struct register_location location, int base, int offset) {
    assert_int_equal(location.base, base);
    assert_int_equal(location.offset, offset);
}

static void rows_follow_prologue_and_epilogue(void **) {
    WRITE_SECTION(DW_CFA_advance_loc | 4, DW_CFA_AARCH64_negate_ra_state, DW_CFA_def_cfa_offset, 48,
                  DW_CFA_offset | RETURN_COLUMN, 1, DW_CFA_offset | FP, 2, DW_CFA_advance_loc1, 4,
                  DW_CFA_def_cfa, FP, 16, DW_CFA_advance_loc2, 8, 0, DW_CFA_remember_state,
                  DW_CFA_restore | FP, DW_CFA_restore | RETURN_COLUMN, DW_CFA_def_cfa, SP, 0,
                  DW_CFA_advance_loc | 4, DW_CFA_restore_state);
    uint32_t from_sp, from_fp;
    assert_true(rule_encode_frame(RULE_FROM_SP, 6, 1, 2, &from_sp));
    assert_true(rule_encode_frame(RULE_FROM_FP, 2, 1, 2, &from_fp));
    assert_int_equal(compute_rule_at(4), from_sp);
    assert_int_equal(compute_rule_at(7), from_sp);
    assert_int_equal(compute_rule_at(8), from_fp);
    assert_int_equal(compute_rule_at(20), from_fp);
    assert_int_equal(compute_rule_at(CODE_BYTES), RULE_NO_FDE);
    const struct general_rule *leaf = compute_general_rule_at(3);
    assert_ptr_equal(compute_general_rule_at(16), leaf);
    assert_location(leaf->cfa, BASE_SP, 0);
    assert_location(leaf->ip, BASE_CONTEXT, arch_get_context_offset(RETURN_COLUMN));
    assert_int_equal(leaf->fp.base, BASE_NONE);
}

static void expressions_locate_a_realigned_frame(void **) {
    WRITE_SECTION(DW_CFA_def_cfa_expression, 8, DW_OP_breg0 + FP, 0x78, DW_OP_deref, DW_OP_lit3,
                  DW_OP_const1u, 8, DW_OP_mul, DW_OP_plus, DW_CFA_expression, FP, 2,
                  DW_OP_breg0 + FP, 0, DW_CFA_expression, RETURN_COLUMN, 2, DW_OP_lit16,
                  DW_OP_minus);
    const struct general_rule *rule = compute_general_rule_at(0);
    assert_location(rule->cfa, BASE_FP, -8);
    assert_true(rule->cfa_is_loaded);
    assert_int_equal(rule->cfa_addend, 24);
    assert_location(rule->fp, BASE_FP, 0);
    assert_location(rule->ip, BASE_CFA, -16);
}

static void undefined_return_address_ends_the_stack(void **) {
    WRITE_SECTION(DW_CFA_undefined, FP, DW_CFA_advance_loc | 1, DW_CFA_undefined, RETURN_COLUMN);
    assert_int_equal(rule_get_kind(compute_rule_at(0)), RULE_GENERAL);
    assert_int_equal(compute_rule_at(1), RULE_OUTERMOST);
}

static void unsupported_instructions_give_no_rule(void **) {
    WRITE_SECTION(DW_CFA_def_cfa_expression, 4, DW_OP_breg0 + SP, 0, DW_OP_deref, DW_OP_deref);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    WRITE_SECTION(DW_CFA_def_cfa_expression, 2, DW_OP_lit1, DW_OP_plus);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    WRITE_SECTION(DW_CFA_def_cfa_expression, 127);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    WRITE_SECTION(DW_CFA_restore_state);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    WRITE_SECTION(DW_CFA_high_user);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    memset(section->instructions, DW_CFA_remember_state, sizeof section->instructions);
    assert_int_equal(compute_rule_at(0), RULE_UNKNOWN);
    /* The same expression does not matter for another register. */
    WRITE_SECTION(DW_CFA_expression, 0, 2, DW_OP_deref, DW_OP_deref);
    assert_int_equal(rule_get_kind(compute_rule_at(0)), RULE_GENERAL);
}

static void compact_rules_keep_their_slots(void **) {
    int encoded_count = 0;
    for (int64_t return_index = 1; return_index < 20000; return_index += 1 + return_index / 8) {
        for (int64_t fp_index = 0; fp_index < return_index + 1100; fp_index++) {
            uint32_t rule;
            if (!rule_encode_frame(RULE_FROM_SP, return_index, return_index, fp_index, &rule))
                continue;
            encoded_count++;
            uintptr_t fp_field = rule_get_fp_field(rule);
            assert_int_equal(rule_get_argument(rule), return_index);
            assert_int_equal(rule_get_return_slot(rule, CFA), CFA - 8 * return_index);
            assert_int_equal(fp_field ? rule_get_fp_slot(rule, fp_field, CFA) : CFA,
                             CFA - 8 * fp_index);
        }
    }
    assert_true(encoded_count > 500);
}

/* With sanitizers, this also detects reads outside the section. */
static void corrupt_entries_give_valid_rules(void **) {
    for (size_t offset = 0; offset < offsetof(struct section, instructions) + 12; offset++) {
        for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
            WRITE_SECTION(DW_CFA_def_cfa_expression, 3, DW_OP_breg0 + FP, 8, DW_OP_deref,
                          DW_CFA_offset_extended_sf, RETURN_COLUMN, 1, DW_CFA_register, FP, 1);
            ((unsigned char *)section)[offset] = (unsigned char)byte;
            uint32_t rule = compute_rule_at(0);
            if (rule_get_kind(rule) != RULE_GENERAL)
                continue;
            const struct general_rule *general = &general_rules[rule_get_argument(rule)];
            assert_true(general->cfa.base < BASE_NONE && general->cfa.base != BASE_CFA);
            assert_true(general->ip.base < BASE_NONE && general->fp.base <= BASE_NONE);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_follow_prologue_and_epilogue),
        cmocka_unit_test(expressions_locate_a_realigned_frame),
        cmocka_unit_test(undefined_return_address_ends_the_stack),
        cmocka_unit_test(unsupported_instructions_give_no_rule),
        cmocka_unit_test(compact_rules_keep_their_slots),
        cmocka_unit_test(corrupt_entries_give_valid_rules),
    };
    return cmocka_run_group_tests(tests, allocate_section, free_section);
}
