/* An FDE's instructions describe a table with a row for each address of the function, and a column
 * for each register. A walk needs only the CFA, the return address and the frame pointer. */
#include "preload/unwind/cfi.h"

#include "preload/unwind/dwarf_expression.h"
#include "runtime/base/raw_syscall.h"

#include <dwarf.h>
#include <string.h>

enum {
    WORD = sizeof(uintptr_t),
    REMEMBERED_ROW_LIMIT = 8,
    CFA_AARCH64_NEGATE_RA_STATE_WITH_PC = 0x2c,
};

struct table_row {
    uint64_t cfa_register, cfa_offset;
    struct dwarf_reader cfa_expression; /* replaces both, unless `next` is NULL */
    struct register_location ip, fp;
    bool is_outermost;
};

struct interpreter {
    const struct frame_description *description;
    uintptr_t row_address, target_address;
    struct table_row row, initial_row;
    struct table_row *remembered_rows;
    size_t remembered_count;
};

struct general_rule general_rules[GENERAL_RULE_LIMIT];
static uint32_t general_rule_count;

static const struct register_location unchanged_location = {BASE_NONE},
                                      unknown_location = {BASE_UNKNOWN};

/* --- Instructions --- */

static struct register_location make_location(enum location_base base, uint64_t offset) {
    return base < BASE_NONE && (int64_t)offset == (int32_t)offset
               ? (struct register_location){(int32_t)base, (int32_t)offset}
               : unknown_location;
}

/* Only the context of a signal has the value of any register. */
static struct register_location locate_register(uint64_t number) {
    return number < ARCH_DWARF_REGISTER_COUNT
               ? (struct register_location){BASE_CONTEXT, arch_get_context_offset((int)number)}
               : unknown_location;
}

static void set_column(struct interpreter *state, uint64_t column,
                       struct register_location location) {
    if (column == state->description->return_column) {
        state->row.ip = location;
        state->row.is_outermost = false;
    } else if (column == ARCH_DWARF_FP) {
        state->row.fp = location;
    }
}

static void restore_column(struct interpreter *state, uint64_t column) {
    set_column(state, column,
               column == ARCH_DWARF_FP ? state->initial_row.fp : state->initial_row.ip);
}

static uint64_t read_factored_offset(const struct interpreter *state, struct dwarf_reader *reader,
                                     bool is_signed) {
    return (is_signed ? (uint64_t)dwarf_read_sleb128(reader) : dwarf_read_uleb128(reader)) *
           (uint64_t)state->description->data_alignment;
}

/* For an instruction whose first operand is a column. Any other fails the reader. */
static void execute_column_instruction(struct interpreter *state, unsigned opcode,
                                       struct dwarf_reader *reader) {
    uint64_t column = dwarf_read_uleb128(reader);
    struct register_location location = unknown_location;
    switch (opcode) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        location = make_location(
            BASE_CFA, read_factored_offset(state, reader, opcode == DW_CFA_offset_extended_sf));
        break;
    case DW_CFA_GNU_negative_offset_extended:
        location = make_location(BASE_CFA, -read_factored_offset(state, reader, false));
        break;
    case DW_CFA_restore_extended:
        restore_column(state, column);
        return;
    case DW_CFA_undefined:
        set_column(state, column, unchanged_location);
        state->row.is_outermost |= column == state->description->return_column;
        return;
    case DW_CFA_same_value:
        location = unchanged_location;
        break;
    case DW_CFA_register: {
        uint64_t source = dwarf_read_uleb128(reader);
        location = source == column ? unchanged_location : locate_register(source);
        break;
    }
    case DW_CFA_expression: {
        struct symbolic_value address =
            dwarf_evaluate(dwarf_read_block(reader), true, state->target_address);
        if (!address.is_loaded)
            location = make_location(address.base, address.addend);
        break;
    }
    case DW_CFA_val_expression:
        dwarf_read_block(reader);
        break;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        dwarf_read_uleb128(reader);
        break;
    default:
        reader->has_failed = true;
    }
    set_column(state, column, location);
}

