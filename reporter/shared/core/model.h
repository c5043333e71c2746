/* The tables that events refer to: strings, modules, frames, stacks, processes, threads and
 * allocation contexts.
 *
 * A source (the ring buffers, the trace reader, an importer) adds an entry before it emits an event
 * that uses it. Several sources may fill one model; interning then merges equal stacks.
 *
 * Every id is an index into its table. Entry 0 is zeroed and means "none" (the string ""). Tables
 * only grow, and an entry refers only to smaller ids of its own table. Adding to a table moves it:
 * keep ids, not pointers. Not thread-safe. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/hash_index.h"

#include <stdint.h>

struct interned_string {
    const char *bytes; /* NUL-terminated, in any encoding; valid as long as the model */
    uint32_t length;
};

/* An executable or library. Files with equal build ids are one module, whatever their paths. */
struct module {
    uint32_t path;     /* string id */
    uint32_t build_id; /* string id: lower-case hex, or "" */
    /* With no build id, the size and modification time of the file tell builds apart;
     * otherwise both are 0. For a file that was already deleted, they are a hash and 0. */
    uint64_t file_bytes, modified_ns;
};

/* The `last_column` of a code frame's outermost location, if its symbols come from the module's
 * memory or from incomplete debug information. Such a frame is symbolized again on each read. */
enum { PROVISIONAL_COLUMN = 1 };

/* One source-level call. */
struct location {
    uint32_t function; /* string id: demangled; "" if unknown */
    uint32_t file;     /* string id */
    uint32_t line;
    uint16_t first_column, last_column;
    /* Where the function is defined, which tells apart functions with one name. The file is a
     * string id; either may be 0. Set by the symbolizer, and not stored in traces. */
    uint32_t definition_file, definition_line;
};

/* The language of a script frame: a named frame that was read from a runtime's own structures. */
enum language {
    LANGUAGE_NONE,  /* not a script frame */
    LANGUAGE_OTHER, /* named by a perf map, or newer than this reader */
    LANGUAGE_PYTHON,
    LANGUAGE_JAVA,
    LANGUAGE_JAVASCRIPT,
    LANGUAGE_COUNT
};

enum frame_kind {
    FRAME_CODE,      /* module and offset; module 0 is generated code, and offset its address */
    FRAME_NAMED,     /* always resolved; identified by its locations and offset, an enum language */
    FRAME_SPAN,      /* a span of the C API; offset is the string id of its name */
    FRAME_TRUNCATED, /* frames are or may be missing here; offset is the string id of its label */
};

/* One return address. It has several locations if calls were inlined. */
struct frame {
    uint64_t offset; /* ELF virtual address inside the call instruction (return address - 1) */
    uint32_t module;
    uint32_t first_location; /* into model.locations, outermost first */
    uint16_t location_count; /* 0 in a resolved frame if no symbol covers it */
    uint8_t kind;
    bool resolved; /* false with a location: a provisional name in the traced process */
};

/* A stack is the id of its innermost node; 0 is the empty stack. */
struct node {
    uint32_t parent, frame;
};

enum termination_reason {
    TERMINATION_NONE,      /* no end record: killed, still running, or a truncated file */
    TERMINATION_EXIT,      /* detail: the status */
    TERMINATION_SIGNAL,    /* detail: the number */
    TERMINATION_EXEC,      /* the process continued as another image */
    TERMINATION_SNAPSHOT,  /* detail: the number */
    TERMINATION_SANDBOX,   /* a seccomp filter or a namespace change stopped tracing */
    TERMINATION_NO_MEMORY, /* heaptap ran out of memory */
    TERMINATION_IMPORTED,  /* the regular end of an imported file */
    TERMINATION_DETACH,    /* `heaptap detach` stopped tracing */
    /* Recovered from the journal: the process died of a signal, or exited by a raw system call. In
     * a file this is TERMINATION_NONE with detail 1. */
    TERMINATION_UNKNOWN,
};

