/* flags: -Wno-unused-result */
/* Heaps whose leaks and holders are known. `graph_shapes SHAPE [wait]`: with "wait" it prints
 * "ready" and exits at the end of its input. */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PAGE_BYTES ((size_t)getpagesize())

#define NOINLINE __attribute__((noinline, noclone))

struct node {
    struct node *next, *previous;
    char *text;
};

struct node *audit_log, *queue_head, *queue_tail;
void *interior, *table, *global_block;
__thread void *thread_local_block;
static sem_t thread_ready;

NOINLINE static void *allocate_zeroed(size_t bytes) {
    void *block = calloc(1, bytes);
    if (!block)
        abort();
    return block;
}

NOINLINE static void log_event(void) {
    struct node *event = malloc(4096);
    event->next = audit_log;
    audit_log = event;
}

NOINLINE static struct node *make_list(int length, struct node **tail) {
    struct node *head = NULL;
    for (int i = 0; i < length; i++) {
        struct node *node = malloc(sizeof *node);
        *node = (struct node){head, NULL, allocate_zeroed(100)};
        if (!head)
            *tail = node;
        else
            head->previous = node;
        head = node;
    }
    return head;
}

NOINLINE static void lose_cycle(int length) {
    struct node *first = malloc(40), *last = first;
    for (int i = 1; i < length; i++)
        last = last->next = malloc(40);
    last->next = first;
}

NOINLINE static void lose_blocks(int count, size_t bytes) {
    for (int i = 0; i < count; i++)
        memset(malloc(bytes), 1, bytes);
}

/* Lost: 50 * 124 + 7 * 40 + 30 * 1000 + 300,000 + 8 + 0 = 336,488 bytes in 140 blocks. */
static void create_lists(void) {
    for (int i = 0; i < 2000; i++)
        log_event();
    queue_head = make_list(100, &queue_tail);
    struct node *tail;
    make_list(50, &tail)->text[0] = 1;
    lose_cycle(7);
    lose_blocks(30, 1000);
    lose_blocks(1, 300000);
    lose_blocks(1, 8);
    lose_blocks(1, 0);
    interior = (char *)allocate_zeroed(5000) + 1234;
    void **slots = table = allocate_zeroed(1 << 20);
    slots[100000] = (char *)allocate_zeroed(3 << 20) + (2 << 20);
}

/* Freed and recycled memory still holds pointers to what is then lost, and glibc's bins point into
 * the last word of the block before a free chunk. Lost: 200 * 56 + 24 = 11,224 bytes. */
static void create_stale_pointers(void) {
    void **stale_blocks[200], **slots = table = allocate_zeroed(100 * sizeof *slots);
    for (int i = 0; i < 200; i++) {
        stale_blocks[i] = allocate_zeroed(200);
        stale_blocks[i][9] = allocate_zeroed(56);
    }
    for (int i = 0; i < 200; i++)
        free(stale_blocks[i]);
    for (int i = 0; i < 100; i++)
        slots[i] = malloc(200);
    explicit_bzero(stale_blocks, sizeof stale_blocks);
    lose_blocks(1, 24);
}

static void *hold_on_stack(void *unused) {
    void *volatile local_block = allocate_zeroed(1111);
    thread_local_block = allocate_zeroed(2222);
    pthread_setname_np(pthread_self(), "holder");
    sem_post(&thread_ready);
    while (local_block)
        pause();
    return unused;
}

static void *hold_in_register(void *unused) {
    /* No copy stays in memory: the address is kept inverted until it is in its register. */
#ifdef __aarch64__
    register unsigned long address __asm__("x28") = ~(unsigned long)allocate_zeroed(3333);
    __asm__ volatile("mvn %0, %0" : "+r"(address));
#else
    register unsigned long address __asm__("r15") = ~(unsigned long)allocate_zeroed(3333);
    __asm__ volatile("not %0" : "+r"(address));
#endif
    sem_post(&thread_ready);
    for (;;) {
        pause();
        __asm__ volatile("" : "+r"(address));
    }
    return unused;
}

