/* The BPF interpreter and validator, against known results and against the kernel. */
#include "shared/syscalls/bpf.h"
#include "shared/core/array.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define LOAD_ARGUMENT(i) BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, args[i]))
#define RETURN(value) BPF_STMT(BPF_RET | BPF_K, value)
#define RETURN_ACCUMULATOR BPF_STMT(BPF_RET | BPF_A, 0)
#define PROGRAM(...)                                                       \
    (&(struct sock_fprog){COUNT_OF(((struct sock_filter[]){__VA_ARGS__})), \
                          (struct sock_filter[]){__VA_ARGS__}})

static uint32_t run_with_arguments(const struct sock_fprog *program, uint64_t left,
                                   uint64_t right) {
    return bpf_run_program(program, &(struct seccomp_data){.nr = 39, .args = {left, right}});
}

static void arithmetic_uses_a_constant_or_the_index_register(void **) {
    static const struct {
        uint16_t operation;
        uint32_t left, right, expected;
    } cases[] = {
        {BPF_ADD, UINT32_MAX, 3, 2}, {BPF_SUB, 2, 3, UINT32_MAX},  {BPF_MUL, 6, 7, 42},
        {BPF_DIV, 43, 7, 6},         {BPF_AND, 12, 10, 8},         {BPF_OR, 12, 10, 14},
        {BPF_XOR, 12, 10, 6},        {BPF_LSH, 3, 31, 0x80000000}, {BPF_RSH, 0x80000000, 31, 1},
        {BPF_NEG, 1, 0, UINT32_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (uint16_t source = BPF_K; source <= BPF_X; source += BPF_X) {
            const struct sock_fprog *program = PROGRAM(
                LOAD_ARGUMENT(1), BPF_STMT(BPF_MISC | BPF_TAX, 0), LOAD_ARGUMENT(0),
                BPF_STMT(BPF_ALU | cases[i].operation | source, source ? 99 : cases[i].right),
                RETURN_ACCUMULATOR);
            assert_int_equal(
                run_with_arguments(program, cases[i].left, source ? cases[i].right : 99),
                cases[i].expected);
        }
    }
}

static void division_by_zero_returns_zero(void **) {
    assert_int_equal(
        run_with_arguments(PROGRAM(BPF_STMT(BPF_ALU | BPF_DIV | BPF_X, 0), RETURN(1)), 0, 0), 0);
}

static void jumps_compare_unsigned_values(void **) {
    static const struct {
        uint16_t operation;
        uint32_t left, right;
        bool taken;
    } cases[] = {
        {BPF_JEQ, 5, 5, true},  {BPF_JEQ, 5, 6, false},  {BPF_JGT, UINT32_MAX, 5, true},
        {BPF_JGT, 5, 5, false}, {BPF_JGE, 5, 5, true},   {BPF_JGE, 4, 5, false},
        {BPF_JSET, 6, 3, true}, {BPF_JSET, 4, 3, false}, {BPF_JA, 0, 2, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct sock_fprog *program =
            PROGRAM(LOAD_ARGUMENT(0), BPF_JUMP(BPF_JMP | cases[i].operation, cases[i].right, 2, 1),
                    RETURN(9), RETURN(false), RETURN(true));
        assert_int_equal(run_with_arguments(program, cases[i].left, 0), cases[i].taken);
    }
}

static void loads_read_the_call_and_scratch_memory(void **) {
    const struct {
        const struct sock_fprog *program;
        uint32_t expected;
    } cases[] = {
        {PROGRAM(BPF_STMT(BPF_LD | BPF_ABS, 0), RETURN_ACCUMULATOR), 39},
        {PROGRAM(BPF_STMT(BPF_LD | BPF_ABS, 20), RETURN_ACCUMULATOR), 7}, /* high half of args[0] */
        {PROGRAM(BPF_STMT(BPF_LD | BPF_LEN, 0), RETURN_ACCUMULATOR), 64},
        {PROGRAM(BPF_STMT(BPF_LD | BPF_IMM, 8), BPF_STMT(BPF_ST, 15),
                 BPF_STMT(BPF_LDX | BPF_MEM, 15), BPF_STMT(BPF_LD | BPF_IMM, 0),
                 BPF_STMT(BPF_MISC | BPF_TXA, 0), RETURN_ACCUMULATOR),
         8},
        {PROGRAM(BPF_STMT(BPF_LDX | BPF_IMM, 4), BPF_STMT(BPF_STX, 2),
                 BPF_STMT(BPF_LD | BPF_MEM, 2), RETURN_ACCUMULATOR),
         4},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(run_with_arguments(cases[i].program, 7ULL << 32, 0), cases[i].expected);
}

static void possible_actions_are_found(void **) {
    const uint32_t action = SECCOMP_RET_KILL_THREAD;
    assert_true(bpf_may_return(PROGRAM(RETURN(SECCOMP_RET_ALLOW), RETURN(action | 5)), action));
    assert_true(bpf_may_return(PROGRAM(RETURN_ACCUMULATOR), action));
    assert_false(bpf_may_return(PROGRAM(RETURN(SECCOMP_RET_KILL_PROCESS)), action));
}

static bool kernel_accepts(const struct sock_fprog *program) {
    pid_t child = fork();
    if (child == 0)
        syscall(SYS_exit_group, prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
                                    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) != 0);
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

static void validation_agrees_with_the_kernel(void **) {
    const struct sock_filter allow = RETURN(SECCOMP_RET_ALLOW);
    if (!kernel_accepts(PROGRAM(allow)))
        skip();
    const struct sock_fprog *programs[] = {
        PROGRAM(LOAD_ARGUMENT(5), allow),
        PROGRAM(BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0), allow, allow),
        PROGRAM(BPF_STMT(BPF_JMP | BPF_JA, 0), allow),
        PROGRAM(LOAD_ARGUMENT(0)),
        PROGRAM(BPF_STMT(BPF_LD | BPF_ABS, 64), allow),
        PROGRAM(BPF_STMT(BPF_LD | BPF_ABS, 2), allow),
        PROGRAM(BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0), allow),
        PROGRAM(BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 0, 1), allow),
        PROGRAM(BPF_STMT(BPF_JMP | BPF_JA, UINT32_MAX), allow),
    };
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        assert_int_equal(bpf_is_valid(programs[i]), i < 3);
        assert_int_equal(kernel_accepts(programs[i]), i < 3);
    }
    assert_int_equal(run_with_arguments(programs[8], 0, 0), SECCOMP_RET_KILL_PROCESS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_uses_a_constant_or_the_index_register),
        cmocka_unit_test(division_by_zero_returns_zero),
        cmocka_unit_test(jumps_compare_unsigned_values),
        cmocka_unit_test(loads_read_the_call_and_scratch_memory),
        cmocka_unit_test(possible_actions_are_found),
        cmocka_unit_test(validation_agrees_with_the_kernel)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
