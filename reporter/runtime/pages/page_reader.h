/* Reads which pages of this process are resident, and their contents, while its threads run.
 * Nothing is made resident, and memory that is unmapped meanwhile causes no fault. */
#pragma once
#include "runtime/base/raw_syscall.h"

#include <stddef.h>

enum { PAGEMAP_WINDOW_PAGES = 512 };

enum page_kind {
    PAGE_ANONYMOUS = 1,
    PAGE_FILE_OR_SHARED = 2,
    PAGE_ANY = PAGE_ANONYMOUS | PAGE_FILE_OR_SHARED,
    /* Skips the slow test for the kernel's zero page, which then counts as anonymous. */
    PAGE_INCLUDE_ZERO = 4,
    /* Skips it too, for a process that no fork has shared pages with. */
    PAGE_EXCLUDE_ZERO = 8,
};

/* The totals of smaps_rollup, in bytes. */
struct page_totals {
    uint64_t resident, proportional;
    bool shares_anonymous_pages;
};

/* For one measurement. Set the first four fields, and zero the others. */
struct page_reader {
    int pagemap_fd, rollup_fd;
    /* Work is estimated, not timed, so that results do not depend on the machine's load. */
    uint64_t cost_limit_ns;
    int64_t empty_page_budget; /* after that many, page_reader_count skips ahead */
    uint64_t cost_ns;
    bool has_failed; /* pagemap could not be read */

    /* Private. */
    bool has_totals, has_window, has_copy_fd;
    struct page_totals totals;
    int copy_fd;
    uintptr_t window_page;
    uint64_t entries[PAGEMAP_WINDOW_PAGES];
};

/* Whether the results so far are valid, and more work is allowed. */
static inline bool page_reader_can_continue(const struct page_reader *reader) {
    return !reader->has_failed && reader->cost_ns <= reader->cost_limit_ns;
}

/* Returns how many bytes from `start` to `end` are on resident pages of `kinds`. */
uint64_t page_reader_count(struct page_reader *reader, uintptr_t start, uintptr_t end,
                           unsigned kinds);
/* Reads smaps_rollup at the first call, which walks all page tables. All 0 on failure. */
const struct page_totals *page_reader_get_totals(struct page_reader *reader);
/* Returns an anonymous file that is open until page_reader_close, or a negative errno. */
int page_reader_get_scratch_file(struct page_reader *reader);
/* Copies up to `bytes` from `address`, and stops before the first page that is not resident.
 * Returns the number of bytes copied. */
size_t page_reader_copy(struct page_reader *reader, uintptr_t address, void *buffer, size_t bytes);
void page_reader_close(struct page_reader *reader);

/* Returns, in bytes, the value of the line "`label` N kB" of a /proc file's `text`; 0 if absent. */
uint64_t procfs_parse_size(const char *text, const char *label);
