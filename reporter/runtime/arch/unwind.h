/* The part of arch.h that stack walks need. Each architecture's unwind.h provides
 * GET_CALLER_REGISTERS, the inline functions declared here, and these constants:
 *
 * ARCH_DWARF_*: DWARF register numbers. General registers are below ARCH_DWARF_REGISTER_COUNT.
 * ARCH_RETURN_SLOT_BITS: the width of the return address's distance from the CFA in an unwind rule.
 * ARCH_FP_SLOT_BITS: the width of the saved frame pointer's distance from the return address.
 * ARCH_MAX_FP_SLOT_ABOVE: how many of those distances are above the return address.
 * ARCH_FRAME_RECORD_ENDS_AT_CFA: whether a frame pointer determines the caller's stack pointer.
 * ARCH_SIGNAL_CONTEXT_OFFSET: from the signal trampoline's stack pointer to the ucontext_t.
 * ARCH_REGISTER_FRAME_VERSION: the symbol version of libgcc's __register_frame.
 * ARCH_GO_KEEPS_FP_IN_C: whether the frame pointer leads to the goroutine when Go calls C.
 * ARCH_JVM_SLOT_*: in words from the frame pointer of HotSpot's interpreted frame or call stub.
 * ARCH_V8_CODE_ALIGNMENT: of the first instruction of V8's generated code.
 * ARCH_V8_COLLECTOR_*: the frame size of V8's PushAllRegistersAndIterateStack, and some of its
 *     machine code, at an offset from the return address in it. */
#pragma once
#include <stdint.h>

/* The registers that determine a stack walk, as they are when a callee returns to a frame.
 * GET_CALLER_REGISTERS() yields those of the current function's caller. */
struct unwind_registers {
    uintptr_t ip, sp, fp;
};

/* The offset in ucontext_t of the register with this DWARF number. */
int32_t arch_get_context_offset(int dwarf_register);
/* Whether the ARCH_MAX_CALL_BYTES before `address` can end with a call instruction. */
bool arch_follows_call(uintptr_t address);
/* Whether `address` is the start of code that returns from a signal handler, and whose call frame
 * information is missing or wrong. `is_readable` tests eight bytes. */
bool arch_is_signal_trampoline(uintptr_t address, bool (*is_readable)(uintptr_t));
/* The value of a DWARF register that is the same in every frame, or 0 if it is not such a one. */
uint64_t arch_read_constant_register(uint64_t dwarf_register);
/* Removes the pointer authentication code, if any, from a saved return address. */
static inline uintptr_t arch_strip_return_address(uintptr_t address);

#ifdef __aarch64__
#include "runtime/arch/aarch64/unwind.h"
#else
#include "runtime/arch/x86_64/unwind.h"
#endif