static void *exit_while_holding(void *argument) {
    void *volatile local_block = allocate_zeroed(444);
    thread_local_block = allocate_zeroed(555);
    return local_block == argument ? argument
                                   : NULL; /* NOLINT(clang-analyzer-unix.Malloc): on purpose */
}

/* Lost: 3 * 777 = 2,331 bytes. */
static void create_live_threads(void) {
    pthread_t thread;
    lose_blocks(3, 777);
    pthread_create(&thread, NULL, hold_on_stack, NULL);
    pthread_create(&thread, NULL, hold_in_register, NULL);
    sem_wait(&thread_ready);
    sem_wait(&thread_ready);
}

/* Lost: also 444 + 555 + 66 with an exited thread, so 3,396 bytes. */
static void create_threads(void) {
    pthread_t thread;
    create_live_threads();
    pthread_create(&thread, NULL, exit_while_holding, allocate_zeroed(66));
    pthread_join(thread, NULL);
    thread_local_block = allocate_zeroed(4444);
}

static void hold_in_mapping(int flags, int advice, int protection, size_t bytes) {
    void **page = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    page[1000] = allocate_zeroed(bytes);
    if (madvise(page, 1 << 20, advice) != 0 || mprotect(page, 1 << 20, protection) != 0)
        abort();
}

static ucontext_t scheduler;

static void run_coroutine(void) {
    void *volatile local_block = allocate_zeroed(600);
    swapcontext(global_block, &scheduler);
    free(local_block);
}

