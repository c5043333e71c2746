/* jemalloc, tcmalloc and mimalloc have no stable layout, and their functions take locks and need a
 * thread of glibc's. So a forked copy of the process calls them, with the initial thread's storage:
 * it purges its own heap, and reports by how much its RSS fell. If the copy crashes, is killed by a
 * seccomp filter or blocks on a lock that was held at the fork, only the measurement is lost. */
#include "live/resident/free_memory.h"

#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/base/thread_state.h"
#include "runtime/buffers/journal.h"
#include "runtime/elf/real_functions.h"
#include "runtime/elf/rebind.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

enum {
    COPY_STACK_BYTES = 256 * 1024,
    ARENA_LIMIT = 4096,
    POLL_INTERVAL_NS = MILLISECOND_NS,
    /* The copy never sleeps, unless it waits for a lock. */
    MAX_SLEEPING_POLLS = 20,
    ATTEMPT_COUNT = 2,
    FORK_PAGE_COST_NS = 40,
};

/* The start of the scratch file, which the arenas follow. The copy writes it after each phase. */
struct copy_result {
    uint64_t flags, arena_count;
};

static struct copy_job {
    long parent_pid;
    int output_fd, statm_fd;
    enum allocator_kind allocator;
    uintptr_t purge, get_property;
    struct copy_result result;
    struct resident_arena *arenas; /* ARENA_LIMIT of them */
} job;
static unsigned char *copy_stack;
struct builtin_allocator_controls free_memory_builtin_allocator;

static uintptr_t find_function(const char *name) {
    const Elf64_Sym *symbol = rebind_find_export(&known_images.allocator, name);
    return symbol ? known_images.allocator.map->l_addr + symbol->st_value : 0;
}

/* --- In the copy --- */

static uint64_t read_anonymous_bytes(void) {
    char text[128], *cursor = text;
    if (!read_proc_file(job.statm_fd, text, sizeof text))
        RAW_SYSCALL(exit, 1);
    strtoull(cursor, &cursor, 10);
    uint64_t page_count = strtoull(cursor, &cursor, 10);
    return (page_count - strtoull(cursor, &cursor, 10)) * PAGE_BYTES;
}

static uint64_t get_released_bytes(uint64_t initial_bytes) {
    uint64_t bytes = read_anonymous_bytes();
    return initial_bytes > bytes ? initial_bytes - bytes : 0;
}

static void report_phase(enum resident_scan_flag flag) {
    job.result.flags |= flag;
    RAW_SYSCALL(pwrite64, job.output_fd, job.arenas, job.result.arena_count * sizeof *job.arenas,
                sizeof job.result);
    RAW_SYSCALL(pwrite64, job.output_fd, &job.result, sizeof job.result, 0);
}

/* `value` may be NULL, for a command. Returns whether jemalloc knows the name. */
static bool call_jemalloc(const char *prefix, uint64_t arena, const char *suffix, void *value,
                          size_t bytes) {
    char name[80];
    snprintf(name, sizeof name, "%s.%u.%s", prefix, (unsigned)arena, suffix);
    return ((int (*)(const char *, void *, size_t *, void *, size_t))job.purge)(
               name, value, value ? &bytes : nullptr, nullptr, 0) == 0;
}

