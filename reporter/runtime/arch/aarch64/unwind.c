/* The instruction encodings and signal frames that stack walks need. */
#include "runtime/arch/unwind.h"

#include <stddef.h>
#include <sys/auxv.h>
#include <ucontext.h>

/* The stack pointer and the program counter follow x0 to x30, as their DWARF numbers do. */
int32_t arch_get_context_offset(int dwarf_register) {
    return (int32_t)(offsetof(ucontext_t, uc_mcontext.regs) +
                     (size_t)dwarf_register * sizeof(uint64_t));
}

bool arch_follows_call(uintptr_t address) {
    if (address % sizeof(uint32_t) != 0)
        return false;
    uint32_t instruction = ((const uint32_t *)address)[-1];
    return (instruction & 0xfc000000) == 0x94000000 || /* BL */
           (instruction & 0xfffffc1f) == 0xd63f0000 || /* BLR */
           (instruction & 0xfefff800) == 0xd63f0800;   /* BLRAA, BLRAB, BLRAAZ, BLRABZ */
}

/* The vDSO's trampoline has no call frame information, or in old kernels some that skips the
 * interrupted function. */
bool arch_is_signal_trampoline(uintptr_t address, bool (*is_readable)(uintptr_t)) {
    const uint32_t *instructions = (const uint32_t *)address;
    return address % sizeof *instructions == 0 && is_readable(address) &&
           instructions[0] == 0xd2801168 && /* mov x8, #139 (rt_sigreturn) */
           instructions[1] == 0xd4000001;   /* svc #0 */
}

/* VG is the SVE vector length in words, on which the size of a frame with SVE registers depends. */
uint64_t arch_read_constant_register(uint64_t dwarf_register) {
    enum { DWARF_VG = 46 };
    if (dwarf_register != DWARF_VG || !(getauxval(AT_HWCAP) & HWCAP_SVE))
        return 0;
    register uint64_t word_count __asm__("x0");
    __asm__ volatile(".inst 0x04e0e3e0" : "=r"(word_count)); /* cntd x0 */
    return word_count;
}
