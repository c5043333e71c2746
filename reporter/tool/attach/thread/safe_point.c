#include "tool/attach/thread/safe_point.h"

#include "tool/attach/process/stacks.h"
#include "tool/attach/thread/waits.h"

#include <sys/ptrace.h>
#include <sys/rseq.h>

enum {
    MAX_FRAMES = 1024,
    /* Below main are __libc_start_main and one more function; below a thread's function, two too.
     */
    STARTUP_FRAME_COUNT = 2,
    MAX_SCANNED_BYTES = 256 * 1024,
};

const char *const hazard_descriptions[HAZARD_COUNT] = {
    [HAZARD_LIBC] = "inside libc",
    [HAZARD_CALLBACK] = "in a function that libc had called, perhaps under a lock",
    [HAZARD_LOADER] = "inside the dynamic loader, or another held its lock",
    [HAZARD_ALLOCATOR] = "inside the allocator",
    [HAZARD_SIGNAL] = "in a signal handler",
    [HAZARD_STACK] = "on a small stack or a coroutine's",
    [HAZARD_SYSCALL] = "in a system call that cannot be interrupted safely",
    [HAZARD_REGISTERS] = "using a restartable sequence, or registers that heaptap cannot save",
};

struct call_stack {
    const struct safe_point_checker *checker;
    enum code_kind frames[MAX_FRAMES]; /* innermost first */
    unsigned count;
    bool is_complete, has_signal_frame;
};

static pid_t list_no_threads(Dwfl *, void *, void **) {
    return 0;
}

static bool get_thread(Dwfl *, pid_t, void *checker, void **thread_argument) {
    *thread_argument = checker;
    return true;
}

static bool read_word(Dwfl *, Dwarf_Addr address, Dwarf_Word *word, void *argument) {
    const struct safe_point_checker *checker = argument;
    if (!target_read(checker->target, address, word, sizeof *word))
        return false;
    *word = processor_strip_address(*word);
    return true;
}

static bool set_initial_registers(Dwfl_Thread *thread, void *argument) {
    const struct safe_point_checker *checker = argument;
    uint64_t values[MAX_DWARF_REGISTERS];
    unsigned count = processor_get_dwarf_registers(&checker->tracee->registers, values);
    dwfl_thread_state_register_pc(thread, processor_get_ip(&checker->tracee->registers));
    return dwfl_thread_state_registers(thread, 0, count, values);
}

bool safe_point_start(struct safe_point_checker *checker, struct error *error) {
    static const Dwfl_Thread_Callbacks callbacks = {list_no_threads, get_thread, read_word,
                                                    set_initial_registers};
    return dwfl_attach_state(checker->modules->dwfl,
                             dwfl_module_getelf(checker->modules->libc, &(GElf_Addr){}),
                             checker->target->pid, &callbacks, checker) ||
           error_set(error, "cannot unwind its stacks: %s", dwfl_errmsg(-1));
}

static bool is_system_code(enum code_kind kind) {
    return kind == CODE_LIBC || kind == CODE_VDSO;
}

static bool is_sigreturn(const struct safe_point_checker *checker, uintptr_t address) {
    unsigned char code[SIGRETURN_CODE_BYTES];
    return is_system_code(module_list_classify(checker->modules, address)) &&
           target_read(checker->target, address, code, sizeof code) && processor_is_sigreturn(code);
}

static int add_frame(Dwfl_Frame *frame, void *argument) {
    struct call_stack *stack = argument;
    Dwarf_Addr address;
    if (stack->count == MAX_FRAMES || !dwfl_frame_pc(frame, &address, nullptr))
        return DWARF_CB_ABORT;
    stack->has_signal_frame = is_sigreturn(stack->checker, address);
    stack->frames[stack->count] =
        module_list_classify(stack->checker->modules, address - (stack->count > 0));
    stack->count++;
    return stack->has_signal_frame ? DWARF_CB_ABORT : DWARF_CB_OK;
}

/* Removes _start and libc's frames from the outer end. If they are missing, the walk has stopped in
 * code without unwind information. */