static void measure_jemalloc(void) {
    int (*control)(const char *, void *, size_t *, void *, size_t) = (typeof(control))job.purge;
    unsigned arena_count = 0;
    size_t page_bytes = 0;
    if (control("arenas.narenas", &arena_count, &(size_t){sizeof arena_count}, nullptr, 0) ||
        control("arenas.page", &page_bytes, &(size_t){sizeof page_bytes}, nullptr, 0))
        return;
    for (unsigned index = 0; index < arena_count && index < ARENA_LIMIT; index++) {
        /* A program's own hooks could change files or shared memory, which the copy shares. */
        uintptr_t hooks = 0;
        if (!call_jemalloc("arena", index, "extent_hooks", &hooks, sizeof hooks) ||
            !(free_memory_builtin_allocator.kind
                  ? hooks == free_memory_builtin_allocator.default_extent_hooks
                  : elf_image_contains(&known_images.allocator, hooks)))
            continue;
        uint64_t initial_bytes = read_anonymous_bytes();
        call_jemalloc("arena", index, "purge", nullptr, 0);
        job.arenas[job.result.arena_count++] =
            (struct resident_arena){index, get_released_bytes(initial_bytes)};
    }
    report_phase(SCAN_HAS_RECLAIMABLE);
    bool has_statistics = control("epoch", nullptr, nullptr, &(uint64_t){1}, sizeof(uint64_t)) == 0;
    for (size_t i = 0; has_statistics && i < job.result.arena_count; i++) {
        struct resident_arena *arena = &job.arenas[i];
        size_t active_pages = 0, small_bytes = 0, large_bytes = 0;
        /* An arena that was never used has no statistics. */
        if (!call_jemalloc("stats.arenas", arena->index, "pactive", &active_pages, sizeof(size_t)))
            continue;
        has_statistics = call_jemalloc("stats.arenas", arena->index, "small.allocated",
                                       &small_bytes, sizeof small_bytes) &&
                         call_jemalloc("stats.arenas", arena->index, "large.allocated",
                                       &large_bytes, sizeof large_bytes);
        if (active_pages * page_bytes > small_bytes + large_bytes)
            arena->pinned_bytes = active_pages * page_bytes - small_bytes - large_bytes;
    }
    if (has_statistics)
        report_phase(SCAN_HAS_PINNED);
}

static void measure_single_arena(void) {
    uint64_t initial_bytes = read_anonymous_bytes();
    if (job.allocator == ALLOCATOR_MIMALLOC)
        ((void (*)(bool))job.purge)(true);
    else
        ((void (*)(void))job.purge)();
    job.arenas[job.result.arena_count++].reclaimable_bytes = get_released_bytes(initial_bytes);
    report_phase(SCAN_HAS_RECLAIMABLE);
    /* tcmalloc's central lists have the free blocks of partly used spans. */
    size_t bytes = 0;
    if (job.get_property && ((int (*)(const char *, size_t *))job.get_property)(
                                "tcmalloc.central_cache_free_bytes", &bytes)) {
        job.arenas->pinned_bytes = bytes;
        report_phase(SCAN_HAS_PINNED);
    }
}

