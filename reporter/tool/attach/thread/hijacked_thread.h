/* Calls functions of the process on a stopped thread, and then restores it.
 *
 * From the first call on, the thread's stack has a signal frame with its state. If we die, the
 * thread finishes the current call and returns through that frame. */
#pragma once
#include "tool/attach/process/glibc.h"
#include "tool/attach/thread/tracee.h"

struct hijacked_thread {
    struct traced_thread *tracee;
    const struct target_glibc *glibc;
    uint64_t deadline_ns;
    /* Memory in the process that the caller may use for arguments. */
    uintptr_t buffer;
    size_t buffer_bytes;
    /* The errno after the last call. */
    int error_number;
    /* If set, the next call's attempt to open this path returns this descriptor. */
    const char *substituted_path;
    int substitute_fd;

    /* Private. */
    struct extended_registers extended;
    struct stub_context context;
    uintptr_t frame, stack;
    int intercepted_code; /* the si_code of a STUB_SIGNAL that was not ours */
    bool has_intercepted_signal;
};

/* Saves the state of `thread->tracee`, and maps a stack and the buffer. The caller sets `tracee`,
 * `glibc`, `deadline_ns` and `buffer_bytes`, and calls hijacked_thread_end even on failure. */
bool hijacked_thread_begin(struct hijacked_thread *thread, struct error *error);
/* Unmaps them, and releases the tracee. */
void hijacked_thread_end(struct hijacked_thread *thread);
/* Fails if the thread exits, or does not return by the deadline; every later call then fails too.
 */
bool hijacked_thread_call(struct hijacked_thread *thread, uintptr_t function,
                          const uintptr_t arguments[6], uintptr_t *result, struct error *error);
