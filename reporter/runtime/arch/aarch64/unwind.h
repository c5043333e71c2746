/* The definitions of arch/unwind.h, which alone includes this file. */
#pragma once

enum {
    ARCH_MAX_CALL_BYTES = 4,
    ARCH_DWARF_FP = 29,
    ARCH_DWARF_SP = 31,
    ARCH_DWARF_IP = 32,
    ARCH_DWARF_REGISTER_COUNT = 32,
    ARCH_RETURN_SLOT_BITS = 13, /* GCC saves it below the local variables */
    ARCH_FP_SLOT_BITS = 4,
    ARCH_MAX_FP_SLOT_ABOVE = 11, /* without a frame record, GCC saves x30 and then x19 to x29 */
    ARCH_FRAME_RECORD_ENDS_AT_CFA = false,
    ARCH_SIGNAL_CONTEXT_OFFSET = 128, /* after the siginfo_t */

    ARCH_GO_KEEPS_FP_IN_C = false,
    ARCH_JVM_SLOT_LOCALS = -8,
    ARCH_JVM_SLOT_CALL_WRAPPER = -8,
    ARCH_V8_CODE_ALIGNMENT = 32,
    ARCH_V8_COLLECTOR_FRAME_BYTES = 96,
    ARCH_V8_COLLECTOR_CODE_OFFSET = -12,
};
#define ARCH_REGISTER_FRAME_VERSION "GLIBC_2.0"
#define ARCH_V8_COLLECTOR_CODE "\xe7\x03\x02\xaa\xe2\x03\x00\x91" /* mov x7, x2; mov x2, sp */

/* The frame record is not at a fixed distance from the caller's stack pointer. clang's
 * __builtin_dwarf_cfa returns the frame record's address. */
#ifdef __clang__
#define GET_ENTRY_SP() __builtin_sponentry()
#else
#define GET_ENTRY_SP() __builtin_dwarf_cfa()
#endif

/* Forces a frame record in the function that uses it. Both compilers strip the return address. */
#define GET_CALLER_REGISTERS()                                                                    \
    ((struct unwind_registers){(uintptr_t)__builtin_return_address(0), (uintptr_t)GET_ENTRY_SP(), \
                               *(const uintptr_t *)__builtin_frame_address(0)})

/* The code's width depends on the kernel's address size, so no constant mask removes it. XPACLRI
 * is in the hint space: it does nothing on a processor without pointer authentication. */
static inline uintptr_t arch_strip_return_address(uintptr_t address) {
    register uintptr_t link_register __asm__("x30") = address;
    __asm__("hint 7" : "+r"(link_register));
    return link_register;
}
