/* Attaches heaptap to itself, as `heaptap attach` would, but without ptrace.
 * Usage: self_attach LIBRARY SCENARIO [ARGUMENT] */
/* flags: -std=gnu2x -fno-optimize-sibling-calls -Wl,-z,lazy */
#include "internal/attach_protocol.h"
#include "internal/control_protocol.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define REQUIRE(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

enum { BUSY_THREAD_COUNT = 3, BLOCK_COUNT = 100 };

static const char *library_path, *argument;
static struct attach_request request;
static void *volatile last_block;

/* `settings` are separated by spaces. */
static enum attach_result try_attach(const char *output_name, const char *settings) {
    void *library = dlopen(library_path, ATTACH_DLOPEN_FLAGS);
    if (!library)
        errx(1, "%s", dlerror());
    request = (struct attach_request){.version = ATTACH_PROTOCOL_VERSION};
    int length = sprintf(request.settings, "HEAPTAP_OUTPUT=%s %s", output_name, settings);
    for (int i = 0; i < length; i++)
        request.settings[i] = request.settings[i] == ' ' ? '\0' : request.settings[i];
    return ((attach_entry_point *)dlsym(library, ATTACH_ENTRY_POINT))(&request);
}

static void attach_self(const char *output_name, const char *settings) {
    if (try_attach(output_name, settings) != ATTACH_STARTED)
        errx(1, "attach returned %d: %s", request.result, request.text);
}

/* Returns the id of a thread whose name starts with "heaptap", or 0. */
static int find_heaptap_thread(bool must_be_reporter) {
    DIR *threads = opendir("/proc/self/task");
    REQUIRE(threads);
    int tid = 0;
    for (struct dirent *entry; !tid && (entry = readdir(threads));) {
        char path[300], name[32] = "";
        sprintf(path, "/proc/self/task/%s/comm", entry->d_name);
        int fd = open(path, O_RDONLY);
        if (read(fd, name, sizeof name - 1) > 0 &&
            strncmp(name, CONTROL_THREAD_NAME "\n",
                    strlen(CONTROL_THREAD_NAME) + must_be_reporter) == 0)
            tid = (int)strtol(entry->d_name, NULL, 10);
        close(fd);
    }
    closedir(threads);
    return tid;
}

static void wait_for_heaptap_threads(void) {
    for (int i = 0; i < 10000 && find_heaptap_thread(false); i++)
        usleep(1000);
    REQUIRE(!find_heaptap_thread(false));
}