enum { PROCESS_UNTRACED_CAUSE_SHIFT = 8 }; /* bits 8 to 12 of `flags`: an enum untraced_cause */
/* Bits 13 to 15: the outcome of patching the allocator that is linked into the executable. */
enum { PROCESS_BUILTIN_STATUS_SHIFT = 13, PROCESS_BUILTIN_STATUS_MASK = 7 << 13 };
enum builtin_status {
    BUILTIN_NO_PROBLEM, /* it is traced, or no symbols of one were found */
    /* It is traced, but some calls bypass the patches. These two can be combined. */
    BUILTIN_HIDDEN_ALLOCATIONS = 1,
    BUILTIN_HIDDEN_FREES = 2,
    /* Why nothing was patched: */
    BUILTIN_FIRST_FAILURE = 4,
    BUILTIN_NO_DECODER = BUILTIN_FIRST_FAILURE,
    BUILTIN_NOT_WRITABLE,
    BUILTIN_HAS_THREADS,
    BUILTIN_UNSAFE_CODE,
};
enum process_flag {
    PROCESS_UNTRACED_ALLOCATOR = 1, /* its malloc bypasses heaptap, so its heap is not traced */
    /* Why script frames are missing: */
    PROCESS_UNKNOWN_PYTHON_VERSION = 1 << 1,
    PROCESS_UNKNOWN_PYTHON_BUILD = 1 << 2,
    PROCESS_UNKNOWN_JVM = 1 << 3,
    PROCESS_UNKNOWN_V8 = 1 << 4,
    PROCESS_SCRIPT_NAME_LIMIT = 1 << 5,
    PROCESS_PYTHON_FINALIZED = 1 << 6, /* CPython has freed its modules' variables */
    /* It obtained memory through an allocator that is built in, or was loaded by dlopen: */
    PROCESS_UNTRACED_JEMALLOC = 1 << 16,
    PROCESS_UNTRACED_MIMALLOC = 1 << 17,
    PROCESS_UNTRACED_TCMALLOC = 1 << 18,
    PROCESS_UNTRACED_GO_HEAP = 1 << 19,
    PROCESS_UNTRACED_PARTITION_ALLOC = 1 << 20,
    PROCESS_UNHOOKED_ENTRY_POINT = 1 << 21, /* it imports an allocator function that has no hook */
    PROCESS_DEEPBIND_MODULE = 1 << 22, /* a module is bound to the allocator, not to the hooks */
    PROCESS_NAMED_ALLOCATORS = PROCESS_UNTRACED_JEMALLOC | PROCESS_UNTRACED_MIMALLOC |
                               PROCESS_UNTRACED_TCMALLOC | PROCESS_UNTRACED_GO_HEAP |
                               PROCESS_UNTRACED_PARTITION_ALLOC,
    PROCESS_UNTRACED_ALLOCATORS = PROCESS_UNTRACED_ALLOCATOR | PROCESS_NAMED_ALLOCATORS,
};

/* Not a process, but the sum of those whose traces were removed to keep their tree's size limit. */
constexpr uint32_t PROCESS_REMOVED = 1U << 31;
constexpr uint32_t PROCESS_PARTIAL_TOTALS = 1U << 23; /* with that: its totals omit some of them */
/* Bit 30 of `flags`: HEAPTAP_ONLY was set, so programs that it started may have no trace. */
enum { PROCESS_SELECTED_BY_NAME = 1 << 30 };
/* Bits 24 to 29: its static data and its main stack's limit total under 2^N bytes; 0 if unknown. */
enum { PROCESS_STATIC_SIZE_SHIFT = 24, PROCESS_STATIC_SIZE_MASK = 63 << PROCESS_STATIC_SIZE_SHIFT };

/* The `pre_attach_bytes` of a process that could not read /proc. */
enum { PRE_ATTACH_BYTES_UNKNOWN = 1 };

/* One process image. Not interned: a source adds it once and may update it. */
struct process {
    uint64_t uid;        /* random; shared by an image's trace and its snapshots */
    uint64_t parent_uid; /* the nearest ancestor it was forked from that has a trace, or 0 */
    uint64_t start_ns;   /* Unix time of time 0 in its events */
    uint64_t rate_bytes; /* at the start; 1 is exact */
    /* Its anonymous memory when heaptap attached to it or an ancestor; 0 without an attach. */
    uint64_t pre_attach_bytes;
    uint32_t pid, parent_pid;
    uint32_t program;      /* string id: base name of the executable */
    uint32_t hostname;     /* string id */
    uint32_t architecture; /* string id: as `uname -m` prints it; 0 if unknown */
    uint32_t allocator;    /* string id: base name of the library that provides malloc */
    uint32_t filter;       /* string id: the filter applied before writing, if any */
    uint32_t flags;
    /* Set during a replay, from EVENT_END and EVENT_LOSS. */
    uint32_t termination_reason, termination_detail;
    uint64_t end_ns, lost_events;
    /* Set with a profile: the most RSS outside files, heaptap and the program's own mappings. */
    uint64_t max_heap_resident_bytes;
    /* Not stored in traces: */
    bool is_running;       /* it was writing its trace when the command opened that */
    uint32_t image_number; /* from 1, if several images have this pid and program; otherwise 0 */
    uint32_t peer_pid, peer_image_number; /* of its counterpart in a diff of two runs, or 0 */
};

/* Not interned. EVENT_THREAD_NAME announces a change of name. */
struct thread {
    uint32_t process, tid;
    uint32_t name;     /* string id */
    uint32_t peer_tid; /* of its counterpart in a diff of two runs, or 0; not stored in traces */
};

enum source {
    SOURCE_HEAP,
    SOURCE_CUSTOM,
    SOURCE_MMAP,
    SOURCE_MINOR,
    SOURCE_MAJOR,
    SOURCE_EXTERNAL,
    SOURCE_COUNT
};

