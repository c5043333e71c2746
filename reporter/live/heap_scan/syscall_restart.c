#include "live/heap_scan/syscall_restart.h"

#include "live/heap_scan/thread_roots.h"
#include "shared/syscalls/interruption.h"

#include <string.h>
#include <time.h>

enum { WAIT_LIMIT = 1024 };

/* A restarted wait gets its full timeout again, so with frequent scans it would never time out. Its
 * start time is therefore kept from one stop to the next. */
struct timed_wait {
    int tid;
    uint64_t switch_count; /* the thread's voluntary context switches */
    uint64_t start_ns;     /* an upper bound */
};

static struct wait_list {
    size_t count;
    struct timed_wait waits[WAIT_LIMIT];
} rounds[2], *current_round = rounds, *previous_round = rounds + 1;

void syscall_restart_begin_round(void) {
    struct wait_list *oldest = previous_round;
    previous_round = current_round;
    current_round = oldest;
    current_round->count = 0;
}

static uint64_t read_timespec_ns(uintptr_t address) {
    const struct timespec *time = (const struct timespec *)address;
    if (!is_address_readable(address) || !is_address_readable(address + 8) ||
        time->tv_sec > INT32_MAX)
        return 0;
    return (uint64_t)time->tv_sec * SECOND_NS + (uint64_t)time->tv_nsec;
}

/* Returns 0 if the call's arguments contain no timeout. `*timeout_result` is what it returns on a
 * timeout. */
static uint64_t get_timeout_ns(const struct thread_registers *registers, long *timeout_result) {
    *timeout_result = 0;
    uintptr_t timeout = arch_get_syscall_argument(registers, 3);
    switch (arch_get_syscall_number(registers)) {
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        return (int)timeout > 0 ? (uint64_t)(int)timeout * MILLISECOND_NS : 0;
    case SYS_epoll_pwait2:
        return read_timespec_ns(timeout);
    case SYS_semtimedop:
        *timeout_result = -EAGAIN;
        return read_timespec_ns(timeout);
    case SYS_rt_sigtimedwait:
        *timeout_result = -EAGAIN;
        return read_timespec_ns(arch_get_syscall_argument(registers, 2));
    default:
        return 0;
    }
}

static uint64_t read_context_switch_count(const struct process_snapshot *snapshot, int tid) {
    static const char label[] = "\nvoluntary_ctxt_switches:\t";
    char text[8192];
    snapshot_read_task_file(snapshot, tid, "status", text, sizeof text);
    const char *found = strstr(text, label);
    uint64_t count = 0;
    for (const char *digit = found ? found + sizeof label - 1 : ""; *digit >= '0'; digit++)
        count = count * 10 + (uint64_t)(*digit - '0');
    return count;
}

/* Returns the result of a wait that has timed out, or -RESTART_UNLESS_HANDLED. */
static long restart_or_expire(const struct process_snapshot *snapshot, int tid,
                              const struct thread_registers *registers) {
    long timeout_result;
    uint64_t timeout_ns = get_timeout_ns(registers, &timeout_result), now_ns = read_monotonic_ns();
    if (timeout_ns == 0 || current_round->count == WAIT_LIMIT)
        return -RESTART_UNLESS_HANDLED;
    struct timed_wait wait = {tid, read_context_switch_count(snapshot, tid), now_ns};
    /* It is the same wait if the thread has since blocked only in it, and in ptrace stops. */
    for (size_t i = 0; i < previous_round->count; i++)
        if (previous_round->waits[i].tid == tid &&
            previous_round->waits[i].switch_count + 1 + ARCH_STOPS_PER_RESTART == wait.switch_count)
            wait.start_ns = previous_round->waits[i].start_ns;
    if (now_ns - wait.start_ns >= timeout_ns)
        return timeout_result;
    current_round->waits[current_round->count++] = wait;
    return -RESTART_UNLESS_HANDLED;
}

void syscall_restart_prepare_thread(const struct process_snapshot *snapshot,
                                    const struct thread_snapshot *thread, struct tracee *tracee) {
    struct thread_registers registers = thread->registers;
    struct syscall_state call = {arch_get_syscall_number(&registers),
                                 arch_get_syscall_result(&registers)};
    for (size_t i = 1; i < sizeof call.arguments / sizeof *call.arguments; i++)
        call.arguments[i] = arch_get_syscall_argument(&registers, i);
    if (syscall_needs_restart(&call)) {
        long result = restart_or_expire(snapshot, thread->tid, &registers);
        if (result == -RESTART_UNLESS_HANDLED) {
            arch_restart_syscall(tracee, &registers);
        } else {
            arch_set_syscall_result(&registers, result);
            arch_write_registers(tracee, &registers);
        }
    } else if (thread->signal == 0 && syscall_is_partial_transfer(&call)) {
        arch_continue_transfer(tracee, &registers, thread_is_in_libc_syscall(thread),
                               is_address_readable);
    }
}
