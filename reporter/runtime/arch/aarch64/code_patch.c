/* Instructions have a fixed size, and few are relative to the program counter, so no library is
 * needed. At a function's entry x16 and x17 are free, because a linker's veneer may use them. */
#include "runtime/arch/code_patch.h"

#include <string.h>

enum { INSTRUCTION_BYTES = 4, X16 = 16, X17 = 17 };
enum : uint32_t {
    OPCODE_B = 0x14000000,
    OPCODE_BR = 0xd61f0000,
    OPCODE_LDR_LITERAL = 0x58000000,
    OPCODE_LDR_DOUBLE_LITERAL = 0x5c000000,
    OPCODE_NOP = 0xd503201f,
    OPCODE_BTI_C = 0xd503245f,
    OPCODE_BTI_JC = 0xd50324df,
    OPCODE_PACIASP = 0xd503233f,
    OPCODE_PACIBSP = 0xd503237f,
};

static uint32_t load_instruction(uintptr_t address) {
    return *(const uint32_t *)address;
}

/* The signed field of `width` bits that starts at bit `shift`. */
static uintptr_t extract_signed(uint32_t word, unsigned shift, unsigned width) {
    return (uintptr_t)((int64_t)((uint64_t)word << (64 - shift - width)) >> (64 - width));
}

/* The width of the offset at bit 5 of b.cond, cbz, cbnz, tbz and tbnz; otherwise 0. */
static unsigned get_branch_offset_width(uint32_t word) {
    return (word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000 ? 19
           : (word & 0x7e000000) == 0x36000000                                    ? 14
                                                                                  : 0;
}

static bool is_breakpoint(uint32_t word) {
    return (word & 0xffe0001f) == 0xd4200000;
}

bool arch_open_decoder(void) {
    return true;
}

void arch_close_decoder(void) {}

bool arch_decode_instruction(uintptr_t address, uintptr_t end, struct instruction *instruction) {
    if (address % INSTRUCTION_BYTES || address + INSTRUCTION_BYTES > end)
        return false;
    uint32_t word = load_instruction(address);
    unsigned width = get_branch_offset_width(word);
    *instruction = (struct instruction){INSTRUCTION_BYTES, FLOW_NEXT};
    if (width) {
        instruction->flow = FLOW_BRANCH;
        instruction->target = address + extract_signed(word, 5, width) * INSTRUCTION_BYTES;
    } else if ((word & 0x7c000000) == OPCODE_B) {
        instruction->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
        instruction->target = address + extract_signed(word, 0, 26) * INSTRUCTION_BYTES;
    } else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret, and with authentication */
        instruction->flow = (word >> 21 & 7) == 1 || word == (OPCODE_BR | X17 << 5)
                                ? FLOW_INDIRECT_CALL
                                : FLOW_STOP;
    } else if (is_breakpoint(word) || word >> 16 == 0 /* udf */) {
        instruction->flow = FLOW_STOP;
    }
    return true;
}

uintptr_t arch_find_branch(uintptr_t start, uintptr_t end, uintptr_t lowest_target,
                           uintptr_t highest_target) {
    struct instruction instruction;
    for (uintptr_t address = (start + INSTRUCTION_BYTES - 1) & -(uintptr_t)INSTRUCTION_BYTES;
         arch_decode_instruction(address, end, &instruction); address += INSTRUCTION_BYTES)
        if (instruction.target - lowest_target <= highest_target - lowest_target)
            return address;
    return end;
}

/* --- Writing code --- */

struct code_writer {
    unsigned char *next;
    bool is_out_of_range;
};

static void write_instruction(struct code_writer *writer, uint32_t word) {
    writer->next = mempcpy(writer->next, &word, sizeof word);
}

static void write_literal(struct code_writer *writer, uintptr_t value) {
    writer->next = mempcpy(writer->next, &value, sizeof value);
}

static uint32_t encode_jump(struct code_writer *writer, uintptr_t address, uintptr_t target) {
    uint32_t word = OPCODE_B | ((uint32_t)(target - address) / INSTRUCTION_BYTES & 0x03ffffff);
    writer->is_out_of_range |= address + extract_signed(word, 0, 26) * INSTRUCTION_BYTES != target;
    return word;
}

static void write_jump(struct code_writer *writer, uintptr_t target) {
    write_instruction(writer, encode_jump(writer, (uintptr_t)writer->next, target));
}

/* movz and three movk, which change no flag. */
static void write_constant(struct code_writer *writer, uint32_t destination, uintptr_t value) {
    for (uint32_t part = 0; part < 4; part++)
        write_instruction(writer, (part ? 0xf2800000 : 0xd2800000) | part << 21 |
                                      (uint32_t)(value >> 16 * part & 0xffff) << 5 | destination);
}

/* Loads through x16, which is the address in the end unless it is the destination. */
static void relocate_literal_load(struct code_writer *writer, uintptr_t address, uint32_t word) {
    /* ldr w, ldr x, ldrsw and prfm; ldr s, ldr d and ldr q. */
    static const uint32_t loads[2][4] = {{0xb9400000, 0xf9400000, 0xb9800000, 0xf9800000},
                                         {0xbd400000, 0xfd400000, 0x3dc00000}};
    write_constant(writer, X16, address + extract_signed(word, 5, 19) * INSTRUCTION_BYTES);
    write_instruction(writer, loads[word >> 26 & 1][word >> 30] | X16 << 5 | (word & 31));
}

