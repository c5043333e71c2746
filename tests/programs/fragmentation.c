/* Usage: fragmentation PATTERN [exit | wait | grow]. Leaves free memory in the allocator, takes a
 * snapshot, and prints how many bytes the allocator's purge then returns. With `exit` it only
 * exits; with `wait` it creates the file `ready` and waits. `grow` is like `wait`, but also creates
 * it at first, and then waits for the file `grow`. KILL_ON names a system call for a seccomp filter
 * to kill. */
#include <dlfcn.h>
#include <fcntl.h>
#include <heaptap.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MIB = 1 << 20, MAX_BLOCKS = 1 << 19, WORKER_COUNT = 6, MAX_SESSIONS = 1 << 14 };

static void *blocks[MAX_BLOCKS];
static void *volatile sessions[MAX_SESSIONS];
static size_t session_count;
static sem_t worker_done;
static atomic_bool should_stop;

[[gnu::noipa]] static void *create_scratch(size_t size) {
    return memset(malloc(size), 1, size);
}

[[gnu::noipa]] static void create_session(void) {
    sessions[session_count++] = memset(malloc(48), 1, 48);
}

static void free_blocks(size_t count) {
    for (size_t i = 0; i < count; i++)
        free(blocks[i]);
}

/* Allocates `count` blocks of `size`, and a session after each `stride` of them. */
static void interleave_blocks(size_t count, size_t size, size_t stride) {
    for (size_t i = 0; i < count; i++) {
        blocks[i] = create_scratch(size);
        if (i % stride == stride - 1)
            create_session();
    }
}

/* The thread stays alive, so that the next one gets another arena. */
static void *run_worker(void *function) {
    ((void (*)(void))function)();
    sem_post(&worker_done);
    pause();
    return NULL;
}

static void run_on_new_thread(void (*function)(void)) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_worker, (void *)function);
    sem_wait(&worker_done);
}

static void handle_request(void) {
    interleave_blocks(8192, 1024, 32);
    free_blocks(8192);
}

static void fragment_arenas(void) {
    for (int i = 0; i < WORKER_COUNT; i++)
        run_on_new_thread(handle_request);
}

static void fragment_spike(void) {
    interleave_blocks(40000, 1000, 40000);
    usleep(300000);
    free_blocks(40000);
}

static void fragment_random(void) {
    for (size_t i = 0; i < 6000; i++)
        blocks[i] = create_scratch(16 + (size_t)random() % 16000);
    for (size_t i = 0; i < 6000; i++)
        if (random() % 8)
            free(blocks[i]);
}

static void fragment_small(void) {
    interleave_blocks(MAX_BLOCKS, 64, 512);
    free_blocks(MAX_BLOCKS);
}

static void fragment_shuffled(void) {
    interleave_blocks(MAX_BLOCKS / 2, 100, 512);
    for (size_t count = MAX_BLOCKS / 2; count > 0; count--) {
        size_t index = (size_t)random() % count;
        free(blocks[index]);
        blocks[index] = blocks[count - 1];
    }
}

/* Only a quarter of the free memory was ever resident. It spans several of an arena's heaps. */
static void allocate_sparse_blocks(void) {
    for (size_t i = 0; i < 1600; i++)
        blocks[i] = memset(malloc(100000), 1, 25000);
    for (size_t i = 0; i < 1600; i++)
        if (i % 4 != 3)
            free(blocks[i]);
}

static void fragment_sparse(void) {
    run_on_new_thread(allocate_sparse_blocks);
}

/* Freeing a mapped block raises glibc's trim threshold to twice its size. */
static void fill_arena_top(void) {
    free(create_scratch(24 * MIB));
    interleave_blocks(3000, 10000, MAX_BLOCKS);
    free_blocks(3000);
}

static void fragment_top(void) {
    run_on_new_thread(fill_arena_top);
}

/* Every page keeps a few blocks. */
static void fragment_pinned(void) {
    interleave_blocks(16000, 2000, 1);
    free_blocks(16000);
}

static void fragment_none(void) {
    interleave_blocks(30000, 1000, 100);
}

static void *churn_blocks(void *) {
    void *slots[256] = {};
    for (unsigned seed = 1; !should_stop;) {
        void **slot = &slots[rand_r(&seed) % 256];
        free(*slot);
        *slot = create_scratch(16 + (size_t)rand_r(&seed) % 3000);
    }
    return NULL;
}

/* Two threads change the headers of their arenas during the snapshot. */
static void fragment_busy(void) {
    fragment_arenas();
    for (int i = 0; i < 2; i++)
        pthread_create(&(pthread_t){0}, NULL, churn_blocks, NULL);
    usleep(20000);
}

static long read_anonymous_bytes(void) {
    char text[2048] = "";
    int descriptor = open("/proc/self/smaps_rollup", O_RDONLY);
    if (read(descriptor, text, sizeof text - 1) <= 0)
        abort();
    close(descriptor);
    return strtol(strstr(text, "\nAnonymous:") + strlen("\nAnonymous:"), NULL, 10) * 1024;
}

static void purge_allocator(void) {
    int (*control)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
    void (*release)(void) = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    void (*collect)(bool) = dlsym(RTLD_DEFAULT, "mi_collect");
    if (control)
        control("arena.4096.purge", NULL, NULL, NULL, 0);
    else if (release)
        release();
    else if (collect)
        collect(true);
    else
        malloc_trim(0);
}

static void install_filter(const char *name) {
    static const struct {
        const char *name;
        unsigned number;
    } calls[] = {{"clone", SYS_clone},
                 {"wait4", SYS_wait4},
                 {"memfd_create", SYS_memfd_create},
                 {"madvise", SYS_madvise},
                 {"prctl", SYS_prctl}};
    size_t index = 0;
    while (strcmp(calls[index].name, name) != 0)
        index++;
    struct sock_filter instructions[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ, calls[index].number, 0, 1),
                                         BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
                                         BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                &(struct sock_fprog){4, instructions}))
        exit(77);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } patterns[] = {{"arenas", fragment_arenas},     {"spike", fragment_spike},
                    {"random", fragment_random},     {"small", fragment_small},
                    {"shuffled", fragment_shuffled}, {"sparse", fragment_sparse},
                    {"top", fragment_top},           {"pinned", fragment_pinned},
                    {"none", fragment_none},         {"busy", fragment_busy}};
    sem_init(&worker_done, 0, 0);
    if (argc > 2 && strcmp(argv[2], "grow") == 0 && creat("ready", 0600) >= 0)
        while (access("grow", F_OK) != 0)
            usleep(20000);
    if (getenv("SNAPSHOT_FIRST"))
        heaptap_snapshot();
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (strcmp(argv[1], patterns[i].name) == 0)
            patterns[i].run();
    if (getenv("KILL_ON"))
        install_filter(getenv("KILL_ON"));
    if (argc > 2 && strcmp(argv[2], "exit") != 0 && creat("ready", 0600) >= 0)
        pause();
    if (argc > 2)
        return usleep(150000);
    heaptap_snapshot();
    should_stop = true;
    long initial_bytes = read_anonymous_bytes();
    purge_allocator();
    printf("%ld\n", initial_bytes - read_anonymous_bytes());
}
