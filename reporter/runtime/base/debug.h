/* Hooks for the debug build of the library (-DHEAPTAP_DEBUG), which tests/stress/debug_hooks.c
 * implements. The release build has no trace of them. */
#pragma once

/* `blocking` is false for a try-lock, which may be taken in any order. */
void debug_on_lock(unsigned rank, bool blocking);
void debug_on_unlock(unsigned rank);
/* These return true to inject a failure. */
bool debug_fail_timed_lock(unsigned rank);
bool debug_fail_allocation(void);
void debug_on_raw_thread_start(void);

#ifdef HEAPTAP_DEBUG
#define DEBUG_BUILD true
#else
#define DEBUG_BUILD false
#endif