static bool relocate_instruction(struct code_writer *writer, uintptr_t address) {
    uint32_t word = load_instruction(address);
    struct instruction instruction;
    /* A debugger will restore the instruction under its breakpoint. blr would return here. */
    if (!arch_decode_instruction(address, address + INSTRUCTION_BYTES, &instruction) ||
        is_breakpoint(word) || (instruction.flow == FLOW_INDIRECT_CALL && word >> 21 & 1))
        return false;
    if (instruction.flow == FLOW_BRANCH) {
        /* If taken, it skips the jump that skips the long jump. */
        uint32_t offset_mask = ((1U << get_branch_offset_width(word)) - 1) << 5;
        write_instruction(writer, (word & ~offset_mask) | 2 << 5);
        write_instruction(writer, OPCODE_B | 2);
        write_jump(writer, instruction.target);
    } else if (instruction.flow == FLOW_CALL) {
        /* Its caller's return address would be lost, so no function starts with one. */
        return false;
    } else if (instruction.flow == FLOW_JUMP) {
        write_jump(writer, instruction.target);
    } else if ((word & 0x1f000000) == 0x10000000) { /* adr and adrp */
        uintptr_t offset = extract_signed(word, 5, 19) << 2 | (word >> 29 & 3);
        write_constant(writer, word & 31,
                       word >> 31 ? (address & -(uintptr_t)4096) + (offset << 12)
                                  : address + offset);
    } else if ((word & 0x3b000000) == 0x18000000) {
        relocate_literal_load(writer, address, word);
    } else {
        write_instruction(writer, word);
    }
    return true;
}

bool arch_prepare_patch(uintptr_t start, uintptr_t end, uintptr_t destination,
                        unsigned char trampoline[ARCH_TRAMPOLINE_BYTES], struct code_patch *patch) {
    if (start % INSTRUCTION_BYTES || end - start < INSTRUCTION_BYTES)
        return false;
    /* An indirect call must still arrive at a landing pad. paciasp is one, but also signs the
     * return address, so it moves to the trampoline and `bti c` replaces it. */
    uint32_t first = load_instruction(start);
    bool is_signing = first == OPCODE_PACIASP || first == OPCODE_PACIBSP;
    if (first == OPCODE_BTI_C || first == OPCODE_BTI_JC)
        start += INSTRUCTION_BYTES;
    size_t length = (is_signing ? 2 : 1) * INSTRUCTION_BYTES;
    if (end - start < length)
        return false;
    struct code_writer writer = {trampoline};
    for (size_t offset = 0; offset < length; offset += INSTRUCTION_BYTES)
        if (!relocate_instruction(&writer, start + offset))
            return false;
    write_jump(&writer, start + length);
    *patch = (struct code_patch){start, length, length};
    uint32_t jump = encode_jump(&writer, start + length - INSTRUCTION_BYTES, destination);
    writer.next = patch->bytes;
    if (is_signing)
        write_instruction(&writer, OPCODE_BTI_C);
    write_instruction(&writer, jump);
    return !writer.is_out_of_range;
}

/* `load` is an instruction without its offset. A jump through x16 may arrive at `bti c`. */
static void write_load_and_jump(unsigned char *thunk, uint32_t load, uintptr_t value,
                                uintptr_t function) {
    struct code_writer writer = {thunk};
    write_instruction(&writer, load | 4 << 5);
    write_instruction(&writer, OPCODE_LDR_LITERAL | 5 << 5 | X16);
    write_instruction(&writer, OPCODE_BR | X16 << 5);
    write_instruction(&writer, OPCODE_NOP);
    write_literal(&writer, value);
    write_literal(&writer, function);
}

void arch_write_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function,
                      uintptr_t context) {
    write_load_and_jump(thunk, OPCODE_LDR_DOUBLE_LITERAL, context, function);
}

#define GENERAL_REGISTERS "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18"
#define VECTOR_REGISTERS                                                                     \
    "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, " \
    "24, 25, 26, 27, 28, 29, 30, 31"
#define TRANSFER_REGISTERS(operation)                                                      \
    ".irp index, " GENERAL_REGISTERS "\n" operation " x\\index, [sp, 16 + 8 * \\index]\n"  \
    ".endr\n"                                                                              \
    ".irp index, " VECTOR_REGISTERS "\n" operation " q\\index, [sp, 176 + 16 * \\index]\n" \
    ".endr\n"

/* Calls x17. */
[[gnu::visibility("hidden")]] void arch_call_preserving_registers(void);
/* clang-format off */
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl arch_call_preserving_registers\n"
        ".hidden arch_call_preserving_registers\n"
        ".type arch_call_preserving_registers, %function\n"
        "arch_call_preserving_registers: .cfi_startproc\n"
        "hint 34\n" /* bti c */
        "sub sp, sp, 688; .cfi_def_cfa_offset 688\n"
        "stp x29, x30, [sp]; .cfi_offset x29, -688; .cfi_offset x30, -680\n"
        TRANSFER_REGISTERS("str")
        "blr x17\n"
        TRANSFER_REGISTERS("ldr")
        "ldp x29, x30, [sp]; .cfi_restore x29; .cfi_restore x30\n"
        "add sp, sp, 688; .cfi_def_cfa_offset 0\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size arch_call_preserving_registers, . - arch_call_preserving_registers\n"
        ".popsection");
/* clang-format on */

void arch_write_preserving_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function) {
    write_load_and_jump(thunk, OPCODE_LDR_LITERAL | X17, function,
                        (uintptr_t)arch_call_preserving_registers);
}