static NOINLINE void detach_self(void) {
    char path[64];
    sprintf(path, "/proc/self/task/%d/fd/%d", find_heaptap_thread(true), CONTROL_DESCRIPTOR);
    int fd = open(path, O_RDWR);
    struct control_page *page =
        mmap(NULL, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(page != MAP_FAILED);
    page->kind = CONTROL_DETACH;
    uint32_t sequence = ++page->request_sequence;
    page->wake_sequence++;
    syscall(SYS_futex, &page->wake_sequence, FUTEX_WAKE, 1);
    while (page->response_sequence != sequence)
        syscall(SYS_futex, &page->response_sequence, FUTEX_WAIT, sequence - 1, NULL);
    REQUIRE(page->result == CONTROL_IN_FILE && access(page->text, R_OK) == 0);
    munmap(page, CONTROL_BYTES);
    close(fd);
    wait_for_heaptap_threads();
}

static NOINLINE void leak_block(size_t bytes) {
    last_block = malloc(bytes);
}

/* --- Cycles --- */

static _Atomic size_t leak_bytes;
static sem_t leak_done, idle_request;

static void *allocate_once(void *unused) {
    free(last_block = malloc(100));
    return unused;
}

static void *run_busy_thread(void *index) {
    for (size_t previous_bytes = 0, round = 0;; round++) {
        void *volatile block = malloc(16 + round % 200);
        free(realloc(block, 300));
        if (index == NULL && round % 2000 == 0) {
            pthread_t thread;
            pthread_create(&thread, NULL, allocate_once, NULL);
            pthread_join(thread, NULL);
            dlclose(dlopen("libm.so.6", RTLD_NOW));
        }
        if (leak_bytes != previous_bytes) {
            leak_block(previous_bytes = leak_bytes);
            sem_post(&leak_done);
        }
        if (round % 2000 == 1999)
            usleep(100);
    }
    return NULL;
}

static void *run_idle_thread(void *) {
    while (sem_wait(&idle_request) == 0) {
        leak_block(leak_bytes);
        sem_post(&leak_done);
    }
    return NULL;
}

static void leak_on_each_thread(size_t bytes) {
    leak_bytes = bytes;
    sem_post(&idle_request);
    for (int i = 0; i < BUSY_THREAD_COUNT + 1; i++)
        sem_wait(&leak_done);
    leak_block(bytes);
}

/* Cycle N writes N.htap at rate 1, where each of 5 threads leaks 100 + N bytes. Before it, the
 * threads allocate during an attachment at another rate, or while detached. */
static void run_cycles(void) {
    pthread_t thread;
    for (uintptr_t i = 0; i < BUSY_THREAD_COUNT; i++)
        pthread_create(&thread, NULL, run_busy_thread, (void *)i);
    pthread_create(&thread, NULL, run_idle_thread, NULL);
    for (int cycle = 1; cycle <= (int)strtol(argument, NULL, 10); cycle++) {
        if (cycle % 2 == 0)
            attach_self("other.htap", "HEAPTAP_RATE=1G HEAPTAP_MODE=live HEAPTAP_DEPTH=3");
        leak_on_each_thread(1);
        if (cycle % 2 == 0)
            detach_self();
        unlink("other.htap");
        char name[32];
        sprintf(name, "%d.htap", cycle);
        attach_self(name, "HEAPTAP_RATE=1");
        leak_on_each_thread(100 + cycle);
        detach_self();
    }
}

static long read_status_field(const char *label) {
    char text[4096] = "";
    int fd = open("/proc/self/status", O_RDONLY);
    REQUIRE(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    return strtol(strstr(text, label) + strlen(label), NULL, 10);
}

/* Prints how many KiB of address space and of anonymous memory the later cycles have added. */
static void measure_growth(void) {
    enum { WARM_UP_CYCLES = 6 };
    long size = 0, resident = 0;
    for (int cycle = 0; cycle < WARM_UP_CYCLES + (int)strtol(argument, NULL, 10); cycle++) {
        attach_self("growth.htap", cycle % 2 ? "HEAPTAP_RATE=1"
                                             : "HEAPTAP_RATE=300 HEAPTAP_FILTER=--thread=self*");
        void *blocks[2000];
        for (size_t i = 0; i < 2000; i++)
            blocks[i] = malloc(i + 1);
        detach_self();
        unlink("growth.htap");
        for (size_t i = 0; i < 2000; i++)
            free(blocks[i]);
        if (cycle == WARM_UP_CYCLES - 1)
            size = read_status_field("VmSize:"), resident = read_status_field("RssAnon:");
    }
    printf("%ld %ld\n", read_status_field("VmSize:") - size,
           read_status_field("RssAnon:") - resident);
}

/* --- Bindings --- */

static void (*volatile relocated_free)(void *) = free;
static void (*volatile assigned_free)(void *);

static NOINLINE void allocate_and_free(void (*free_block)(void *)) {
    void *blocks[BLOCK_COUNT];
    for (int i = 0; i < BLOCK_COUNT; i++)
        blocks[i] = malloc(1000);
    for (int i = 0; i < BLOCK_COUNT; i++)
        free_block(blocks[i]);
}

static NOINLINE void leak_through_libc(void) {
    last_block = strdup("12345678");
}

static NOINLINE void leak_through_lazy_binding(void) {
    last_block = aligned_alloc(64, 640);
}

static NOINLINE void leak_through_dlsym(void) {
    last_block = ((void *(*)(size_t))dlsym(RTLD_DEFAULT, "malloc"))(77);
}

/* libstdc++'s operator new calls malloc. */
static NOINLINE void leak_through_plugin(void *plugin) {
    last_block = ((void *(*)(size_t))dlsym(plugin, "_Znwm"))(555);
}

static NOINLINE void leak_mapping(void) {
    last_block = mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *block_freed_at_exit, *block_freed_by_destructor;

static NOINLINE void allocate_until_exit(void) {
    block_freed_at_exit = malloc(5000);
    block_freed_by_destructor = malloc(5000);
}

static void free_at_exit(void) {
    free(block_freed_at_exit);
}

__attribute__((destructor)) static void free_in_destructor(void) {
    free(block_freed_by_destructor);
}

static void check_bindings(void) {
    assigned_free = free;
    atexit(free_at_exit);
    void *earlier_block = malloc(100);
    attach_self("bindings.htap", "HEAPTAP_RATE=1");
    free(earlier_block);
    REQUIRE(assigned_free == free && relocated_free == free);
    allocate_and_free(relocated_free);
    allocate_and_free(assigned_free);
    leak_through_libc();
    leak_through_lazy_binding();
    leak_through_dlsym();
    leak_through_plugin(dlopen("libstdc++.so.6", RTLD_NOW));
    leak_mapping();
    allocate_until_exit();
}

/* The argument is "heap" or "stack". The search after an attach finds only a copy in the heap. One
 * on the stack is noticed once a freed sample's address is allocated again. */
static void use_saved_pointer(void) {
    void (*volatile on_stack)(void *);
    bool is_in_heap = strcmp(argument, "heap") == 0;
    void (*volatile * holder)(void *) = is_in_heap ? malloc(sizeof *holder) : (void *)&on_stack;
    *holder = free;
    attach_self("pointer.htap", "HEAPTAP_RATE=1");
    for (int i = 0; i < (is_in_heap ? 0 : 2); i++)
        allocate_and_free(*holder);
    detach_self();
}

/* --- Processes --- */

static void wait_for_child(pid_t child) {
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void run_children(void) {
    attach_self("tree/", "HEAPTAP_RATE=1");
    leak_block(1000);
    pid_t child = fork();
    if (child == 0) {
        leak_block(20);
        exit(0);
    }
    wait_for_child(child);
    // NOLINTNEXTLINE(bugprone-command-processor)
    REQUIRE(system("! grep -q libheaptap /proc/self/maps") == 0);
    detach_self();
    if ((child = fork()) == 0) {
        leak_block(1);
        REQUIRE(!find_heaptap_thread(false));
        attach_self("child.htap", "HEAPTAP_RATE=1");
        leak_block(300);
        exit(0);
    }
    wait_for_child(child);
}

static bool has_default_action(int signal) {
    /* The hooks hide heaptap's handler, so this reads the kernel's own record. */
    char text[4096] = "";
    int fd = open("/proc/self/status", O_RDONLY);
    REQUIRE(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    unsigned long long ignored = strtoull(strstr(text, "SigIgn:") + strlen("SigIgn:"), NULL, 16);
    unsigned long long caught = strtoull(strstr(text, "SigCgt:") + strlen("SigCgt:"), NULL, 16);
    return !((ignored | caught) >> (signal - 1) & 1);
}

static void check_detached_state(void) {
    attach_self("state.htap", "HEAPTAP_RATE=1 HEAPTAP_FILTER=--require=leak_block");
    REQUIRE(!has_default_action(SIGRTMIN + 10));
    REQUIRE(try_attach("second.htap", "") == ATTACH_ALREADY_TRACED);
    REQUIRE(strstr(request.text, "/state.htap"));
    leak_block(10);
    raise(SIGRTMIN + 10);
    while (access("state.snapshot-1.htap", F_OK) != 0)
        usleep(1000);
    detach_self();
    REQUIRE(has_default_action(SIGRTMIN + 10));
    signal(SIGUSR2, SIG_IGN);
    attach_self("own_signal.htap",
                "HEAPTAP_SIGNAL=USR2 HEAPTAP_RATE=1 HEAPTAP_FILTER=--require=leak_block");
    leak_block(20);
    detach_self();
    REQUIRE(signal(SIGUSR2, SIG_DFL) == SIG_IGN);
}

/* Prints the error for the settings in the argument, and then attaches with valid ones. */
static void fail_first_attach(void) {
    REQUIRE(try_attach("failed.htap", argument) == ATTACH_FAILED);
    puts(request.text);
    wait_for_heaptap_threads();
    attach_self("retry.htap", "HEAPTAP_RATE=1");
    leak_block(10);
}

/* Installs a filter that kills the process at clone, while detached. */
static void enter_sandbox(void) {
    attach_self("before.htap", "");
    detach_self();
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, instructions}) == 0);
    REQUIRE(try_attach("after.htap", "") == ATTACH_FAILED);
    puts(request.text);
}

/* With the library preloaded. */
static void detach_preloaded(void) {
    leak_block(1 << 20);
    detach_self();
    leak_block(2 << 20);
    attach_self("again.htap", "HEAPTAP_RATE=1");
    leak_block(30);
    detach_self();
    execlp("sh", "sh", "-c", "! grep -q libheaptap /proc/$$/maps", NULL);
}

/* With the library preloaded, and HEAPTAP_GRAPH=1. */
static void detach_with_graph(void) {
    leak_block(1000);
    leak_block(2000);
    leak_block(10);
    detach_self();
    REQUIRE(try_attach("again.htap", "") == ATTACH_FAILED);
    puts(request.text);
}

/* Has 64 MiB before the attach, and had 128 MiB earlier. */
static void hold_earlier_memory(void) {
    free(memset(last_block = malloc(128 << 20), 1, 128 << 20));
    for (int i = 0; i < 1024; i++)
        memset(last_block = malloc(64 << 10), 1, 64 << 10);
    attach_self("earlier.htap", "HEAPTAP_RATE=1");
    leak_block(100000);
    usleep(120 * 1000);
    detach_self();
}

/* For instruction counts: the argument is "untraced", "attached" or "detached". */
static void run_pairs(void) {
    if (strcmp(argument, "untraced") != 0)
        attach_self("pairs.htap", "");
    if (strcmp(argument, "detached") == 0)
        detach_self();
    const char *pair_count = getenv("PAIR_COUNT");
    REQUIRE(pair_count);
    for (long i = strtol(pair_count, NULL, 10); i > 0; i--)
        free(last_block = malloc(32));
}

int main(int argument_count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"cycles", run_cycles},          {"growth", measure_growth},
                     {"bindings", check_bindings},    {"pointer", use_saved_pointer},
                     {"children", run_children},      {"state", check_detached_state},
                     {"failure", fail_first_attach},  {"sandbox", enter_sandbox},
                     {"preloaded", detach_preloaded}, {"earlier", hold_earlier_memory},
                     {"graph", detach_with_graph},    {"pairs", run_pairs}};
    REQUIRE(argument_count >= 3);
    library_path = arguments[1];
    argument = arguments[3];
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(arguments[2], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    errx(2, "unknown scenario %s", arguments[2]);
}
