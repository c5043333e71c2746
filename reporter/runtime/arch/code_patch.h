/* Decoding and relocating instructions, to redirect a function by overwriting its start. Only at
 * startup, on one thread. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { ARCH_THUNK_BYTES = 48, ARCH_TRAMPOLINE_BYTES = 64, ARCH_MAX_PATCH_BYTES = 8 };

enum instruction_flow {
    FLOW_NEXT,
    FLOW_BRANCH, /* to `target`, or to the next instruction */
    FLOW_JUMP,
    FLOW_CALL,
    FLOW_INDIRECT_CALL, /* or the jump of a procedure linkage table */
    FLOW_STOP,          /* a return, a trap, or any other indirect jump */
};

struct instruction {
    size_t length;
    enum instruction_flow flow;
    uintptr_t target; /* 0 unless it is a direct branch, jump or call */
};

/* The other functions need an open decoder. Opening may load a library, and so allocate. */
bool arch_open_decoder(void);
void arch_close_decoder(void);
/* Returns false unless a valid instruction starts at `address`, and ends at or before `end`. */
bool arch_decode_instruction(uintptr_t address, uintptr_t end, struct instruction *instruction);
/* Returns the first address in [start, end) whose bytes encode a direct call or jump to
 * [lowest_target, highest_target], or `end`. It does not check that an instruction starts there. */
uintptr_t arch_find_branch(uintptr_t start, uintptr_t end, uintptr_t lowest_target,
                           uintptr_t highest_target);

struct code_patch {
    uintptr_t address;
    size_t displaced_bytes; /* from `address`; they must no longer be the target of any branch */
    size_t length;
    unsigned char bytes[ARCH_MAX_PATCH_BYTES]; /* to be stored at `address` */
};

/* Computes the patch that makes the function in [start, end) jump to `destination`, and writes a
 * `trampoline` that behaves like the unpatched function. No return address ever points into the
 * trampoline, so exceptions need no unwind information for it. Returns false if an instruction
 * cannot be moved, a distance is too long, or the function and its padding are too short. */
bool arch_prepare_patch(uintptr_t start, uintptr_t end, uintptr_t destination,
                        unsigned char trampoline[ARCH_TRAMPOLINE_BYTES], struct code_patch *patch);

/* Writes code that tail-calls `function` with its own integer arguments, and with the bits of
 * `context` as the first floating-point argument. */
void arch_write_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function, uintptr_t context);
/* Writes code that calls `function` with its own register arguments, and changes no register but
 * that of the result. `function` must not use AVX or SVE. */
void arch_write_preserving_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function);

/* Makes the external function `routine` the personality routine of the enclosing function. */
#define ARCH_SET_PERSONALITY(routine) \
    __asm__ volatile(".cfi_personality 0x1b, " #routine : : : "memory")

/* How far a patch can jump in either direction. */
#ifdef __x86_64__
constexpr uintptr_t ARCH_JUMP_RANGE_BYTES = 1UL << 31;
#else
constexpr uintptr_t ARCH_JUMP_RANGE_BYTES = 1UL << 27;
#endif
