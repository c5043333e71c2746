/* Measures the allocator's free resident memory. Each function adds the records of its arenas to
 * `encoder`, and sets the allocator and its flags in `summary`. On the reporter thread. */
#pragma once
#include "runtime/pages/page_reader.h"
#include "shared/encoding/resident_encoding.h"

/* The addresses in a traced allocator that is linked into the executable; any may be 0. */
extern struct builtin_allocator_controls {
    enum allocator_kind kind; /* ALLOCATOR_UNKNOWN if there is none */
    uintptr_t purge, get_property, default_extent_hooks;
} free_memory_builtin_allocator;

/* By a walk of glibc's chunks. */
void free_memory_measure_glibc(struct page_reader *reader, struct resident_summary *summary,
                               struct resident_encoder *encoder);
/* Of jemalloc, tcmalloc or mimalloc, by purging a forked copy of the process. */
void free_memory_measure_copy(struct page_reader *reader, struct resident_summary *summary,
                              struct resident_encoder *encoder);
