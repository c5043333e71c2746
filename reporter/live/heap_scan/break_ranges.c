#include "live/heap_scan/break_ranges.h"

#include "live/heap_scan/block_tracking.h"

enum { BREAK_RANGE_LIMIT = 4096 };

/* In address order. There is no lock, since sbrk is not thread-safe either; even in a race, no
 * index exceeds the limit. */
static struct {
    _Atomic size_t count;
    struct {
        uintptr_t start, end;
    } items[BREAK_RANGE_LIMIT];
} ranges;

void heap_scan_record_break(uintptr_t old_break, uintptr_t new_break) {
    if (new_break == old_break)
        return;
    size_t count = ranges.count;
    uintptr_t unchanged_end = old_break < new_break ? old_break : new_break;
    while (count > 0 && ranges.items[count - 1].start >= unchanged_end)
        count--;
    /* In a full table the last range absorbs the allocator's memory, which can only hide a leak. */
    if (count == BREAK_RANGE_LIMIT && new_break > old_break)
        ranges.items[count - 1].end = old_break;
    if (count > 0 && ranges.items[count - 1].end >= unchanged_end) {
        ranges.items[count - 1].end = new_break;
    } else if (new_break > old_break) {
        ranges.items[count].start = old_break;
        ranges.items[count++].end = new_break;
    }
    ranges.count = count;
}

void break_ranges_visit(void (*visit)(uintptr_t start, uintptr_t end)) {
    for (size_t i = 0; i < ranges.count; i++)
        visit(ranges.items[i].start, ranges.items[i].end);
}
