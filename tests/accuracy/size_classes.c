/* Four sites for each of four block sizes, interleaved. Each frees every other block at once.
 * accuracy.bats has the same table, and explains its counts. */
#include <stdlib.h>

void *volatile last_block;

#define SITE(name, bytes)                                   \
    __attribute__((noinline)) static void name(int count) { \
        for (int i = 0; i < count; i++) {                   \
            last_block = malloc(bytes);                     \
            if (i % 2)                                      \
                free(last_block);                           \
        }                                                   \
    }
#define SITES(name, bytes) \
    SITE(name##_1, bytes)  \
    SITE(name##_2, bytes)  \
    SITE(name##_3, bytes)  \
    SITE(name##_4, bytes)
#define CALL(name, count) (name##_1(count), name##_2(count), name##_3(count), name##_4(count))

SITES(below, 8)
SITES(near, 256)
SITES(above, 1024)
SITES(huge, 16384)

int main(void) {
    for (int round = 0; round < 10; round++) {
        CALL(below, 800);
        CALL(near, 40);
        CALL(above, 150);
        CALL(huge, 2);
    }
    return 0;
}
