/* One thread under ptrace: stops it, and resumes it so that its system call shows no sign of that.
 * The caller must block SIGCHLD, and trace one thread at a time. */
#pragma once
#include "tool/attach/arch/processor.h"
#include "tool/attach/process/target.h"
#include "tool/attach/thread/sleep_time.h"

struct traced_thread {
    const struct target *target;
    uintptr_t stub_address;
    pid_t tid;
    struct sleep_time sleep_time; /* if not zero, it shortens the timeout of a restarted call */
    bool is_stopped;
    int pending_signal; /* that the thread was about to receive when it stopped, or 0 */
    /* The state at the stop. The registers are those after the instruction of `call`. */
    struct processor_registers registers;
    struct syscall_state call;
    /* The state in which the thread is to continue. */
    struct processor_registers resume_registers;
    bool resumes_syscall; /* the next instruction is a system call that it was in */
    bool is_modified;     /* the kernel will not restart that call by itself */
    bool has_saved_mask;  /* it has our signal mask, and `signal_mask` is its own */
    uint64_t signal_mask;
};

enum stop_result {
    STOP_SUCCEEDED, /* the caller must call tracee_release */
    STOP_EXITED,
    STOP_DENIED,
    STOP_TIMED_OUT, /* it is released when we exit */
};

/* The caller sets the first four members and zeroes the others. `blocked_ip` is as for
 * processor_find_syscall. */
enum stop_result tracee_stop(struct traced_thread *tracee, uintptr_t blocked_ip,
                             uint64_t deadline_ns);
/* Restores the general registers and the signal mask, and detaches. */
void tracee_release(struct traced_thread *tracee);

/* Resumes the thread with a ptrace `request` and `signal`, and waits for its next stop. Returns the
 * stop's signal, with any ptrace event from bit 8; or -1 if it has exited or the deadline passed.
 */
int tracee_run(struct traced_thread *tracee, int request, int signal, uint64_t deadline_ns);
/* Reads the thread's own signal mask into `signal_mask`. */
bool tracee_read_signal_mask(struct traced_thread *tracee);
/* Replaces the signal mask until tracee_release. */
bool tracee_set_signal_mask(struct traced_thread *tracee, uint64_t mask);
/* Copies the stub into the process, and writes a frame with `context`, `registers` and `extended`
 * below `stack_top`. Returns its address, or 0. */
uintptr_t tracee_push_frame(const struct traced_thread *tracee, uintptr_t stack_top,
                            const struct stub_context *context,
                            const struct processor_registers *registers,
                            const struct extended_registers *extended);
/* Returns the highest address that the code running with `registers` does not use on its stack. */
uintptr_t tracee_get_free_stack(const struct processor_registers *registers);
