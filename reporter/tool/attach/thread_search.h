/* Finds a thread at a safe point, disturbing the process as little as possible. */
#pragma once
#include "tool/attach/thread/safe_point.h"
#include "tool/support/procfs.h"

enum search_status { SEARCH_SUCCEEDED, SEARCH_TIMED_OUT, SEARCH_FAILED };

struct thread_search {
    struct safe_point_checker *checker;
    uint64_t end_ns;       /* of this search */
    uint64_t deadline_ns;  /* for a thread to stop */
    size_t *hazard_counts; /* HAZARD_COUNT of them; each rejected thread is counted */
};

/* On success, `tracee` is stopped. Only SEARCH_FAILED sets `error`. */
enum search_status thread_search_run(const struct thread_search *search,
                                     struct traced_thread *tracee, struct error *error);
/* Lists the threads whose system calls survive a stop, in order of preference. */
pid_list thread_search_list_stoppable(const struct thread_search *search);
/* Stops thread `tid` wherever it is. Returns SEARCH_TIMED_OUT if it has exited. */
enum search_status thread_search_stop(const struct thread_search *search, pid_t tid,
                                      struct traced_thread *tracee, struct error *error);