static void execute_extended_instruction(struct interpreter *state, unsigned opcode,
                                         struct dwarf_reader *reader) {
    struct table_row *row = &state->row;
    switch (opcode) {
    case DW_CFA_nop:
    case DW_CFA_AARCH64_negate_ra_state: /* a walk strips every return address */
    case CFA_AARCH64_NEGATE_RA_STATE_WITH_PC:
        break;
    case DW_CFA_GNU_args_size:
        dwarf_read_uleb128(reader);
        break;
    case DW_CFA_set_loc:
        state->row_address = dwarf_read_pointer(reader, state->description->pointer_encoding);
        break;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        state->row_address += dwarf_read_unsigned(reader, 1U << (opcode - DW_CFA_advance_loc1)) *
                              state->description->code_alignment;
        break;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_register:
        row->cfa_register = dwarf_read_uleb128(reader);
        row->cfa_expression.next = nullptr;
        if (opcode != DW_CFA_def_cfa_register)
            row->cfa_offset = opcode == DW_CFA_def_cfa ? dwarf_read_uleb128(reader)
                                                       : read_factored_offset(state, reader, true);
        break;
    case DW_CFA_def_cfa_offset:
        row->cfa_offset = dwarf_read_uleb128(reader);
        break;
    case DW_CFA_def_cfa_offset_sf:
        row->cfa_offset = read_factored_offset(state, reader, true);
        break;
    case DW_CFA_def_cfa_expression:
        row->cfa_expression = dwarf_read_block(reader);
        break;
    case DW_CFA_remember_state:
        reader->has_failed = state->remembered_count == REMEMBERED_ROW_LIMIT;
        if (!reader->has_failed)
            state->remembered_rows[state->remembered_count++] = *row;
        break;
    case DW_CFA_restore_state:
        reader->has_failed = state->remembered_count == 0;
        if (!reader->has_failed)
            *row = state->remembered_rows[--state->remembered_count];
        break;
    default:
        execute_column_instruction(state, opcode, reader);
    }
}

/* Stops at the row of the target address. Returns false at an invalid instruction. */
static bool execute_instructions(struct interpreter *state, struct dwarf_reader reader) {
    while (dwarf_has_input(&reader) && state->row_address <= state->target_address) {
        unsigned opcode = *reader.next & 0xc0, operand = *reader.next & 0x3f;
        reader.next++;
        if (opcode == DW_CFA_advance_loc)
            state->row_address += operand * state->description->code_alignment;
        else if (opcode == DW_CFA_offset)
            set_column(state, operand,
                       make_location(BASE_CFA, read_factored_offset(state, &reader, false)));
        else if (opcode == DW_CFA_restore)
            restore_column(state, operand);
        else
            execute_extended_instruction(state, operand, &reader);
    }
    return !reader.has_failed;
}

/* --- Rules --- */

/* `index` is in words below the CFA. A slot below the stack pointer is not stable. */
static bool is_frame_slot(const struct general_rule *rule, struct register_location location,
                          int64_t *index) {
    *index = -(int64_t)location.offset / WORD;
    return location.base == BASE_CFA && location.offset % WORD == 0 && *index > 0 &&
           (rule->cfa.base == BASE_FP || *index * WORD <= rule->cfa.offset);
}

static bool encode_compact_rule(const struct general_rule *rule, uint32_t *encoded) {
    int64_t return_index, fp_index = 0;
    return !rule->cfa_is_loaded && !rule->is_signal_frame && rule->cfa.offset > 0 &&
           rule->cfa.offset % WORD == 0 && is_frame_slot(rule, rule->ip, &return_index) &&
           (rule->fp.base == BASE_NONE || is_frame_slot(rule, rule->fp, &fp_index)) &&
           rule_encode_frame(rule->cfa.base == BASE_SP ? RULE_FROM_SP : RULE_FROM_FP,
                             rule->cfa.offset / WORD, return_index, fp_index, encoded);
}

