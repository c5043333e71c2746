#include "preload/attach/bypass_detection.h"

#include "live/resident/address_space.h"
#include "live/resident/memory_usage.h"
#include "preload/hooks/allocator_detection.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/buffers/journal.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/model.h"

#include <fcntl.h>

enum { SEARCH_COST_LIMIT_NS = 500 * MILLISECOND_NS };

struct heap_search {
    struct page_reader reader;
    int maps_fd;
    address_regions regions;
};

/* A program that saves the other functions saves this one too. Each further address would add false
 * matches: PostgreSQL copies uninitialized stack memory with realloc's address to its heap. */
static bool is_real_free(uintptr_t value) {
    return value == (uintptr_t)real_functions.free;
}

/* A copy in the heap cannot be replaced, because its block may be freed and unmapped meanwhile. */
static void search_heap(void *argument) {
    struct heap_search *search = argument;
    if (address_space_list_regions(&search->reader, search->maps_fd, &search->regions) &&
        address_space_search_heap(&search->reader, &search->regions, is_real_free))
        detected_process_flags |= PROCESS_DEEPBIND_MODULE;
}

void bypass_detection_run(void *) {
    allocator_detection_inspect_program();
    struct heap_search search = {
        memory_usage_open_reader(SEARCH_COST_LIMIT_NS),
        (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)};
    run_with_oom_handler(search_heap, &search);
    array_free(&search.regions);
    page_reader_close(&search.reader);
    RAW_SYSCALL(close, search.maps_fd);
    journal_store_process_flags();
}
