/* Walks the chunks of glibc's malloc while the program runs. It takes no lock and writes nothing.
 * Where another thread has just changed a header, or a page is swapped out, it resynchronizes at
 * the next run of valid headers. */
#pragma once
#include "runtime/pages/page_reader.h"

enum {
    /* A chunk's extent starts at its size field, this many bytes before the block. */
    GLIBC_CHUNK_OVERHEAD_BYTES = 8,
    GLIBC_CHUNK_ALIGNMENT = 16,
    /* malloc_trim keeps this much at the start of a free extent. */
    GLIBC_FREE_HEADER_BYTES = 40,
};

enum glibc_extent_kind {
    GLIBC_EXTENT_USED, /* one chunk, which may also be in a thread's cache */
    GLIBC_EXTENT_FREE, /* free chunks whose whole pages malloc_trim releases */
    /* malloc_trim does not release these, in arenas other than the main one: */
    GLIBC_EXTENT_BELOW_TOP, /* free chunks that it would merge into the top chunk */
    GLIBC_EXTENT_TOP,
    GLIBC_EXTENT_UNKNOWN,
};

struct glibc_extent_visitor {
    /* The extents of each heap are adjacent and in address order. An arena's top comes last. */
    void (*visit_extent)(struct glibc_extent_visitor *, enum glibc_extent_kind, uintptr_t start,
                         uintptr_t end);
    void (*end_arena)(struct glibc_extent_visitor *);
};

/* Visits the main arena first. Returns false if an arena was not recognized, or if `reader` could
 * not continue. */
bool glibc_walk_arenas(struct page_reader *reader, struct glibc_extent_visitor *visitor);
