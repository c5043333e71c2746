/* The instruction encodings and signal frames that stack walks need. */
#include "runtime/arch/unwind.h"

#include <stddef.h>
#include <ucontext.h>

int32_t arch_get_context_offset(int dwarf_register) {
    static const unsigned char indexes[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                            REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                            REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    return (int32_t)(offsetof(ucontext_t, uc_mcontext.gregs) +
                     indexes[dwarf_register] * sizeof(greg_t));
}

/* A direct call is E8 and four bytes. An indirect one is FF, then a ModRM byte with 2 in its
 * register field, which determines the lengths of the SIB byte and the displacement. */
bool arch_follows_call(uintptr_t address) {
    const unsigned char *end = (const unsigned char *)address;
    for (int length = 2; length <= ARCH_MAX_CALL_BYTES; length++) {
        const unsigned char *start = end - length;
        int mode = start[1] >> 6, base = start[1] & 7;
        bool has_sib = mode != 3 && base == 4 && length > 2;
        if (has_sib)
            base = start[2] & 7;
        int displacement_bytes = mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
        if (start[0] == 0xff && (start[1] >> 3 & 7) == 2 &&
            length == 2 + has_sib + displacement_bytes)
            return true;
    }
    return end[-5] == 0xe8;
}

/* glibc's trampoline has call frame information. */
bool arch_is_signal_trampoline(uintptr_t, bool (*)(uintptr_t)) {
    return false;
}

uint64_t arch_read_constant_register(uint64_t) {
    return 0;
}
