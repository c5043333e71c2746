/* For soak.py: preloaded after heaptap, it counts the allocations that heaptap passes on. The count
 * is in the file $SOAK_COUNTER, which all processes of a service map. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static _Atomic uint64_t *allocation_count;

static void *count_block(void *block) {
    if (!allocation_count) {
        const char *path = getenv("SOAK_COUNTER");
        if (!path)
            abort();
        int file = open(path, O_RDWR | O_CLOEXEC);
        allocation_count =
            mmap(NULL, sizeof *allocation_count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    *allocation_count += block != NULL;
    return block;
}

void *malloc(size_t size) {
    return count_block(__libc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return count_block(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size) {
    return count_block(__libc_realloc(block, size));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    return (*block = count_block(__libc_memalign(alignment, size))) ? 0 : -1;
}
