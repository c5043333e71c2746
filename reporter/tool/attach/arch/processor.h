/* What `heaptap attach` needs to know about the processor. Each architecture has one source file.
 *
 * The **stub** is the only code that is copied into the process. It ends in rt_sigreturn on a
 * signal frame that holds the thread's own state, so a thread in it never depends on its tracer. */
#pragma once
#include "shared/syscalls/interruption.h"

#include <signal.h>
#include <stddef.h>
#include <sys/types.h>
#include <sys/user.h>

enum {
    /* The stub sends it to its own thread when a call has returned. Only a tracer notices it, since
     * it is ignored by default, and a handler must expect spurious ones. */
    STUB_SIGNAL = SIGURG,
    MAX_DWARF_REGISTERS = 32,
    SIGRETURN_CODE_BYTES = 9,
};

struct processor_registers {
    struct user_regs_struct values;
    uintptr_t thread_pointer;
};

/* The floating-point and vector registers, in the layout of a ptrace register set. */
struct extended_registers {
    int register_set;
    size_t length;
    alignas(16) unsigned char bytes[16 * 1024];
};

/* The stub's parameters and results. The signal frame follows it on the thread's stack. */
struct stub_context {
    /* Both variables are restored after each call, during which the second has `dlerror_state`. */
    uint64_t errno_address, dlerror_address, dlerror_state;
    uint64_t pid, tid; /* in the process's pid namespace */
    uint64_t signal_mask;
    /* If not 0, the stub ends by calling restart_syscall, whose state rt_sigreturn would erase. */
    uint64_t has_restart_block;
    uint64_t result, error_number;
    uint64_t unused;
};
static_assert(sizeof(struct stub_context) == 80, "the stubs contain its offsets");

/* What the stub needs on the stack. It must be stored at a multiple of 64. */
struct stub_frame {
    struct stub_context context;
    unsigned char signal_frame[sizeof(struct extended_registers) + 1024];
};

/* The stub starts with a function call, and is at `stub_returned` when it has sent STUB_SIGNAL.
 * `stub_transfer` is a second entry point: a system call instruction, to whose result the stub adds
 * the bytes transferred earlier. */
extern const unsigned char stub_start[], stub_returned[], stub_transfer[], stub_end[];

static inline size_t stub_get_offset(const unsigned char *label) {
    return (uintptr_t)label - (uintptr_t)stub_start;
}

/* --- A stopped thread. These fail if it has been killed. --- */

bool processor_read_registers(pid_t tid, struct processor_registers *registers);
bool processor_write_registers(pid_t tid, const struct processor_registers *registers);
/* Also fails if the thread has state that processor_build_signal_frame cannot save. */
bool processor_read_extended(pid_t tid, struct extended_registers *extended);
bool processor_write_extended(pid_t tid, const struct extended_registers *extended);
bool processor_has_shadow_stack(pid_t tid);
/* Returns the system call that the stop interrupted or followed, with a RESTART_ result if the
 * kernel will restart it, and makes `registers` those after the call's instruction. `blocked_ip` is
 * the address at which /proc showed the thread blocked just before the stop, or 0. */
struct syscall_state processor_find_syscall(pid_t tid, struct processor_registers *registers,
                                            uintptr_t blocked_ip);

/* --- Saved registers --- */

uintptr_t processor_get_ip(const struct processor_registers *registers);
uintptr_t processor_get_sp(const struct processor_registers *registers);
/* Returns how many it stored. */
unsigned processor_get_dwarf_registers(const struct processor_registers *registers,
                                       uint64_t values[MAX_DWARF_REGISTERS]);
/* Removes the pointer authentication code from a return address. */
uintptr_t processor_strip_address(uintptr_t address);
/* Whether `code` is the trampoline to which a signal handler returns. */
bool processor_is_sigreturn(const unsigned char code[SIGRETURN_CODE_BYTES]);

void processor_set_syscall_result(struct processor_registers *registers, long result);
/* Makes the thread execute `call` with the system call instruction that it has just left. */
void processor_prepare_restart(struct processor_registers *registers,
                               const struct syscall_state *call);
/* Makes the thread execute `call` at the `stub_transfer` of the stub at `stub`. `call->result` is
 * the number of bytes transferred earlier. */
void processor_prepare_transfer(struct processor_registers *registers, uintptr_t stub,
                                uintptr_t frame, const struct syscall_state *call);
/* Makes the thread call `function` from the stub at `stub`. */
void processor_prepare_call(struct processor_registers *registers, uintptr_t stub, uintptr_t frame,
                            uintptr_t stack_top, uintptr_t function, const uintptr_t arguments[6]);

/* The number of bytes of a `struct stub_frame` that are in use. */
size_t processor_get_frame_bytes(const struct extended_registers *extended);
/* Fills the zeroed `frame->signal_frame`, for a copy of `frame` at `address` in the process. The
 * signal mask is that of `frame->context`. */
void processor_build_signal_frame(struct stub_frame *frame, uintptr_t address,
                                  const struct processor_registers *registers,
                                  const struct extended_registers *extended);
