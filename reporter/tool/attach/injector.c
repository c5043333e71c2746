#include "tool/attach/injector.h"

#include "shared/core/units.h"
#include "shared/executable/executable.h"
#include "tool/attach/library_loader.h"
#include "tool/attach/seccomp_check.h"
#include "tool/support/clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The process is inspected again after each period, since it may have started threads, loaded
 * modules or called exec. The period doubles. */
constexpr uint64_t FIRST_PERIOD_NS = 20'000'000;
constexpr uint64_t MAX_PERIOD_NS = 640'000'000;
/* A short --timeout must not abandon calls that are making progress. */
constexpr uint64_t MIN_CALL_TIMEOUT_NS = 10'000'000'000;

struct injector {
    struct injection *injection;
    pid_t parent;
    uint64_t deadline_ns;
    size_t hazard_counts[HAZARD_COUNT];
};

/* What the child process returns. */
struct injector_result {
    bool is_complete, succeeded;
    struct attach_request request;
    struct error error;
};

bool injector_check_process(pid_t pid, struct error *error) {
    struct target target;
    bool succeeded = target_open(&target, pid, error);
    target_close(&target);
    return succeeded;
}

static bool call_entry_point(struct hijacked_thread *thread, struct injection *injection,
                             uintptr_t entry_point, struct error *error) {
    const struct target *target = thread->tracee->target;
    struct attach_request *request = &injection->request;
    uintptr_t result;
    if (!hijacked_thread_begin(thread, error) ||
        (!entry_point &&
         !library_loader_load(thread, injection->library_path, &entry_point, error)))
        return false;
    target_write(target, thread->buffer, request, sizeof *request);
    return hijacked_thread_call(thread, entry_point, (uintptr_t[6]){thread->buffer}, &result,
                                error) &&
           (target_read(target, thread->buffer, request, sizeof *request) ||
            error_set(error, "it exited or called exec meanwhile"));
}

static enum search_status inject_at_safe_point(struct injector *injector,
                                               struct safe_point_checker *checker, uint64_t end_ns,
                                               struct error *error) {
    struct injection *injection = injector->injection;
    uint64_t call_timeout_ns =
        injection->timeout_ns > MIN_CALL_TIMEOUT_NS ? injection->timeout_ns : MIN_CALL_TIMEOUT_NS;
    struct thread_search search = {checker, end_ns, end_ns + call_timeout_ns,
                                   injector->hazard_counts};
    if (!safe_point_start(checker, error))
        return SEARCH_FAILED;
    struct traced_thread tracee;
    enum search_status status = seccomp_check_other_threads(&search, error);
    if (status == SEARCH_SUCCEEDED)
        status = thread_search_run(&search, &tracee, error);
    if (status != SEARCH_SUCCEEDED)
        return status;
    struct hijacked_thread thread = {&tracee, checker->glibc, clock_read_ns() + call_timeout_ns,
                                     .buffer_bytes = sizeof injection->request};
    bool succeeded = seccomp_check_stopped_thread(tracee.tid, error) &&
                     call_entry_point(&thread, injection, checker->modules->entry_point, error);
    hijacked_thread_end(&thread);
    if (!succeeded)
        return SEARCH_FAILED;
    return injection->request.result == ATTACH_BUSY ? SEARCH_TIMED_OUT : SEARCH_SUCCEEDED;
}

static enum search_status inject_into_image(struct injector *injector, const struct target *target,
                                            uint64_t period_ns, struct error *error) {
    struct module_list modules;
    struct target_glibc glibc;
    enum search_status status = SEARCH_FAILED;
    module_list_open(&modules, target);
    if (modules.has_musl && !modules.libc) {
        error_set(error, "it %s", untraced_cause_texts[UNTRACED_MUSL].description);
    } else if (modules.has_malloc_in_executable && !modules.entry_point) {
        error_set(error, ATTACH_BUILTIN_ALLOCATOR_REFUSAL);
    } else if (!modules.libc || !modules.loader || !modules.stub_address) {
        injector->hazard_counts[HAZARD_LOADER]++; /* it has only just started */
        status = SEARCH_TIMED_OUT;
    } else if (target_glibc_find(&glibc, &modules, error)) {
        status =
            inject_at_safe_point(injector, &(struct safe_point_checker){target, &modules, &glibc},
                                 clock_read_ns() + period_ns, error);
    }
    module_list_close(&modules);
    return status;
}

static bool explain_timeout(const struct injector *injector, struct error *error) {
    if (injector->injection->request.result == ATTACH_BUSY)
        return error_set(error, "another attach or a detach is in progress; try again");
    enum hazard hazard = HAZARD_LIBC;
    for (enum hazard other = hazard; other < HAZARD_COUNT; other++)
        if (injector->hazard_counts[other] > injector->hazard_counts[hazard])
            hazard = other;
    return error_set(error,
                     "no thread reached a safe point within %s; most often, a thread was %s; try "
                     "again with a longer --timeout, or restart the program with 'heaptap run'",
                     format_duration(injector->injection->timeout_ns).text,
                     hazard_descriptions[hazard]);
}

static bool inject(struct injector *injector, struct error *error) {
    for (uint64_t period_ns = FIRST_PERIOD_NS;;) {
        struct target target;
        enum search_status status = target_open(&target, injector->injection->pid, error)
                                        ? inject_into_image(injector, &target, period_ns, error)
                                        : SEARCH_FAILED;
        target_close(&target);
        if (status != SEARCH_TIMED_OUT)
            return status == SEARCH_SUCCEEDED;
        uint64_t now_ns = clock_read_ns();
        if (now_ns >= injector->deadline_ns || getppid() != injector->parent)
            return explain_timeout(injector, error);
        period_ns = period_ns < MAX_PERIOD_NS ? 2 * period_ns : period_ns;
        if (period_ns > injector->deadline_ns - now_ns)
            period_ns = injector->deadline_ns - now_ns;
        nanosleep(&(struct timespec){.tv_nsec = FIRST_PERIOD_NS / 4}, nullptr);
    }
}

/* Two injectors could each load a copy of the library. The lock lasts until we exit. */
static bool lock_process(pid_t pid, struct error *error) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(error, "another 'heaptap attach' is in progress");
}

[[noreturn]] static void run_child(struct injector *injector, struct injector_result *result) {
    setsid();
    prctl(PR_SET_NAME, "heaptap-inject");
    injector->deadline_ns = clock_read_ns() + injector->injection->timeout_ns;
    result->succeeded =
        lock_process(injector->injection->pid, &result->error) && inject(injector, &result->error);
    result->request = injector->injection->request;
    result->is_complete = true;
    _exit(0);
}

bool injector_run(struct injection *injection, struct error *error) {
    struct injector_result *result =
        mmap(nullptr, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (result == MAP_FAILED)
        return error_set(error, "mmap failed: %s", strerror(errno));
    struct injector injector = {injection, getpid()};
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, it is not sent */
    sigprocmask(SIG_SETMASK, &all_signals, &previous_mask);
    pid_t child = fork();
    if (child == 0)
        run_child(&injector, result);
    if (child < 0)
        error_set(error, "fork failed: %s", strerror(errno));
    sigprocmask(SIG_SETMASK, &previous_mask, nullptr);
    if (child > 0 && waitpid(child, nullptr, 0) == child && result->is_complete) {
        *error = result->error;
        injection->request = result->request;
    } else if (child > 0) {
        error_set(error, "heaptap's child process %d was killed", child);
    }
    bool succeeded = result->succeeded;
    munmap(result, sizeof *result);
    return succeeded;
}
