/* What the executable's symbols say about the allocators that are linked into it. */
#pragma once
#include "preload/builtin/executable_file.h"
#include "runtime/arch/code_patch.h"
#include "shared/pipeline/resident_profile.h"

/* The operations of allocator_entry_points.h, and two that have no hook. */
enum entry_operation : uint8_t {
    OPERATION_ALLOCATE,
    OPERATION_ALLOCATE_INDIRECT,
    OPERATION_DUPLICATE,
    OPERATION_RESOLVE_PATH, /* the last of those that only allocate */
    OPERATION_REALLOCATE,
    OPERATION_RESIZE,
    OPERATION_RESIZE_IN_PLACE,
    OPERATION_FREE,
    OPERATION_QUERY_SIZE,
    OPERATION_DESTROY,
    OPERATION_CALL_ONLY,
    OPERATION_WATCH,    /* a slow path, which is patched to notice calls from inlined code */
    OPERATION_INTERNAL, /* what it allocates is the allocator's own, and is not recorded */
};

struct hook_row {
    const char *name;
    uintptr_t *real, hook;
    enum entry_operation operation;
    bool needs_only_leading_arguments; /* the first, and the size of a realloc */
};
/* allocator_hooks_for_each, which is in a higher directory. */
typedef void hook_enumerator(void (*visit)(const char *name, uintptr_t *real, uintptr_t hook));

struct code_function {
    uintptr_t start, end;
    const char *name; /* in the file's mapping */
};

struct builtin_entry {
    struct code_function code;
    const struct hook_row *row;
    /* Otherwise it has a standard name, and may be the program's wrapper of any allocator. */
    bool is_allocator_code;
    /* Link-time optimization made it static, so LLVM may have removed parameters. */
    bool is_internalized;
    struct code_patch patch; /* its length is 0 unless it is to be applied */
    uintptr_t real;          /* what its hook calls */
};

#define BOUNDED_ARRAY(type, capacity) \
    struct {                          \
        size_t count;                 \
        type items[capacity];         \
    }
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator. */
#define FOR_EACH_ITEM(item, array)                                                             \
    for (typeof(&(array).items[0]) item = (array).items; item < (array).items + (array).count; \
         item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Where the allocators' symbols are. */
struct survey_source {
    struct elf_image program;
    struct executable_file file;
    struct symbol_table table;
    unsigned kinds;         /* bit N stands for enum allocator_kind N */
    bool has_local_symbols; /* otherwise `table` has only the exports */
};

struct survey {
    struct survey_source source;
    bool has_overflowed; /* one of the arrays is incomplete */
    bool has_clones;     /* the compiler made specialized copies of entry points */
    uintptr_t mallctl, purge, get_property, default_extent_hooks;

    BOUNDED_ARRAY(struct builtin_entry, 1024) entries;
    /* What only an entry point should call: an inlined copy of one still calls these. */
    BOUNDED_ARRAY(struct code_function, 1024) slow_paths;
    BOUNDED_ARRAY(struct code_function, 1024) cold_parts; /* of entries and slow paths */
    BOUNDED_ARRAY(struct code_function, 32 * 1024) allocator_functions;

    BOUNDED_ARRAY(struct hook_row, 1024) rows;
    uint16_t row_numbers[4096]; /* a hash table by name; 0 is empty */
};

/* Returns whether the executable has an allocator with symbols; the caller must then unmap
 * `source->file`. For most programs it makes no system call. */
bool survey_detect_allocators(struct survey_source *source);
/* Fills the rest of `survey`, which is zeroed except for `source`. */
void survey_collect_functions(struct survey *survey, hook_enumerator *for_each_hook);

static inline bool survey_has_kind(const struct survey *survey, enum allocator_kind kind) {
    return survey->source.kinds >> kind & 1;
}