static void remove_startup_frames(struct call_stack *stack) {
    unsigned end = stack->count;
    if (end > 0 && stack->frames[end - 1] != CODE_LIBC)
        end--;
    stack->is_complete &= end > 0 && stack->frames[end - 1] == CODE_LIBC;
    if (!stack->is_complete)
        return;
    stack->count = end;
    while (stack->count > 0 && end - stack->count < STARTUP_FRAME_COUNT &&
           stack->frames[stack->count - 1] == CODE_LIBC)
        stack->count--;
}

/* For a stack that cannot be unwound. A stale word can only make the result more cautious. */
static bool contains_signal_frame(const struct safe_point_checker *checker, uintptr_t sp) {
    static uintptr_t words[MAX_SCANNED_BYTES / sizeof(uintptr_t)];
    size_t length = target_find_mapping(checker->target, sp)->end - sp;
    length = length < sizeof words ? length : sizeof words;
    if (!target_read(checker->target, sp, words, length))
        return true;
    for (size_t i = 0; i < length / sizeof *words; i++) {
        uintptr_t address = processor_strip_address(words[i]);
        const struct target_mapping *mapping = target_find_mapping(checker->target, address);
        if (mapping && mapping->permissions[2] == 'x' && is_sigreturn(checker, address))
            return true;
    }
    return false;
}

static enum hazard find_frame_hazard(const struct call_stack *stack,
                                     const struct syscall_state *call) {
    unsigned libc_depth = 0;
    while (libc_depth < stack->count && is_system_code(stack->frames[libc_depth]))
        libc_depth++;
    if (libc_depth == stack->count ||
        (libc_depth > 0 && !wait_is_outside_libc_locks(call, libc_depth)))
        return HAZARD_LIBC;
    for (unsigned i = libc_depth; i < stack->count; i++) {
        enum code_kind kind = stack->frames[i];
        if (is_system_code(kind))
            return HAZARD_CALLBACK;
        if (kind == CODE_LOADER)
            return HAZARD_LOADER;
        if (kind == CODE_ALLOCATOR ||
            (kind == CODE_STRIPPED_ALLOCATOR && !wait_is_outside_allocator(call)))
            return HAZARD_ALLOCATOR;
    }
    return HAZARD_NONE;
}

/* The kernel aborts such a sequence only if the thread is still in it when it next runs. */
static bool is_in_restartable_sequence(const struct traced_thread *tracee) {
    struct __ptrace_rseq_configuration configuration = {};
    struct rseq_cs sequence;
    uint64_t sequence_address;
    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tracee->tid, sizeof configuration, &configuration);
    return configuration.rseq_abi_pointer &&
           target_read(tracee->target,
                       configuration.rseq_abi_pointer + offsetof(struct rseq, rseq_cs),
                       &sequence_address, sizeof sequence_address) &&
           target_read(tracee->target, sequence_address, &sequence, sizeof sequence) &&
           processor_get_ip(&tracee->registers) - sequence.start_ip < sequence.post_commit_offset;
}

enum hazard safe_point_find_hazard(struct safe_point_checker *checker,
                                   const struct traced_thread *tracee) {
    uintptr_t sp = processor_get_sp(&tracee->registers);
    if (tracee->pending_signal)
        return HAZARD_SIGNAL;
    if (!stack_is_native(checker->target, sp, tracee->registers.thread_pointer))
        return HAZARD_STACK;
    /* The most common case needs no unwinding. */
    enum code_kind kind =
        module_list_classify(checker->modules, processor_get_ip(&tracee->registers));
    if (is_system_code(kind) && tracee->call.number < 0)
        return HAZARD_LIBC;
    if (target_glibc_is_loader_locked(checker->glibc, checker->target))
        return HAZARD_LOADER;

    struct call_stack stack = {checker};
    checker->tracee = tracee;
    stack.is_complete =
        dwfl_getthread_frames(checker->modules->dwfl, tracee->tid, add_frame, &stack) == 0;
    remove_startup_frames(&stack);
    if (stack.has_signal_frame || (!stack.is_complete && contains_signal_frame(checker, sp)))
        return HAZARD_SIGNAL;
    enum hazard hazard = find_frame_hazard(&stack, &tracee->call);
    if (hazard)
        return hazard;
    struct extended_registers extended;
    return is_in_restartable_sequence(tracee) || !processor_read_extended(tracee->tid, &extended)
               ? HAZARD_REGISTERS
               : HAZARD_NONE;
}
