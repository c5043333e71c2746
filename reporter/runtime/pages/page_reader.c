#include "runtime/pages/page_reader.h"

#include "runtime/base/procfs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define WINDOW_BYTES (PAGEMAP_WINDOW_PAGES * PAGE_BYTES)

enum {
    MIN_SCRATCH_FILE_BYTES = 1024 * 1024,
    WINDOW_COST_NS = 10 * PAGEMAP_WINDOW_PAGES,
    ROLLUP_PAGE_COST_NS = 25,
    COPY_COST_NS = 1500,
    COPIED_BYTES_PER_NS = 4,
};

uint64_t procfs_parse_size(const char *text, const char *label) {
    const char *line = strstr(text, label);
    return line ? strtoull(line + strlen(label), nullptr, 10) * 1024 : 0;
}

const struct page_totals *page_reader_get_totals(struct page_reader *reader) {
    char text[2048];
    if (!reader->has_totals && read_proc_file(reader->rollup_fd, text, sizeof text)) {
        uint64_t anonymous_bytes = procfs_parse_size(text, "\nAnonymous:");
        reader->totals = (struct page_totals){
            procfs_parse_size(text, "\nRss:"), procfs_parse_size(text, "\nPss:"),
            procfs_parse_size(text, "\nPss_Anon:") + PAGE_BYTES < anonymous_bytes};
        reader->cost_ns += reader->totals.resident / PAGE_BYTES * ROLLUP_PAGE_COST_NS;
    }
    reader->has_totals = true;
    return &reader->totals;
}

/* The result is valid until another window is read. */
static const uint64_t *find_entry(struct page_reader *reader, uintptr_t address) {
    uintptr_t page = address / PAGE_BYTES, first_page = page - page % PAGEMAP_WINDOW_PAGES;
    if (!reader->has_window || reader->window_page != first_page) {
        /* The read is short at the end of the address space. */
        long length = RAW_SYSCALL(pread64, reader->pagemap_fd, reader->entries,
                                  sizeof reader->entries, first_page * sizeof *reader->entries);
        reader->has_failed |= length < 0;
        size_t valid_bytes = length > 0 ? (size_t)length : 0;
        memset((char *)reader->entries + valid_bytes, 0, sizeof reader->entries - valid_bytes);
        reader->window_page = first_page;
        reader->has_window = true;
        reader->cost_ns += WINDOW_COST_NS;
    }
    return &reader->entries[page - first_page];
}

/* Memory that was read but never written maps the zero page, which is not part of RSS. pagemap
 * does not tell it from a page that a fork shared. */
static inline bool is_resident(struct page_reader *reader, uint64_t entry, unsigned kinds) {
    if (!(entry & PAGEMAP_PRESENT) ||
        !(kinds & (entry & PAGEMAP_FILE_OR_SHARED ? PAGE_FILE_OR_SHARED : PAGE_ANONYMOUS)))
        return false;
    if (entry & (PAGEMAP_EXCLUSIVE | PAGEMAP_FILE_OR_SHARED) || kinds & PAGE_INCLUDE_ZERO)
        return true;
    if (kinds & PAGE_EXCLUDE_ZERO)
        return false;
    const struct page_totals *totals = page_reader_get_totals(reader);
    return totals->shares_anonymous_pages || totals->resident == 0;
}

/* Counts from `start` to `end` or to the end of that window, whichever is lower. */
static uint64_t count_window(struct page_reader *reader, uintptr_t start, uintptr_t end,
                             unsigned kinds) {
    uintptr_t window_end = (start | (WINDOW_BYTES - 1)) + 1;
    end = end < window_end ? end : window_end;
    uint64_t bytes = 0;
    const uint64_t *entry = find_entry(reader, start);
    for (uintptr_t next; start < end; start = next) {
        next = (start | (PAGE_BYTES - 1)) + 1;
        if (is_resident(reader, *entry++, kinds))
            bytes += (next < end ? next : end) - start;
    }
    return bytes;
}

/* Programs reserve terabytes. Once the budget of empty pages is spent, the stride doubles with each
 * empty window; a window with a resident page resumes after the last empty one. The last window is
 * never skipped, because stacks grow from there. */
uint64_t page_reader_count(struct page_reader *reader, uintptr_t start, uintptr_t end,
                           unsigned kinds) {
    uint64_t total_bytes = 0;
    uintptr_t last_window = (end - 1) & -(uintptr_t)WINDOW_BYTES;
    for (uintptr_t stride = 0; start < end && !reader->has_failed;) {
        if (stride > last_window - start)
            stride = last_window - start;
        uint64_t bytes = count_window(reader, start + stride, end, kinds);
        if (bytes > 0 && stride > 0) {
            stride = 0;
            continue;
        }
        total_bytes += bytes;
        start = ((start + stride) | (WINDOW_BYTES - 1)) + 1;
        if (bytes == 0 && start < end)
            reader->empty_page_budget -= PAGEMAP_WINDOW_PAGES;
        stride = bytes > 0 || reader->empty_page_budget > 0 ? 0 : 2 * stride + WINDOW_BYTES;
    }
    return total_bytes;
}

int page_reader_get_scratch_file(struct page_reader *reader) {
    if (!reader->has_copy_fd) {
        /* A write beyond RLIMIT_FSIZE would raise SIGXFSZ. */
        struct rlimit limit = {};
        RAW_SYSCALL(prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
        reader->copy_fd = limit.rlim_cur < MIN_SCRATCH_FILE_BYTES
                              ? -1
                              : (int)RAW_SYSCALL(memfd_create, "heaptap-scratch", MFD_CLOEXEC);
        reader->has_copy_fd = true;
    }
    return reader->copy_fd;
}

/* The kernel reads the memory for a write, and fails if it is unmapped. Unlike process_vm_readv,
 * this needs no system call that sandboxes deny, and no lock on the address space. */
size_t page_reader_copy(struct page_reader *reader, uintptr_t address, void *buffer, size_t bytes) {
    uintptr_t end = address;
    while (end < address + bytes &&
           is_resident(reader, *find_entry(reader, end), PAGE_ANY | PAGE_INCLUDE_ZERO))
        end = (end | (PAGE_BYTES - 1)) + 1;
    bytes = end - address < bytes ? end - address : bytes;
    int descriptor = page_reader_get_scratch_file(reader);
    if (bytes == 0 || descriptor < 0)
        return 0;
    reader->cost_ns += COPY_COST_NS + bytes / COPIED_BYTES_PER_NS;
    long length = RAW_SYSCALL(pwrite64, descriptor, address, bytes, 0);
    if (length > 0)
        length = RAW_SYSCALL(pread64, descriptor, buffer, length, 0);
    return length > 0 ? (size_t)length : 0;
}

void page_reader_close(struct page_reader *reader) {
    if (reader->has_copy_fd && reader->copy_fd >= 0)
        RAW_SYSCALL(close, reader->copy_fd);
    reader->has_copy_fd = false;
}
