#include "preload/lifecycle/untraced_record.h"

#include "live/output/file.h"
#include "live/session/session.h"
#include "preload/lifecycle/tracer.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/threads/private_stack.h"
#include "shared/encoding/write_untraced.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>

enum { STACK_BYTES = 128 * 1024, NAME_BYTES = 128, MARK_BYTES = NAME_BYTES + 32 };

void heaptap_mark(const char *text);

struct record_job {
    struct untraced_program *program;
    char mark[MARK_BYTES]; /* output: set if the trace could not be written */
};

static bool write_trace(struct untraced_program *program, const struct settings *settings,
                        const char *name) {
    struct timespec now = {};
    struct utsname system = {};
    RAW_SYSCALL(clock_gettime, CLOCK_REALTIME, &now);
    RAW_SYSCALL(uname, &system);
    struct process process = {.start_ns = (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec,
                              .rate_bytes = settings->rate_bytes,
                              .pid = (uint32_t)program->pid,
                              .parent_pid = (uint32_t)program->parent_pid,
                              .flags = program->info->cause << PROCESS_UNTRACED_CAUSE_SHIFT};
    process.uid =
        settings_tag_uid(settings, (process.start_ns << 17 ^ (uint64_t)process.pid << 40) | 1);
    char path[PATH_MAX];
    long fd = file_create_named_trace(
        path, &(struct trace_name_fields){settings->output, ".", basename(program->path),
                                          system.nodename, process.pid, process.start_ns});
    if (fd < 0)
        return false;
    unsigned char trace[UNTRACED_TRACE_BYTES];
    size_t length = trace_encode_untraced(&process, name, system.nodename, trace), written = 0;
    struct stat status = {};
    bool is_file = RAW_SYSCALL(fstat, fd, &status) == 0 && S_ISREG(status.st_mode);
    bool succeeded = file_write((int)fd, FILE_APPEND, trace, length, 0, &written) == 0;
    RAW_SYSCALL(close, fd);
    if (is_file && !succeeded)
        RAW_SYSCALL(unlinkat, AT_FDCWD, path, 0);
    else if (is_file && strlen(path) < sizeof program->trace_path)
        memcpy(program->trace_path, path, strlen(path) + 1);
    return succeeded;
}

static void format_mark(char mark[MARK_BYTES], enum untraced_cause cause, const char *name) {
    char *end =
        stpcpy(stpcpy(stpcpy(mark, UNTRACED_MARK_PREFIX), untraced_cause_texts[cause].key), " ");
    *(char *)mempcpy(end, name, strnlen(name, NAME_BYTES - 1)) = '\0';
}

static void run_job(void *argument) {
    struct record_job *job = argument;
    struct untraced_program *program = job->program;
    const char *interpreter = basename(program->info->interpreter);
    struct settings settings;
    struct error ignored;
    /* An environment without LD_PRELOAD has usually lost the settings too. Under a seccomp
     * filter, heaptap has replaced its HEAPTAP_ONLY. */
    if (program->info->cause == UNTRACED_NO_PRELOAD || program->info->cause == UNTRACED_SECCOMP)
        settings = tracer.settings;
    else if (!settings_read(&settings, program->environment, &ignored, &ignored))
        return;
    if (!settings.output[0] ||
        (settings.only[0] && !tracer_is_program_listed(basename(program->path), settings.only)))
        return;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, *interpreter ? "%.60s (#!%.50s)" : "%.120s%.0s",
             basename(program->path), interpreter);
    if (!write_trace(program, &settings, name))
        format_mark(job->mark, program->info->cause, name);
}

/* The stack is not the arena's, whose lock the interrupted code may hold. It is unmapped before the
 * exec, because a child of vfork maps into its parent. */
void untraced_record_write(struct untraced_program *program) {
    if (tracer.is_detached)
        return;
    struct record_job job = {program};
    long stack = RAW_SYSCALL(mmap, nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack < 0)
        return;
    signals_block();
    private_stack_run(&(struct private_stack){(unsigned char *)stack + STACK_BYTES}, run_job, &job);
    signals_unblock();
    RAW_SYSCALL(munmap, stack, STACK_BYTES);
    if (job.mark[0])
        heaptap_mark(job.mark);
}

void untraced_record_check_fork(void) {
    if (!file_is_fork_output_unwritable())
        return;
    char mark[MARK_BYTES];
    format_mark(mark, UNTRACED_OUTPUT_UNWRITABLE, session.setup.program);
    heaptap_mark(mark);
}
