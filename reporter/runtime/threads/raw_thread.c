#include "runtime/threads/raw_thread.h"

#include "runtime/base/arena.h"
#include "runtime/base/debug.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/timeouts.h"

#include <errno.h>
#include <locale.h>
#include <sched.h>

enum {
    STACK_BYTES = 256 * 1024,
    /* More than libc's or heaptap's block of TLS, and than glibc's thread descriptor. */
    SPARE_TLS_BYTES = 16 * 1024,
    JOIN_POLLS_PER_MS = 10,
};

static thread_local char tls_marker;

/* The space needed above the thread pointer if `direction` is 1, and below it if -1. Static TLS is
 * on one side, at the same distance in every thread, and the descriptor is on the other. */
static size_t get_tls_bytes(intptr_t direction) {
    intptr_t thread_pointer = (intptr_t)__builtin_thread_pointer();
    intptr_t libc_distance = ((intptr_t)&errno - thread_pointer) * direction;
    intptr_t own_distance = ((intptr_t)&tls_marker - thread_pointer) * direction;
    intptr_t distance = libc_distance > own_distance ? libc_distance : own_distance;
    return round_up_to_page((distance > 0 ? (size_t)distance : 0) + SPARE_TLS_BYTES);
}

[[noreturn]] static void run_raw_thread(void (*function)(void)) {
    /* Sets the thread's pointers to the locale's tables, which snprintf follows. */
    uselocale(LC_GLOBAL_LOCALE);
    arch_disable_tag_checks();
    signals_assume_blocked();
    if (DEBUG_BUILD)
        debug_on_raw_thread_start();
    function();
    for (;;)
        RAW_SYSCALL(exit, 0);
}

static long clone_thread(struct raw_thread *thread, void *stack_top, void *block,
                         void (*function)(void)) {
    const long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                       CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    if (!seccomp_allows_syscall(SYS_clone,
                                (const long[6]){flags, (long)stack_top, (long)&thread->tid,
                                                (long)&thread->tid, (long)block}))
        return -EPERM;
    return arch_clone_thread(flags, stack_top, &thread->tid, block, run_raw_thread, function);
}

bool raw_thread_start(struct raw_thread *thread, void (*function)(void)) {
    size_t lower_bytes = get_tls_bytes(-1);
    if (!thread->memory)
        thread->memory = arena_map_stack(STACK_BYTES + lower_bytes + get_tls_bytes(1));
    if (!thread->memory)
        return false;
    void *block = thread->memory + STACK_BYTES + lower_bytes;
    arch_initialize_thread_block(block);
    thread->tid = 0;
    signals_block();
    long result = clone_thread(thread, thread->memory + STACK_BYTES, block, function);
    signals_unblock();
    return result > 0;
}

void raw_thread_join(struct raw_thread *thread, uint32_t tid) {
    for (int i = 0; i < STALL_TIMEOUT_MS * JOIN_POLLS_PER_MS && thread->tid != 0; i++)
        futex_wait(&thread->tid, tid, MILLISECOND_NS / JOIN_POLLS_PER_MS);
    /* The kernel wakes the futex shortly before the thread leaves its thread group, and releases
     * the tid shortly before the thread's last references to the process. */
    wait_for_thread_exit(tid, THREAD_TRANSITION_TIMEOUT_MS);
    sleep_for_ns(MILLISECOND_NS / 50);
}