enum context_flag {
    /* Live, but not allocated here, so left out of allocation totals: */
    CONTEXT_INHERITED = 1, /* inherited through fork; the parent's trace has the same id */
    CONTEXT_REMAINDER = 2, /* what a partial munmap left of a mapping */
};

/* The attributes that many blocks share. Blocks are filtered and aggregated by context. */
struct allocation_context {
    uint64_t rate_bytes; /* mean sample interval; 1 is exact; 0: each block has its own weight */
    uint32_t stack, thread;
    uint32_t task;       /* string id: name of the C API task */
    uint32_t class_name; /* string id: class of a Ruby object */
    uint32_t value;      /* 0, or 1 + the string id of a Ruby string's content */
    uint16_t source, flags;
};

struct model;

/* Symbolizes code frames, by calling model_set_frame_locations on each. */
struct resolver {
    void (*resolve)(struct resolver *, struct model *, const uint32_t *frames, size_t count);
    /* If set, filters accept a module's frame that stays unresolved: it may be any function. */
    bool keeps_unresolved;
};

struct model {
    ARRAY(struct interned_string) strings;
    ARRAY(struct module) modules;
    ARRAY(struct location) locations;
    ARRAY(struct frame) frames;
    ARRAY(struct node) nodes;
    ARRAY(struct process) processes;
    ARRAY(struct thread) threads;
    ARRAY(struct allocation_context) contexts;
    struct resolver *resolver; /* may be NULL; not owned */
    unsigned languages;        /* bit N: it has a script frame of the enum language N */

    /* Private. */
    struct hash_index string_index, module_index, frame_index, node_index, context_index;
    ARRAY(char *) string_pools;
    char *pool_next;
    size_t pool_free_bytes, string_bytes, submitted_frame_count, indexed_node_count,
        indexed_context_count;
};

struct model *model_new(void);
void model_free(struct model *model);
/* The approximate size of its tables, in bytes. */
size_t model_get_memory_size(const struct model *model);

uint32_t model_intern_bytes(struct model *model, const char *bytes, size_t length);
/* Whether model_intern_bytes would add nothing. */
bool model_has_bytes(struct model *model, const char *bytes, size_t length);
uint32_t model_intern_string(struct model *model, const char *string);
uint32_t model_intern_module(struct model *model, const struct module *module);
uint32_t model_intern_code_frame(struct model *model, uint32_t module, uint64_t offset);
uint32_t model_intern_named_frame(struct model *model, const struct location *locations,
                                  size_t count);
uint32_t model_intern_script_frame(struct model *model, enum language language,
                                   const struct location *locations, size_t count);
uint32_t model_intern_span_frame(struct model *model, uint32_t name);
/* A FRAME_TRUNCATED with this label; the next function uses "[stack cut]". */
uint32_t model_intern_marker_frame(struct model *model, const char *label);
uint32_t model_intern_truncated_frame(struct model *model);
uint32_t model_intern_node(struct model *model, uint32_t parent, uint32_t frame);
uint32_t model_intern_context(struct model *model, const struct allocation_context *context);
uint32_t model_add_process(struct model *model, const struct process *process);
uint32_t model_add_thread(struct model *model, const struct thread *thread);

/* For an entry that is known to be new: skips the lookup, and defers the indexing. */
uint32_t model_append_context(struct model *model, const struct allocation_context *context);

static inline uint32_t model_append_node(struct model *model, uint32_t parent, uint32_t frame) {
    array_push(&model->nodes, (struct node){parent, frame});
    return (uint32_t)model->nodes.count - 1;
}

/* Resolves `frame` to `locations`, outermost first, which must not point into the model. */
void model_set_frame_locations(struct model *model, uint32_t frame,
                               const struct location *locations, size_t count);
/* Submits each new code frame to the resolver, if there is one. That includes frames with embedded
 * symbols, because the resolver may have better ones. */
void model_resolve_frames(struct model *model);

/* Returns the string id of the name of the location at `position`: its function, else
 * "libfoo.so+0x1234", else "0x7f12345678". A frame with no locations has one name, at 0. */
uint32_t model_intern_frame_name(struct model *model, uint32_t frame, size_t position);

static inline const char *model_get_string(const struct model *model, uint32_t string) {
    return model->strings.items[string].bytes;
}

static inline enum language model_get_frame_language(const struct frame *frame) {
    return frame->kind == FRAME_NAMED ? (enum language)frame->offset : LANGUAGE_NONE;
}

static inline bool model_frame_is_provisional(const struct model *model,
                                              const struct frame *frame) {
    return frame->kind == FRAME_CODE && frame->location_count &&
           model->locations.items[frame->first_location].last_column == PROVISIONAL_COLUMN;
}

/* The keywords of --source, by enum source. */
extern const char *const source_names[SOURCE_COUNT];
