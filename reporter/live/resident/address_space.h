/* The process's writable mappings, and the resident size of its stacks and static data. */
#pragma once
#include "runtime/pages/page_reader.h"
#include "shared/encoding/resident_encoding.h"

enum region_kind { REGION_KIND_ANONYMOUS, REGION_KIND_FILE, REGION_KIND_STACK, REGION_KIND_OTHER };

struct address_region {
    uintptr_t start, end;
    enum region_kind kind;
    bool is_private_data; /* writable, and neither shared nor a file */
};
typedef ARRAY(struct address_region) address_regions;

/* Replaces `regions` with the readable mappings in `maps_fd`, in address order, except for code.
 * Returns false if it could not read them all. */
bool address_space_list_regions(struct page_reader *reader, int maps_fd, address_regions *regions);
/* Sets `stack_bytes` and `static_bytes` of `summary`. */
void address_space_count_regions(struct page_reader *reader, const address_regions *regions,
                                 struct resident_summary *summary);
/* Whether a word matches in the program's resident private data, other than stacks and modules. It
 * stops at the reader's cost limit. */
bool address_space_search_heap(struct page_reader *reader, const address_regions *regions,
                               bool (*is_match)(uintptr_t value));
