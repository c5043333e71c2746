/* Workloads whose cost is per process or per thread. Each child or thread handles one request.
 *
 * usage: processes spawn COUNT PROGRAM   runs PROGRAM, COUNT times in turn
 *        processes fork COUNT HEAP_MIB   fills a heap, and then forks COUNT children in turn
 *        processes serial COUNT          creates and joins COUNT threads in turn
 *        processes concurrent COUNT      creates COUNT threads, which all exist at once */
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include <unistd.h>

enum { REQUEST_BLOCKS = 200, HEAP_BLOCK_BYTES = 256, THREAD_STACK_BYTES = 128 * 1024 };

static pthread_barrier_t barrier;

/* Allocates 200 KiB, so it is nearly always sampled at the default rate. */
static void *handle_request(void *waits) {
    void *blocks[REQUEST_BLOCKS];
    for (size_t i = 0; i < REQUEST_BLOCKS; i++)
        blocks[i] = memset(malloc(32 + 10 * i), 1, 32);
    for (size_t i = 0; i < REQUEST_BLOCKS; i++)
        free(blocks[i]);
    if (waits)
        pthread_barrier_wait(&barrier);
    return NULL;
}

static void wait_for_child(pid_t child) {
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
        exit(1);
}

static void run_programs(long count, char **command) {
    for (pid_t child = 0; count > 0; count--)
        wait_for_child(posix_spawn(&child, *command, NULL, NULL, command, environ) ? -1 : child);
}

static void run_forks(long count, long heap_mib) {
    static void *heap;
    for (long i = 0; i < (heap_mib << 20) / HEAP_BLOCK_BYTES; i++) {
        void **block = malloc(HEAP_BLOCK_BYTES);
        *block = heap;
        heap = block;
    }
    for (; count > 0; count--) {
        pid_t child = fork();
        if (child == 0) {
            handle_request(NULL);
            exit(0);
        }
        wait_for_child(child);
    }
}

static void run_threads(long count, int is_concurrent) {
    pthread_t *threads = calloc((size_t)count, sizeof *threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_barrier_init(&barrier, NULL, (unsigned)count);
    for (long i = 0; i < count; i++) {
        if (pthread_create(&threads[i], &attributes, handle_request,
                           is_concurrent ? threads : NULL))
            exit(1);
        if (!is_concurrent)
            pthread_join(threads[i], NULL);
    }
    for (long i = 0; is_concurrent && i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

int main(int argc, char **argv) {
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (argc == 4 && strcmp(argv[1], "spawn") == 0)
        run_programs(count, argv + 3);
    else if (argc == 4 && strcmp(argv[1], "fork") == 0)
        run_forks(count, strtol(argv[3], NULL, 10));
    else if (argc == 3 && (strcmp(argv[1], "serial") == 0 || strcmp(argv[1], "concurrent") == 0))
        run_threads(count, strcmp(argv[1], "concurrent") == 0);
    else
        return 2;
    return 0;
}
