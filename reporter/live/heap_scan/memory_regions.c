#include "live/heap_scan/memory_regions.h"

#include "live/heap_scan/kernel_roots.h"
#include "runtime/base/process_state.h"
#include "runtime/base/procfs.h"
#include "runtime/buffers/journal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

enum { BATCH_PAGES = 1024 };

static int pagemap_fd;

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Reading device memory may have side effects, and the kernel's special mappings contain no
 * pointers. */
static bool is_scannable(const char *name, unsigned flags) {
    if ((flags & REGION_SHARED) && !(flags & REGION_WRITABLE))
        return false;
    if (starts_with(name, "/dev/"))
        return starts_with(name, "/dev/zero") || starts_with(name, "/dev/shm/") ||
               starts_with(name, "/dev/hugepages/");
    if (*name == '/')
        return !starts_with(name, "/sys/") && !starts_with(name, "/[aio]") &&
               !starts_with(name, "/dmabuf") && !starts_with(name, "/memfd:heaptap");
    return !*name || starts_with(name, "[heap") || starts_with(name, "[stack") ||
           starts_with(name, "[anon");
}

/* Parses "start-end perms offset device inode name". Returns false for any other line, and for a
 * mapping that must not be scanned. */
static bool parse_region(const char *line, struct memory_region *region) {
    region->start = strtoull(line, (char **)&line, 16);
    if (*line++ != '-')
        return false;
    region->end = strtoull(line, (char **)&line, 16);
    region->flags = (line[1] == 'r' ? REGION_READABLE : 0) |
                    (line[2] == 'w' ? REGION_WRITABLE : 0) | (line[4] == 's' ? REGION_SHARED : 0);
    for (int field = 0; field < 4; field++)
        line = strchrnul(line + (*line != '\0'), ' ');
    region->name = line + strspn(line, " ");
    region->flags |= *region->name == '/' ? REGION_FILE : 0;
    return is_scannable(region->name, region->flags) && !journal_contains(region->start);
}

/* In smaps, each mapping starts with its address line and ends with its VmFlags line. */
static void parse_smaps_line(struct process_snapshot *snapshot, const char *line) {
    struct memory_region *next = &snapshot->unforked[snapshot->unforked_count];
    /* Neither heaptap's fork detection page nor a droppable page ("dp") can hold the only pointer
     * to a block. */
    bool is_internal =
        next->start == (uintptr_t)tracer.generation && next->end == next->start + PAGE_BYTES;
    if (starts_with(line, "VmFlags:") && next->end && !is_internal && !strstr(line, " dp")) {
        next->flags = (strstr(line, " dc") ? REGION_NOT_FORKED : 0) |
                      (strstr(line, " wf") ? REGION_WIPED_ON_FORK : 0);
        if (next->flags && snapshot->unforked_count + 1 == REGION_LIMIT / 4)
            snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
        else
            snapshot->unforked_count += next->flags != 0;
    } else if ((*line < 'A' || *line > 'Z') && !parse_region(line, next)) {
        next->end = 0;
    }
}

void regions_find_unforked(struct process_snapshot *snapshot) {
    snapshot->unforked_count = 0;
    if (!snapshot_read_lines(snapshot, AT_FDCWD, "/proc/thread-self/smaps", parse_smaps_line))
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PROC);
}

static void parse_maps_line(struct process_snapshot *snapshot, const char *line) {
    struct memory_region region = {.name = ""};
    if (!parse_region(line, &region)) {
        if (snapshot->reason == INCOMPLETE_NONE)
            kernel_roots_add_ring(snapshot, region.name, region.start, region.end);
        return;
    }
    size_t length = strlen(region.name);
    char *name = length ? snapshot_allocate(snapshot, length + 1) : nullptr;
    region.name = name ? memcpy(name, region.name, length + 1) : "";
    if (snapshot->region_count == REGION_LIMIT)
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
    else
        snapshot->regions[snapshot->region_count++] = region;
}

static size_t count_batch_pages(uintptr_t page, uintptr_t end) {
    size_t page_count = round_up_to_page(end - page) / PAGE_BYTES;
    return page_count < BATCH_PAGES ? page_count : BATCH_PAGES;
}

/* Copies with process_vm_readv, since another process may truncate the file at any time. */
static bool save_pages(struct process_snapshot *snapshot, const struct memory_region *region) {
    unsigned char resident[BATCH_PAGES];
    long pid = RAW_SYSCALL(getpid);
    for (uintptr_t page = region->start; page < region->end;) {
        size_t count = count_batch_pages(page, region->end);
        if (RAW_SYSCALL(mincore, page, count * PAGE_BYTES, resident) < 0)
            return false;
        for (size_t i = 0; i < count; i++, page += PAGE_BYTES) {
            if (!(resident[i] & 1))
                continue;
            size_t offset = snapshot->saved_page_count * PAGE_BYTES;
            if (offset == SAVED_BYTES_LIMIT)
                return false;
            struct iovec destination = {snapshot->saved_pages + offset, PAGE_BYTES};
            struct iovec source = {(void *)page, PAGE_BYTES};
            if (RAW_SYSCALL(process_vm_readv, pid, &destination, 1, &source, 1, 0) !=
                (long)PAGE_BYTES)
                return false;
            snapshot->saved_addresses[snapshot->saved_page_count++] = page;
        }
    }
    return true;
}