[[noreturn]] static void run_copy(void (*measure)(void)) {
    tracer.state = TRACER_OFF;
    thread_state.activity = THREAD_INTERNAL;
    /* Copies of the trace's and the journal's descriptors would keep their locks after a kill. */
    RAW_SYSCALL(close_range, 0, job.output_fd - 1, 0);
    RAW_SYSCALL(close_range, job.output_fd + 1, ~0U, 0);
    RAW_SYSCALL(prctl, PR_SET_NAME, "heaptap-purge");
    /* Makes this process the OOM killer's first choice. */
    RAW_SYSCALL(write, RAW_SYSCALL(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY), "1000",
                4);
    job.statm_fd = (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/self/statm", O_RDONLY);
    /* It must neither outlive the process nor dump core. */
    if (RAW_SYSCALL(prctl, PR_SET_PDEATHSIG, SIGKILL) == 0 &&
        RAW_SYSCALL(getppid) == job.parent_pid && RAW_SYSCALL(prctl, PR_SET_DUMPABLE, 0) == 0)
        measure();
    for (;;)
        RAW_SYSCALL(exit, 0);
}

/* --- In the traced process --- */

static bool is_sleeping(long pid) {
    char text[128] = "";
    snprintf(text, sizeof text, "/proc/%ld/stat", pid);
    read_proc_path(AT_FDCWD, text, text, sizeof text);
    return strstr(text, "(heaptap-purge) S") != nullptr;
}

static void wait_for_copy(long pid) {
    unsigned sleeping_poll_count = 0;
    uint64_t deadline_ns = read_monotonic_ns() + (uint64_t)PURGE_TIMEOUT_MS * MILLISECOND_NS;
    while (RAW_SYSCALL(wait4, pid, nullptr, __WALL | WNOHANG, nullptr) == 0) {
        sleeping_poll_count = is_sleeping(pid) ? sleeping_poll_count + 1 : 0;
        if (sleeping_poll_count >= MAX_SLEEPING_POLLS || read_monotonic_ns() > deadline_ns)
            RAW_SYSCALL(tgkill, pid, pid, SIGKILL);
        heartbeat_record_progress();
        session_run(nullptr, nullptr, SESSION_DRAIN, NO_TIMEOUT);
        sleep_for_ns(POLL_INTERVAL_NS);
    }
}

/* The child has no exit signal, so the program's wait calls do not see it. One that could not exit,
 * be killed or be reaped would remain forever. */
static struct copy_result run_attempt(void) {
    const long flags = CLONE_UNTRACED | CLONE_SETTLS;
    void *stack_top = copy_stack + COPY_STACK_BYTES;
    void *thread_block = (void *)known_images.initial_thread_pointer;
    struct copy_result result = {};
    if (!seccomp_allows_syscall(
            SYS_clone, (const long[6]){flags, (long)stack_top, 0, 0, (long)thread_block}) ||
        !seccomp_allows_syscall(SYS_exit, (const long[6]){}) ||
        !seccomp_allows_syscall(SYS_wait4, (const long[6]){1, 0, __WALL | WNOHANG}) ||
        !seccomp_allows_syscall(SYS_tgkill, (const long[6]){1, 1, SIGKILL}) ||
        RAW_SYSCALL(pwrite64, job.output_fd, &result, sizeof result, 0) != sizeof result)
        return result;
    journal_get_header()->is_starting_scanner = true;
    long pid = arch_clone_thread(flags, stack_top, nullptr, thread_block, run_copy,
                                 job.allocator == ALLOCATOR_JEMALLOC ? measure_jemalloc
                                                                     : measure_single_arena);
    if (pid > 0)
        wait_for_copy(pid);
    journal_get_header()->is_starting_scanner = false;
    RAW_SYSCALL(pread64, job.output_fd, &result, sizeof result, 0);
    return result;
}

static bool find_allocator(void) {
    static const char *const purge_functions[ALLOCATOR_KIND_COUNT] = {
        [ALLOCATOR_JEMALLOC] = "mallctl",
        [ALLOCATOR_TCMALLOC] = "MallocExtension_ReleaseFreeMemory",
        [ALLOCATOR_MIMALLOC] = "mi_collect"};
    const struct builtin_allocator_controls *builtin = &free_memory_builtin_allocator;
    if (builtin->kind) {
        job.allocator = builtin->kind;
        job.get_property = builtin->get_property;
        job.purge = builtin->purge;
        return job.purge && (builtin->kind != ALLOCATOR_JEMALLOC || builtin->default_extent_hooks);
    }
    job.get_property = find_function("MallocExtension_GetNumericProperty");
    for (job.allocator = ALLOCATOR_JEMALLOC; job.allocator < ALLOCATOR_KIND_COUNT; job.allocator++)
        if ((job.purge = find_function(purge_functions[job.allocator])))
            return true;
    return false;
}

void free_memory_measure_copy(struct page_reader *reader, struct resident_summary *summary,
                              struct resident_encoder *encoder) {
    job = (struct copy_job){RAW_SYSCALL(getpid), page_reader_get_scratch_file(reader),
                            .arenas = job.arenas};
    summary->allocator = free_memory_builtin_allocator.kind;
    if (!find_allocator() || job.output_fd <= 0)
        return;
    summary->allocator = job.allocator;
    copy_stack = copy_stack ? copy_stack : arena_map_stack(COPY_STACK_BYTES);
    job.arenas = job.arenas ? job.arenas : arena_map(ARENA_LIMIT * sizeof *job.arenas);
    struct copy_result result = {};
    for (int attempt = 0; attempt < ATTEMPT_COUNT && copy_stack && job.arenas && !result.flags;
         attempt++) {
        reader->cost_ns +=
            page_reader_get_totals(reader)->resident / PAGE_BYTES * FORK_PAGE_COST_NS;
        if (page_reader_can_continue(reader))
            result = run_attempt();
    }
    for (size_t i = 0; i < result.arena_count; i++) {
        struct resident_arena arena;
        if (RAW_SYSCALL(pread64, job.output_fd, &arena, sizeof arena,
                        sizeof result + i * sizeof arena) != sizeof arena)
            return;
        if (arena.reclaimable_bytes || arena.pinned_bytes)
            resident_encoder_add(encoder, RESIDENT_RECORD_ARENA, &arena, sizeof arena);
    }
    summary->flags |= result.flags;
}