/* Nothing is lost but 99 bytes. */
static void create_hidden_roots(void) {
    hold_in_mapping(MAP_PRIVATE, MADV_NORMAL, PROT_READ | PROT_WRITE, 100);
    hold_in_mapping(MAP_PRIVATE, MADV_DONTFORK, PROT_READ | PROT_WRITE, 200);
    hold_in_mapping(MAP_PRIVATE, MADV_WIPEONFORK, PROT_READ | PROT_WRITE, 300);
    hold_in_mapping(MAP_PRIVATE, MADV_NORMAL, PROT_NONE, 400);
    hold_in_mapping(MAP_SHARED, MADV_NORMAL, PROT_READ | PROT_WRITE, 500);
    if (mmap(NULL, (size_t)16 << 30, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        abort();
    void **padded_block = table = malloc(97);
    padded_block[malloc_usable_size(padded_block) / sizeof *padded_block - 1] =
        allocate_zeroed(700);
    ucontext_t *context = global_block = allocate_zeroed(sizeof *context);
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = allocate_zeroed(1 << 16), .ss_size = 1 << 16};
    makecontext(context, run_coroutine, 0);
    swapcontext(&scheduler, context);
    char *guarded = interior = aligned_alloc(PAGE_BYTES, 2 * PAGE_BYTES);
    mprotect(guarded, PAGE_BYTES, PROT_NONE);
    lose_blocks(1, 99);
}

static void *realloc_forever(void *unused) {
    void **array = allocate_zeroed(64 * sizeof *array);
    for (int i = 0; i < 64; i++)
        array[i] = allocate_zeroed(32);
    sem_post(&thread_ready);
    for (size_t round = 0; array; round++) {
        array = realloc(array, round % 2 ? 1 << 20 : 512);
        free(array[round % 64]);
        array[round % 64] = allocate_zeroed(32);
    }
    return unused;
}

/* Nothing is lost, whenever the threads are stopped. */
static void start_realloc_threads(void) {
    for (int i = 0; i < 2; i++) {
        pthread_create(&(pthread_t){0}, NULL, realloc_forever, NULL);
        sem_wait(&thread_ready);
    }
}

/* The parent loses 10 bytes after its child has lost 20. */
static void fork_and_leak(void) {
    for (int i = 0; i < 10; i++)
        log_event();
    pid_t child = fork();
    lose_blocks(1, child ? 10 : 20);
    if (child)
        waitpid(child, NULL, 0);
}

static void *return_new_block(void *) {
    return allocate_zeroed(2000);
}

/* The arguments and results of 4 joined threads and a detached one are lost: 15,000 bytes in 10
 * blocks. Those of a thread that has exited but was not joined are reachable. */
static void create_exited_threads(void) {
    pthread_t handles[6];
    for (int i = 0; i < 6; i++)
        pthread_create(&handles[i], NULL, return_new_block, allocate_zeroed(1000));
    for (int i = 0; i < 4; i++)
        pthread_join(handles[i], NULL);
    pthread_detach(handles[4]);
    /* The id of a thread's CPU clock is valid until the thread has exited. */
    for (int i = 4; i < 6; i++)
        for (clockid_t clock; pthread_getcpuclockid(handles[i], &clock) == 0;)
            usleep(1000);
}

static void *exit_after_main_thread(void *) {
    for (char state = 0; state != 'Z'; usleep(1000)) {
        FILE *file = fopen("/proc/self/stat", "r");
        if (!file || fscanf(file, "%*d %*s %c", &state) != 1)
            abort();
        fclose(file);
    }
    exit(0);
}

/* Lost: 888 bytes, to which only the exited main thread's stack points. */
static void exit_main_thread(void) {
    pthread_create(&(pthread_t){0}, NULL, exit_after_main_thread, NULL);
    /* Not at the top of the frame, which the unwinding in pthread_exit overwrites. */
    void *volatile slots[4096];
    slots[2048] = allocate_zeroed(888);
    pthread_exit(slots[2048] ? NULL : &global_block);
}

/* Guard pages inside a writable mapping, as in the stacks of glibc 2.42: one at a multiple of
 * 64 MiB, where a malloc heap could start, and one inside a block. Lost: 99 bytes. */
static void install_guard_pages(void) {
    enum { GUARD_INSTALL = 102, ALIGNMENT = 64 << 20, STATUS_UNSUPPORTED = 77 };
    char *mapping =
        mmap(NULL, 2L * ALIGNMENT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *guard = mapping + -(size_t)mapping % ALIGNMENT;
    *(void **)(guard + PAGE_BYTES) = allocate_zeroed(100);
    void **block = global_block = aligned_alloc(PAGE_BYTES, 2 * PAGE_BYTES);
    block[PAGE_BYTES / sizeof *block] = allocate_zeroed(200);
    if (madvise(guard, PAGE_BYTES, GUARD_INSTALL) != 0 ||
        madvise(block, PAGE_BYTES, GUARD_INSTALL) != 0)
        exit(STATUS_UNSUPPORTED);
    lose_blocks(1, 99);
}

/* Over 4 GiB in one block that is never touched. */
static void allocate_huge_block(void) {
    global_block = malloc(((size_t)5 << 30) + 5);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*create)(void);
    } shapes[] = {{"lists", create_lists},
                  {"stale", create_stale_pointers},
                  {"threads", create_threads},
                  {"hidden-roots", create_hidden_roots},
                  {"realloc", start_realloc_threads},
                  {"fork", fork_and_leak},
                  {"huge", allocate_huge_block},
                  {"live-threads", create_live_threads},
                  {"exited", create_exited_threads},
                  {"main-exited", exit_main_thread},
                  {"guards", install_guard_pages}};
    sem_init(&thread_ready, 0, 0);
    for (size_t i = 0; count > 1 && i < sizeof shapes / sizeof *shapes; i++)
        if (strcmp(arguments[1], shapes[i].name) == 0)
            shapes[i].create();
    if (count > 2 && write(STDOUT_FILENO, "ready\n", 6) == 6)
        while (read(STDIN_FILENO, &(char){0}, 1) > 0) {
        }
    return 0;
}
