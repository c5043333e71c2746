/* The interface between stack walks and a language runtime, such as CPython or HotSpot. A runtime
 * is one file in preload/languages/ and one row in the table of languages.c.
 *
 * Its functions run on application threads inside a hook, possibly in a signal handler or on a
 * small stack. They read the runtime's structures, and must not allocate, lock or fault. They get
 * call site ids from script_frames.h, and read memory that may be unmapped with safe_memory.h. */
#pragma once
#include "runtime/arch/arch.h"
#include "runtime/elf/elf_image.h"
#include "shared/core/settings.h"

#include <stdatomic.h>

struct script_stack;
struct unwinder;
struct walked_frame;

/* A native frame that has no call frame information. */
struct generated_frame {
    struct unwinder *unwinder;
    struct unwind_registers registers; /* `ip` is a return address */
    /* Results. */
    struct unwind_registers caller; /* `ip` stays 0 if the runtime only names the frame */
    uint32_t call_site;             /* stays CALL_SITE_NONE if the runtime has no name for it */
    bool truncates_stack; /* with no `caller`: the frame pointer must not be tried either */
    bool is_outermost;    /* with `truncates_stack`: no frame is missing */
    bool is_omitted;      /* the stack shows only what generated_frame_add_call_site has added */
    uintptr_t states[RUNTIME_COUNT]; /* by kind; kept between the frames of a walk; initially 0 */
    struct walked_frame *next_entry, *entry_limit; /* in unwinder->scratch; read-only */
};

/* For a native frame that stands for several, as with inlined calls. Adds a callee of those that
 * are added later, and of `call_site`. Returns false at the depth limit. */
bool generated_frame_add_call_site(struct generated_frame *frame, uint32_t call_site);

/* Any function but `attach` may be NULL. */
struct language_runtime {
    enum runtime_kind kind;
    /* An exported symbol that identifies the runtime's module; NULL selects the executable. */
    const char *symbol;
    /* Called for a module that exports `symbol`: at startup, or after dlopen when the module first
     * appears in a stack. It runs under the call site mutex, so it must not intern frames. After it
     * returns true, the other functions are called until the module is unloaded. For an unknown
     * version it calls language_runtimes_report and returns false; it may then be called again. */
    bool (*attach)(const struct elf_image *module);

    /* For an interpreter that has its own list of frames. Called after the native walk, if that has
     * a frame in the module or is truncated. Adds the calling thread's frames to `stack`. */
    void (*list_frames)(struct script_stack *stack);
    /* For a runtime whose frames are native frames. Called during the walk. Returns false if the
     * frame is not this runtime's, and otherwise sets either result or both. */
    bool (*step_frame)(struct generated_frame *frame);

    /* With list_frames: called before munmap, and before a free that takes the slow path. Unless
     * the module is the caller, dlclose may have unmapped it already. */
    void (*before_free)(bool is_called_by_module);
    void (*after_fork)(void); /* in the child */
};

struct attached_runtime {
    _Atomic(const struct language_runtime *) runtime; /* NULL unless it is attached */
    struct elf_image module;
};

/* Only language_runtime.c writes this. */
extern struct language_runtimes {
    _Atomic(const struct attached_runtime *) interpreter; /* the one with list_frames, or NULL */
    struct attached_runtime attached[RUNTIME_COUNT];      /* in the order of `table` */
    const struct language_runtime *const *table;
} language_runtimes;

/* Attaches those runtimes of the NULL-terminated `table` that are loaded and enabled. */
void language_runtimes_start(const struct language_runtime *const *table);
/* Both inside call_sites_run_locked. */
void language_runtimes_inspect_module(const struct elf_image *module);
void language_runtimes_remove_module(const struct link_map *map);

/* Offers `frame` to each attached runtime's step_frame. Returns whether one accepted it. The name
 * can change while `registers` do not, so a later walk must not reuse the result. */
bool language_runtimes_step_frame(struct generated_frame *frame);
void language_runtimes_after_fork(void);

static inline void language_runtimes_before_free(uintptr_t caller_ip) {
    const struct attached_runtime *interpreter =
        atomic_load_explicit(&language_runtimes.interpreter, memory_order_acquire);
    const struct language_runtime *runtime = interpreter ? interpreter->runtime : nullptr;
    if (__builtin_expect(runtime && runtime->before_free, 0))
        runtime->before_free(elf_image_contains(&interpreter->module, caller_ip));
}

/* Records why script frames are missing. `process_flag` is an enum process_flag, which has a row
 * with the report's message in tool/analysis/coverage_gaps.c. */
void language_runtimes_report(uint32_t process_flag);
