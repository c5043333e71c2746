/* Everything that depends on the processor architecture. No other directory of the library contains
 * assembly, intrinsics or register names. A port adds a directory like x86_64/, whose definitions.h
 * provides the ARCH_* constants and macros, the structs, and the inline functions declared here. */
#pragma once
#include "runtime/arch/unwind.h"

#include <elf.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* The general and callee-saved registers of a thread, and its thread pointer. */
struct thread_registers;
/* The floating-point rounding mode, exception masks and exception flags. */
struct fp_control;

/* A thread that the caller traces, and that shares the caller's memory. */
struct tracee {
    int tid;
    int signal;            /* to be delivered when it resumes, or 0 */
    int task_directory_fd; /* its process's /proc/PID/task */
    long (*invoke)(long number, long, long, long, long, long, long); /* makes a system call */
};

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

/* --- System calls and threads. No seccomp check is made here; errors are negative errno values. */

static inline long arch_make_syscall(long number, long a, long b, long c, long d, long e, long f);
/* Calls clone, and `entry(body)` on the new thread. The kernel sets and later clears `*tid`. */
long arch_clone_thread(long flags, void *stack_top, void *tid, void *thread_block,
                       void (*entry)(void (*)(void)), void (*body)(void));
/* Initializes the zeroed memory that a new thread's thread pointer will point to. */
void arch_initialize_thread_block(void *thread_block);
/* The argument of rt_sigaction that installs `handler`. */
struct kernel_sigaction arch_make_sigaction(void (*handler)(int, siginfo_t *, void *));

/* ARCH_DEFINE_SYSCALL_ENTRY(handler) defines and exports syscall(). That calls `handler` with a
 * pointer to the number, the six arguments and the return address, which end at the caller's stack
 * pointer, and with the caller's frame pointer. `handler` returns a struct of a result and a
 * function; unless the function is NULL, it is tail-called with the same arguments. */

/* --- Processor --- */

/* A power of two from 4 KiB to ARCH_MAX_PAGE_BYTES. */
static inline size_t arch_get_page_bytes(void);
/* Clears the high bits that the processor ignores when it uses `pointer` as an address. */
static inline uintptr_t arch_strip_pointer_tag(uintptr_t pointer);
/* Lets this thread, and those that it creates, read memory whatever its tag. */
static inline void arch_disable_tag_checks(void);
static inline uint64_t arch_read_timestamp(void);
/* The counter's nominal frequency. Good for timeouts and thresholds, not for measurements. */
static inline uint64_t arch_get_timestamps_per_ms(void);
/* Keeps arch_read_timestamp from being reordered with the instructions across this call. */
static inline void arch_serialize_timestamp(void);
static inline void arch_pause_spin(void);
static inline unsigned arch_load_relaxed_byte(const _Atomic uint8_t *address);
/* Subtracts `amount` if it is less than `*counter`, which is expected, and returns whether it was.
 */
static inline bool arch_try_subtract(uint64_t *counter, uint64_t amount);
/* The fast path of malloc: arch_try_subtract on a thread-local `counter`, and on success a copy of
 * `*source` in `*function`. It may fail until arch_prepare_malloc has had the same two values. */
typedef void *malloc_function(size_t);
static inline bool arch_try_fast_malloc(uint64_t *counter, size_t size,
                                        malloc_function *const *source, malloc_function **function);
static inline void arch_prepare_malloc(const uint64_t *counter, malloc_function *function);
/* ARCH_PREFETCH_FOR_WRITE(address, constant_offset) is a macro. */
/* Selects default rounding and masks floating-point exceptions. Returns the previous state. */
static inline struct fp_control arch_reset_fp_control(void);
static inline void arch_restore_fp_control(struct fp_control state);
/* ARCH_SET_JUMP and ARCH_LONG_JUMP are setjmp and longjmp on an arch_jump_buffer, for any thread.
 */
/* Returns `function(work, argument)`, called with the stack pointer at `stack_top`. */
bool arch_call_on_stack(void (*work)(void *), void *argument, void *stack_top,
                        bool (*function)(void (*)(void *), void *));

/* --- ELF --- */

/* Whether `relocation` fills an aligned word with the plain address of a symbol. */
static inline bool arch_is_import_relocation(const Elf64_Rela *relocation);

/* --- Registers of a stopped thread --- */

/* Call it between PTRACE_SEIZE and PTRACE_INTERRUPT, with zeroed `registers`. */
void arch_inspect_seized_thread(const struct tracee *tracee, struct thread_registers *registers);
bool arch_read_registers(const struct tracee *tracee, struct thread_registers *registers);
bool arch_write_registers(const struct tracee *tracee, const struct thread_registers *registers);
static inline uintptr_t arch_get_instruction_pointer(const struct thread_registers *registers);
static inline uintptr_t arch_get_stack_pointer(const struct thread_registers *registers);
static inline uintptr_t arch_get_thread_pointer(const struct thread_registers *registers);
/* Negative if the thread is not in a system call. */
static inline long arch_get_syscall_number(const struct thread_registers *registers);
static inline long arch_get_syscall_result(const struct thread_registers *registers);
static inline void arch_set_syscall_result(struct thread_registers *registers, long result);
/* The first argument is unknown once the call has a result, so `index` is at least 1. */
uintptr_t arch_get_syscall_argument(const struct thread_registers *registers, size_t index);
/* After a call that failed with EINTR: makes the thread repeat it, unless a signal handler runs
 * first. It may resume and stop the thread, and then updates `tracee->signal`. */
void arch_restart_syscall(struct tracee *tracee, const struct thread_registers *registers);
/* After a call (descriptor, buffer, length, ...) that transferred only part of `length`: makes the
 * thread transfer the remainder and return the sum, if its stack has space for that. */
void arch_continue_transfer(const struct tracee *tracee, const struct thread_registers *registers,
                            bool is_in_libc, bool (*is_readable)(uintptr_t));
/* Keeps only the thread pointer, and moves the stack pointer to the lowest address at which the
 * callee whose return address is at `return_slot` can have saved its caller's registers. */
void arch_unwind_to_call(struct thread_registers *registers, uintptr_t return_slot);
/* Calls `callback` with `argument` and the caller's stack pointer, thread pointer and callee-saved
 * registers, captured before any compiled code can change them. */
void arch_capture_registers(bool argument, void (*callback)(bool, const struct thread_registers *));

#ifdef __x86_64__
#include "runtime/arch/x86_64/definitions.h"
#elifdef __aarch64__
#include "runtime/arch/aarch64/definitions.h"
#else
#error "heaptap supports only x86-64 and aarch64"
#endif
