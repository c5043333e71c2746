/* 64 threads replace and free each other's blocks. Exactly SLOTS of them are left. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

enum { THREADS = 64, STEPS = 20000, SLOTS = 1000, BYTES = 48 };
static _Atomic(void *) slots[SLOTS];

__attribute__((noinline)) static void *trade(void *seed) {
    uint64_t random = (uintptr_t)seed;
    for (int i = 0; i < STEPS; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        free(atomic_exchange(&slots[(random >> 33) % SLOTS], malloc(BYTES)));
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, trade, (void *)i) != 0)
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
