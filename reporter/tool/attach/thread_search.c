#include "tool/attach/thread_search.h"

#include "tool/attach/process/stacks.h"
#include "tool/attach/thread/waits.h"
#include "tool/support/clock.h"

#include <stdlib.h>
#include <time.h>

enum {
    /* A running thread makes progress between two stops. */
    ROUND_INTERVAL_NS = 100 * 1000,
    /* Each less preferred kind of wait becomes eligible after this many more rounds. */
    ROUNDS_PER_KIND = 100,
};

struct candidate {
    pid_t tid;
    enum wait_kind kind;
};
typedef ARRAY(struct candidate) candidate_list;

/* Judges a thread without stopping it. */
static enum hazard inspect_thread(const struct target *target, pid_t tid, enum wait_kind *kind) {
    struct blocked_task task;
    *kind = procfs_read_blocked_task(tid, &task) ? wait_classify(&task.call) : WAIT_NONE;
    if (*kind == WAIT_TRANSFER && !stack_is_guarded(target, task.sp))
        return HAZARD_STACK;
    return *kind == WAIT_OTHER ? HAZARD_SYSCALL : HAZARD_NONE;
}

static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : a->tid - b->tid;
}

static candidate_list list_candidates(const struct thread_search *search,
                                      const pid_list *rejected) {
    const struct target *target = search->checker->target;
    pid_list threads = procfs_list_threads(target->pid);
    candidate_list candidates = {};
    for (size_t i = 0; i < threads.count; i++) {
        struct candidate candidate = {threads.items[i]};
        if (pid_list_contains(rejected, candidate.tid))
            continue;
        enum hazard hazard = inspect_thread(target, candidate.tid, &candidate.kind);
        if (hazard)
            search->hazard_counts[hazard]++;
        else
            array_push(&candidates, candidate);
    }
    array_free(&threads);
    if (candidates.count)
        qsort(candidates.items, candidates.count, sizeof *candidates.items, compare_candidates);
    return candidates;
}

pid_list thread_search_list_stoppable(const struct thread_search *search) {
    candidate_list candidates = list_candidates(search, &(pid_list){});
    pid_list threads = {};
    for (size_t i = 0; i < candidates.count; i++)
        array_push(&threads, candidates.items[i].tid);
    array_free(&candidates);
    return threads;
}

enum search_status thread_search_stop(const struct thread_search *search, pid_t tid,
                                      struct traced_thread *tracee, struct error *error) {
    const struct target *target = search->checker->target;
    struct blocked_task task = {};
    procfs_read_blocked_task(tid, &task);
    /* It may have entered this call while other candidates were tried. */
    if (wait_classify(&task.call) == WAIT_OTHER) {
        search->hazard_counts[HAZARD_SYSCALL]++;
        return SEARCH_TIMED_OUT;
    }
    *tracee = (struct traced_thread){target, search->checker->modules->stub_address, tid};
    /* Code outside libc may rely on a system call's preserving the register with its timeout. */
    if (wait_find_timeout_ms(&task.call) &&
        module_list_classify(search->checker->modules, task.ip) == CODE_LIBC)
        tracee->sleep_time = sleep_time_measure(tid);
    switch (tracee_stop(tracee, task.call.number >= 0 ? task.ip : 0, search->deadline_ns)) {
    case STOP_SUCCEEDED:
        return SEARCH_SUCCEEDED;
    case STOP_EXITED:
        return SEARCH_TIMED_OUT;
    case STOP_DENIED:
        target_explain_denial(target, error);
        return SEARCH_FAILED;
    default:
        error_set(error, "thread %d did not stop; it may be frozen or blocked on disk I/O", tid);
        return SEARCH_FAILED;
    }
}

/* A thread that was asleep is not stopped again in this search: it would still be at the same
 * point, and each stop may restart its timeout. */
static enum search_status try_thread(const struct thread_search *search, pid_t tid,
                                     pid_list *rejected, struct traced_thread *tracee,
                                     struct error *error) {
    const struct safe_point_checker *checker = search->checker;
    if (target_glibc_is_loader_locked(checker->glibc, checker->target)) {
        search->hazard_counts[HAZARD_LOADER]++;
        return SEARCH_TIMED_OUT;
    }
    enum search_status status = thread_search_stop(search, tid, tracee, error);
    if (status != SEARCH_SUCCEEDED)
        return status;
    enum hazard hazard = safe_point_find_hazard(search->checker, tracee);
    if (!hazard)
        return SEARCH_SUCCEEDED;
    tracee_release(tracee);
    search->hazard_counts[hazard]++;
    if (tracee->resumes_syscall)
        array_push(rejected, tid);
    return SEARCH_TIMED_OUT;
}

enum search_status thread_search_run(const struct thread_search *search,
                                     struct traced_thread *tracee, struct error *error) {
    enum search_status status = SEARCH_TIMED_OUT;
    pid_list rejected = {};
    for (unsigned round = 0; status == SEARCH_TIMED_OUT; round++) {
        candidate_list candidates = list_candidates(search, &rejected);
        for (size_t i = 0; status == SEARCH_TIMED_OUT && i < candidates.count; i++)
            if (candidates.items[i].kind <= WAIT_NONE ||
                candidates.items[i].kind <= candidates.items[0].kind + round / ROUNDS_PER_KIND)
                status = try_thread(search, candidates.items[i].tid, &rejected, tracee, error);
        array_free(&candidates);
        if (status != SEARCH_TIMED_OUT || clock_read_ns() > search->end_ns)
            break;
        nanosleep(&(struct timespec){.tv_nsec = ROUND_INTERVAL_NS}, nullptr);
    }
    array_free(&rejected);
    return status;
}
