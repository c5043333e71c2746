/* The operations are those that compilers and linkers use for realigned stacks, signal frames,
 * procedure linkage tables and scalable vectors. */
#include "preload/unwind/dwarf_expression.h"

#include <dwarf.h>

enum { STACK_LIMIT = 8 };

static const struct symbolic_value unknown_value = {BASE_UNKNOWN};

static struct symbolic_value make_constant(uint64_t value) {
    return (struct symbolic_value){BASE_NONE, .addend = value};
}

struct symbolic_value dwarf_get_register(uint64_t number, uint64_t addend, uintptr_t ip) {
    if (number == ARCH_DWARF_SP || number == ARCH_DWARF_FP)
        return (struct symbolic_value){number == ARCH_DWARF_SP ? BASE_SP : BASE_FP,
                                       .addend = addend};
    if (number < ARCH_DWARF_REGISTER_COUNT)
        return (struct symbolic_value){BASE_CONTEXT, true,
                                       (uint64_t)arch_get_context_offset((int)number), addend};
    uint64_t value = number == ARCH_DWARF_IP ? ip : arch_read_constant_register(number);
    return value ? make_constant(value + addend) : unknown_value;
}

static struct symbolic_value load_value(struct symbolic_value address) {
    return address.is_loaded || address.base >= BASE_NONE
               ? unknown_value
               : (struct symbolic_value){address.base, true, address.addend};
}

static struct symbolic_value apply_operator(unsigned operation, struct symbolic_value left,
                                            struct symbolic_value right) {
    if (operation == DW_OP_plus && left.base == BASE_NONE) {
        right.addend += left.addend;
        return right;
    }
    if (right.base != BASE_NONE)
        return unknown_value;
    if (operation == DW_OP_plus || operation == DW_OP_minus) {
        left.addend += operation == DW_OP_plus ? right.addend : -right.addend;
        return left;
    }
    if (left.base != BASE_NONE)
        return unknown_value;
    switch (operation) {
    case DW_OP_mul:
        return make_constant(left.addend * right.addend);
    case DW_OP_and:
        return make_constant(left.addend & right.addend);
    case DW_OP_shl:
        return make_constant(right.addend < 64 ? left.addend << right.addend : 0);
    default:
        return make_constant((int64_t)left.addend >= (int64_t)right.addend);
    }
}

/* For an operation that only pushes a value. Any other fails the reader. */
static struct symbolic_value read_operand(unsigned operation, struct dwarf_reader *reader,
                                          uintptr_t ip) {
    if (operation >= DW_OP_lit0 && operation <= DW_OP_lit31)
        return make_constant(operation - DW_OP_lit0);
    if (operation >= DW_OP_const1u && operation <= DW_OP_const8s) {
        size_t byte_count = 1U << (operation - DW_OP_const1u) / 2;
        bool is_signed = (operation - DW_OP_const1u) % 2;
        return make_constant(is_signed ? (uint64_t)dwarf_read_signed(reader, byte_count)
                                       : dwarf_read_unsigned(reader, byte_count));
    }
    if (operation == DW_OP_constu)
        return make_constant(dwarf_read_uleb128(reader));
    if (operation == DW_OP_consts)
        return make_constant((uint64_t)dwarf_read_sleb128(reader));
    if (operation == DW_OP_bregx || (operation >= DW_OP_breg0 && operation <= DW_OP_breg31)) {
        uint64_t number =
            operation == DW_OP_bregx ? dwarf_read_uleb128(reader) : operation - DW_OP_breg0;
        return dwarf_get_register(number, (uint64_t)dwarf_read_sleb128(reader), ip);
    }
    reader->has_failed = true;
    return unknown_value;
}

struct symbolic_value dwarf_evaluate(struct dwarf_reader expression, bool pushes_cfa,
                                     uintptr_t ip) {
    struct symbolic_value stack[STACK_LIMIT] = {{BASE_CFA}};
    size_t count = pushes_cfa;
    while (dwarf_has_input(&expression)) {
        unsigned operation = *expression.next++;
        switch (operation) {
        case DW_OP_deref:
            if (count < 1)
                return unknown_value;
            stack[count - 1] = load_value(stack[count - 1]);
            break;
        case DW_OP_plus_uconst:
            if (count < 1)
                return unknown_value;
            stack[count - 1].addend += dwarf_read_uleb128(&expression);
            break;
        case DW_OP_plus:
        case DW_OP_minus:
        case DW_OP_mul:
        case DW_OP_and:
        case DW_OP_shl:
        case DW_OP_ge:
            if (count < 2)
                return unknown_value;
            count--;
            stack[count - 1] = apply_operator(operation, stack[count - 1], stack[count]);
            break;
        default:
            if (count == STACK_LIMIT)
                return unknown_value;
            stack[count++] = read_operand(operation, &expression, ip);
        }
    }
    return count == 0 || expression.has_failed ? unknown_value : stack[count - 1];
}