void regions_collect(struct process_snapshot *snapshot) {
    /* /proc/self is empty once the main thread has exited. */
    if (!snapshot_read_lines(snapshot, AT_FDCWD, "/proc/thread-self/maps", parse_maps_line))
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PROC);
    /* If no thread will resume, shared memory can be scanned without a copy. */
    if (snapshot->thread_count == 1 && snapshot->threads[0].state == THREAD_EXITING)
        return;
    for (size_t i = 0; i < snapshot->region_count; i++) {
        struct memory_region *region = &snapshot->regions[i];
        size_t previous_count = snapshot->saved_page_count;
        if (!(region->flags & REGION_SHARED))
            continue;
        if (save_pages(snapshot, region)) {
            region->flags |= REGION_SAVED;
        } else {
            snapshot->saved_page_count = previous_count;
            snapshot_mark_incomplete(snapshot, INCOMPLETE_SHARED);
            return;
        }
    }
}

void regions_override_fork_advice(const struct process_snapshot *snapshot, bool is_overridden) {
    for (size_t i = 0; i < snapshot->unforked_count; i++) {
        const struct memory_region *region = &snapshot->unforked[i];
        size_t bytes = region->end - region->start;
        if (region->flags & REGION_NOT_FORKED)
            RAW_SYSCALL(madvise, region->start, bytes, is_overridden ? MADV_DOFORK : MADV_DONTFORK);
        if (region->flags & REGION_WIPED_ON_FORK)
            RAW_SYSCALL(madvise, region->start, bytes,
                        is_overridden ? MADV_KEEPONFORK : MADV_WIPEONFORK);
    }
}

bool regions_restore(struct process_snapshot *snapshot) {
    regions_find_unforked(snapshot);
    bool is_complete = snapshot->unforked_count == 0;
    for (size_t i = 0; i < snapshot->region_count; i++) {
        struct memory_region *region = &snapshot->regions[i];
        size_t bytes = region->end - region->start;
        long result;
        if (region->flags & REGION_SAVED)
            result = RAW_SYSCALL(mmap, region->start, bytes, PROT_READ | PROT_WRITE,
                                 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        else if (!(region->flags & (REGION_READABLE | REGION_FILE)))
            result = RAW_SYSCALL(mprotect, region->start, bytes, PROT_READ);
        else
            result = RAW_SYSCALL(msync, region->start, bytes, MS_ASYNC); /* fails if unmapped */
        is_complete &= result >= 0;
        if (result < 0)
            region->flags &= ~(unsigned)REGION_SAVED;
    }
    for (size_t i = 0; i < snapshot->saved_page_count; i++)
        if (regions_find(snapshot, snapshot->saved_addresses[i])->flags & REGION_SAVED)
            memcpy((void *)snapshot->saved_addresses[i], snapshot->saved_pages + i * PAGE_BYTES,
                   PAGE_BYTES);
    pagemap_fd = pagemap_open();
    return is_complete;
}

const struct memory_region *regions_find(const struct process_snapshot *snapshot,
                                         uintptr_t address) {
    for (size_t low = 0, high = snapshot->region_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (address < snapshot->regions[middle].start)
            high = middle;
        else if (address >= snapshot->regions[middle].end)
            low = middle + 1;
        else
            return &snapshot->regions[middle];
    }
    return nullptr;
}

/* A process that is not dumpable cannot open its pagemap; then every writable page counts as
 * written. */
static void find_written_pages(const struct memory_region *region, uintptr_t page, size_t count,
                               unsigned char *written) {
    uint64_t entries[BATCH_PAGES];
    if ((region->flags & (REGION_SHARED | REGION_SAVED)) == REGION_SHARED) {
        if (RAW_SYSCALL(mincore, page, count * PAGE_BYTES, written) < 0)
            memset(written, 1, count);
    } else if (pagemap_read(pagemap_fd, page, count, entries)) {
        for (size_t i = 0; i < count; i++)
            written[i] = (entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) &&
                         !(entries[i] & (PAGEMAP_FILE_OR_SHARED | PAGEMAP_GUARD));
    } else if (region->flags & (REGION_WRITABLE | REGION_FILE)) {
        memset(written, (region->flags & REGION_WRITABLE) != 0, count);
    } else if (RAW_SYSCALL(mincore, page, count * PAGE_BYTES, written) < 0) {
        memset(written, 0, count);
    }
}

void regions_visit_written(const struct process_snapshot *snapshot, uintptr_t start, uintptr_t end,
                           void (*visit)(void *context, uintptr_t start, uintptr_t end),
                           void *context) {
    unsigned char written[BATCH_PAGES];
    for (const struct memory_region *region;
         start < end && (region = regions_find(snapshot, start));) {
        uintptr_t page = start & -(uintptr_t)PAGE_BYTES;
        size_t count = count_batch_pages(page, end < region->end ? end : region->end);
        find_written_pages(region, page, count, written);
        for (size_t i = 0; i < count; i++, start = page) {
            page += PAGE_BYTES;
            if (written[i] & 1)
                visit(context, start, page < end ? page : end);
        }
    }
}