static uint32_t intern_general_rule(const struct general_rule *rule) {
    uint32_t index = 0;
    while (index < general_rule_count && memcmp(&general_rules[index], rule, sizeof *rule) != 0)
        index++;
    if (index == GENERAL_RULE_LIMIT)
        return RULE_UNKNOWN;
    if (index == general_rule_count)
        general_rules[general_rule_count++] = *rule;
    return rule_encode(RULE_GENERAL, index, 0);
}

static uint32_t convert_row(const struct interpreter *state) {
    const struct table_row *row = &state->row;
    if (row->is_outermost)
        return RULE_OUTERMOST;
    struct symbolic_value cfa =
        row->cfa_expression.next
            ? dwarf_evaluate(row->cfa_expression, false, state->target_address)
            : dwarf_get_register(row->cfa_register, row->cfa_offset, state->target_address);
    struct general_rule rule = {
        .cfa = make_location(cfa.base, cfa.is_loaded ? cfa.load_offset : cfa.addend),
        .cfa_is_loaded = cfa.is_loaded,
        .cfa_addend = cfa.is_loaded ? (int32_t)cfa.addend : 0,
        /* A return address that has not been saved is in the link register. */
        .ip = row->ip.base == BASE_NONE ? locate_register(state->description->return_column)
                                        : row->ip,
        .fp = row->fp,
        .is_signal_frame = state->description->is_signal_frame};
    if (rule.cfa.base == BASE_UNKNOWN || rule.ip.base == BASE_UNKNOWN ||
        rule.fp.base == BASE_UNKNOWN)
        return RULE_UNKNOWN;
    uint32_t encoded;
    return encode_compact_rule(&rule, &encoded) ? encoded : intern_general_rule(&rule);
}

static uint32_t compute_rule(const struct elf_image *module, uintptr_t fde,
                             uintptr_t return_address) {
    struct frame_description description;
    uintptr_t address = return_address - 1;
    if (!fde || !eh_frame_parse_fde(module, fde, &description) ||
        address < description.code.start || address >= description.code.end)
        return RULE_NO_FDE;
    struct table_row remembered_rows[REMEMBERED_ROW_LIMIT];
    const struct table_row empty_row = {UINT64_MAX, .ip = unchanged_location,
                                        .fp = unchanged_location};
    struct interpreter state = {&description, description.code.start, address, empty_row,
                                empty_row,    remembered_rows};
    if (!execute_instructions(&state, description.initial_instructions))
        return RULE_UNKNOWN;
    state.initial_row = state.row;
    return execute_instructions(&state, description.instructions) ? convert_row(&state)
                                                                  : RULE_UNKNOWN;
}

static struct register_location locate_in_signal_frame(int number) {
    return (struct register_location){BASE_SP,
                                      ARCH_SIGNAL_CONTEXT_OFFSET + arch_get_context_offset(number)};
}

uint32_t cfi_compute_rule(const struct elf_image *module, uintptr_t return_address) {
    uint32_t rule =
        compute_rule(module, eh_frame_find_fde(module, return_address - 1), return_address);
    if ((rule != RULE_NO_FDE && !rule_is_signal_frame(rule)) ||
        !arch_is_signal_trampoline(return_address, is_address_readable))
        return rule;
    return intern_general_rule(&(struct general_rule){.cfa = locate_in_signal_frame(ARCH_DWARF_SP),
                                                      .cfa_is_loaded = true,
                                                      .ip = locate_in_signal_frame(ARCH_DWARF_IP),
                                                      .fp = locate_in_signal_frame(ARCH_DWARF_FP),
                                                      .is_signal_frame = true});
}

uint32_t cfi_compute_rule_from_fde(uintptr_t fde, uintptr_t return_address) {
    return compute_rule(nullptr, fde, return_address);
}

struct code_range cfi_get_fde_range(uintptr_t fde) {
    struct frame_description description;
    return eh_frame_parse_fde(nullptr, fde, &description) ? description.code
                                                          : (struct code_range){};
}
