#include "shared/syscalls/bpf.h"

#include <string.h>

static uint32_t compute_alu_result(unsigned operation, uint32_t left, uint32_t right) {
    switch (operation) {
    case BPF_ADD:
        return left + right;
    case BPF_SUB:
        return left - right;
    case BPF_MUL:
        return left * right;
    case BPF_DIV:
        return left / right;
    case BPF_AND:
        return left & right;
    case BPF_OR:
        return left | right;
    case BPF_XOR:
        return left ^ right;
    case BPF_LSH:
        return left << (right & 31);
    case BPF_RSH:
        return left >> (right & 31);
    default:
        return -left;
    }
}

static uint32_t get_jump_offset(const struct sock_filter *instruction, uint32_t left,
                                uint32_t right) {
    switch (BPF_OP(instruction->code)) {
    case BPF_JA:
        return instruction->k;
    case BPF_JEQ:
        return left == right ? instruction->jt : instruction->jf;
    case BPF_JGT:
        return left > right ? instruction->jt : instruction->jf;
    case BPF_JGE:
        return left >= right ? instruction->jt : instruction->jf;
    default:
        return left & right ? instruction->jt : instruction->jf;
    }
}

static uint32_t load_word(const struct sock_filter *instruction, const struct seccomp_data *call,
                          const uint32_t *scratch) {
    uint32_t value = instruction->k;
    if (BPF_MODE(instruction->code) == BPF_ABS && instruction->k <= sizeof *call - sizeof value)
        memcpy(&value, (const char *)call + instruction->k, sizeof value);
    else if (BPF_MODE(instruction->code) == BPF_MEM)
        value = scratch[instruction->k % BPF_MEMWORDS];
    else if (BPF_MODE(instruction->code) == BPF_LEN)
        value = sizeof *call;
    return value;
}

uint32_t bpf_run_program(const struct sock_fprog *program, const struct seccomp_data *call) {
    uint32_t accumulator = 0;
    uint32_t index_register = 0;
    uint32_t scratch[BPF_MEMWORDS] = {};
    for (size_t position = 0; position < program->len; position++) {
        const struct sock_filter *instruction = &program->filter[position];
        uint32_t operand = BPF_SRC(instruction->code) == BPF_X ? index_register : instruction->k;
        switch (BPF_CLASS(instruction->code)) {
        case BPF_LD:
            accumulator = load_word(instruction, call, scratch);
            break;
        case BPF_LDX:
            index_register = load_word(instruction, call, scratch);
            break;
        case BPF_ST:
            scratch[instruction->k % BPF_MEMWORDS] = accumulator;
            break;
        case BPF_STX:
            scratch[instruction->k % BPF_MEMWORDS] = index_register;
            break;
        case BPF_ALU:
            if (BPF_OP(instruction->code) == BPF_DIV && operand == 0)
                return 0;
            accumulator = compute_alu_result(BPF_OP(instruction->code), accumulator, operand);
            break;
        case BPF_JMP:
            position += get_jump_offset(instruction, accumulator, operand);
            break;
        case BPF_RET:
            return BPF_RVAL(instruction->code) == BPF_A ? accumulator : instruction->k;
        default:
            if (BPF_MISCOP(instruction->code) == BPF_TAX)
                index_register = accumulator;
            else
                accumulator = index_register;
        }
    }
    return SECCOMP_RET_KILL_PROCESS;
}

static bool is_valid_instruction(const struct sock_filter *instruction, uint32_t following_count) {
    switch (BPF_CLASS(instruction->code)) {
    case BPF_LD:
    case BPF_LDX:
        return BPF_SIZE(instruction->code) == BPF_W &&
               (BPF_MODE(instruction->code) != BPF_ABS ||
                (instruction->k < sizeof(struct seccomp_data) && instruction->k % 4 == 0));
    case BPF_JMP:
        return BPF_OP(instruction->code) == BPF_JA
                   ? instruction->k < following_count
                   : instruction->jt < following_count && instruction->jf < following_count;
    default:
        return true;
    }
}

bool bpf_is_valid(const struct sock_fprog *program) {
    for (uint32_t i = 0; i < program->len; i++)
        if (!is_valid_instruction(&program->filter[i], program->len - i - 1))
            return false;
    return program->len > 0 && BPF_CLASS(program->filter[program->len - 1].code) == BPF_RET;
}

bool bpf_may_return(const struct sock_fprog *program, uint32_t action) {
    for (const struct sock_filter *instruction = program->filter;
         instruction < program->filter + program->len; instruction++)
        if (BPF_CLASS(instruction->code) == BPF_RET &&
            (BPF_RVAL(instruction->code) == BPF_A ||
             (instruction->k & SECCOMP_RET_ACTION_FULL) == action))
            return true;
    return false;
}
