/* The definitions of arch/unwind.h, which alone includes this file. */
#pragma once

enum {
    ARCH_MAX_CALL_BYTES = 7, /* without prefixes */
    ARCH_DWARF_FP = 6,
    ARCH_DWARF_SP = 7,
    ARCH_DWARF_IP = 16,
    ARCH_DWARF_REGISTER_COUNT = 16,
    ARCH_RETURN_SLOT_BITS = 0, /* a call pushes it */
    ARCH_FP_SLOT_BITS = 10,
    ARCH_MAX_FP_SLOT_ABOVE = 0,
    ARCH_FRAME_RECORD_ENDS_AT_CFA = true,
    ARCH_SIGNAL_CONTEXT_OFFSET = 0,

    ARCH_GO_KEEPS_FP_IN_C = true,
    ARCH_JVM_SLOT_LOCALS = -7,
    ARCH_JVM_SLOT_CALL_WRAPPER = -6,
    ARCH_V8_CODE_ALIGNMENT = 64,
    ARCH_V8_COLLECTOR_FRAME_BYTES = 64,
    ARCH_V8_COLLECTOR_CODE_OFFSET = -22,
};
#define ARCH_REGISTER_FRAME_VERSION "GCC_3.0"
#define ARCH_V8_COLLECTOR_CODE "\xcd\xcd\xcd\x00" /* the operand of push $0xcdcdcd */

/* Forces a frame pointer in the function that uses it. */
#define GET_CALLER_REGISTERS()                                                                \
    ((struct unwind_registers){(uintptr_t)__builtin_return_address(0),                        \
                               (uintptr_t)__builtin_frame_address(0) + 2 * sizeof(uintptr_t), \
                               *(const uintptr_t *)__builtin_frame_address(0)})

static inline uintptr_t arch_strip_return_address(uintptr_t address) {
    return address;
}
