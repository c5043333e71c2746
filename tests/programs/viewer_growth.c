/* flags: -O0 */
/* Two snapshots of one process. Between them, `sessions` grows by 3%, which is less than the
 * sampling error of its total, and all blocks of `warm_up` are freed. */
#include <heaptap.h>
#include <stdlib.h>

enum { INITIAL_COUNT = 20000, ADDED_COUNT = 600, BLOCK_BYTES = 1000, LARGE_BYTES = 1 << 20 };

static void *volatile last_block;

static void sessions(int count) {
    for (int i = 0; i < count; i++)
        last_block = malloc(BLOCK_BYTES);
}

static void sessions_index(void) {
    last_block = malloc(LARGE_BYTES);
}

static void *warm_up(void) {
    return malloc(8 * (size_t)LARGE_BYTES);
}

int main(void) {
    void *buffer = warm_up();
    sessions_index();
    sessions(INITIAL_COUNT);
    heaptap_snapshot();
    free(buffer);
    sessions_index();
    sessions(ADDED_COUNT);
    heaptap_snapshot();
    return 0;
}
