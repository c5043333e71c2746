/* Records reference stacks. Preloaded after heaptap, it is the real allocator for heaptap's hooks,
 * and counts each allocation under the stack that libgcc's unwinder reports. It writes
 * ./reference.PID through a shared mapping, so the file is complete however the process ends. */
#include "reference_unwinder.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

struct stack_walk {
    uint64_t stack;
    bool is_complete;    /* it reached the outermost frame */
    bool in_application; /* past the hooks */
    bool by_heaptap;     /* heaptap called into libc or the loader, which allocated */
};

static bool has_name(const struct link_map *map, const char *name) {
    const char *slash = strrchr(map->l_name, '/');
    return slash && strcmp(slash + 1, name) == 0;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    struct stack_walk *walk = argument;
    int interrupted;
    uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
    walk->is_complete = address == 0;
    if (walk->is_complete)
        return _URC_END_OF_STACK;
    address -= !interrupted;
    struct dl_find_object object;
    if (_dl_find_object((void *)address, &object) == 0) {
        const struct link_map *map = object.dlfo_link_map;
        bool in_heaptap = has_name(map, "libheaptap.so");
        walk->by_heaptap |= in_heaptap && walk->in_application;
        if (in_heaptap || has_name(map, "reference_unwinder.so"))
            return _URC_NO_REASON;
        /* The loader's entry point has no table, but is outermost. */
        walk->is_complete = map->l_addr == _r_debug.r_ldbase;
        address -= map->l_addr;
    }
    walk->in_application = true;
    walk->stack = extend_stack_hash(walk->stack, address);
    return _URC_NO_REASON;
}

static struct reference_stacks *create_reference_file(void) {
    char path[32];
    snprintf(path, sizeof path, "reference.%d", getpid());
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(struct reference_stacks)) != 0)
        abort();
    void *mapping =
        mmap(NULL, sizeof(struct reference_stacks), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    madvise(mapping, sizeof(struct reference_stacks), MADV_RANDOM);
    close(fd);
    return mapping;
}

static void *record_allocation(void *block) {
    static struct reference_stacks *reference; /* the first allocation comes before any thread */
    if (!block)
        return NULL;
    if (!reference)
        reference = create_reference_file();
    struct stack_walk walk = {.stack = 1};
    _Unwind_Backtrace(add_frame, &walk);
    if (!walk.is_complete)
        walk.stack = extend_stack_hash(walk.stack, TRUNCATED_FRAME_OFFSET);
    ++*find_stack_count(reference, walk.stack);
    reference->allocation_count += !walk.by_heaptap;
    return block;
}

void *malloc(size_t bytes) {
    return record_allocation(__libc_malloc(bytes));
}

void *calloc(size_t count, size_t bytes) {
    return record_allocation(__libc_calloc(count, bytes));
}

void *realloc(void *block, size_t bytes) {
    return record_allocation(__libc_realloc(block, bytes));
}

void *aligned_alloc(size_t alignment, size_t bytes) {
    return record_allocation(__libc_memalign(alignment, bytes));
}

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = record_allocation(__libc_memalign(alignment, bytes));
    return *block ? 0 : ENOMEM;
}
