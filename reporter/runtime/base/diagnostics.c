#include "runtime/base/diagnostics.h"

#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "shared/core/error.h"

#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DIAGNOSTICS = 32 };

static struct {
    bool started;
    struct stat initial_stderr;
    _Atomic uint64_t keys[MAX_DIAGNOSTICS]; /* 0 in unused slots, which come last */
    _Atomic uint32_t pending_slots;         /* one bit each */
    struct queued_diagnostic {
        struct error problem;
        const char *consequence;
    } slots[MAX_DIAGNOSTICS];
} diagnostics;

void diagnostics_start(void) {
    RAW_SYSCALL(fstat, STDERR_FILENO, &diagnostics.initial_stderr);
    diagnostics.started = true;
}

/* The descriptor may have been reused for a data file; a write to a full or broken pipe, or beyond
 * RLIMIT_FSIZE, would block or kill the process. */
static bool is_stderr_safe(void) {
    const struct stat *initial = &diagnostics.initial_stderr;
    struct stat current = {};
    struct pollfd request = {STDERR_FILENO, POLLOUT, 0};
    uint64_t size_limit[2] = {};
    return RAW_SYSCALL(fstat, STDERR_FILENO, &current) == 0 &&
           (!diagnostics.started ||
            (current.st_dev == initial->st_dev && current.st_ino == initial->st_ino)) &&
           RAW_SYSCALL(ppoll, &request, 1, &(struct timespec){}) == 1 &&
           request.revents == POLLOUT &&
           (!S_ISREG(current.st_mode) ||
            (RAW_SYSCALL(prlimit64, 0, RLIMIT_FSIZE, nullptr, size_limit) == 0 &&
             (uint64_t)current.st_size < size_limit[0]));
}

void diagnostics_print(const char *problem, const char *consequence) {
    char line[sizeof(struct error) + 128];
    const char *parts[] = {"heaptap: ", problem, consequence, nullptr};
    size_t length = 0;
    for (const char **part = parts; *part; part++)
        for (const char *text = *part; *text && length < sizeof line - 1; text++)
            line[length++] = (char)((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
    line[length++] = '\n';
    if (is_stderr_safe())
        RAW_SYSCALL(write, STDERR_FILENO, line, length);
}

/* `path` is NULL if `problem` is the complete text. */
static void queue_once(const char *problem, const char *path, long failure,
                       const char *consequence) {
    uint64_t key = (uintptr_t)problem ^ (uintptr_t)consequence << 24 ^ (uint64_t)-failure << 52;
    for (unsigned i = 0; i < MAX_DIAGNOSTICS; i++) {
        uint64_t existing_key = 0;
        if (atomic_compare_exchange_strong(&diagnostics.keys[i], &existing_key, key)) {
            struct queued_diagnostic *slot = &diagnostics.slots[i];
            if (path)
                error_set(&slot->problem, "cannot %s %.800s: %s", problem, path,
                          strerrordesc_np((int)-failure));
            else
                error_set(&slot->problem, "%s", problem);
            slot->consequence = consequence;
            diagnostics.pending_slots |= 1U << i;
            reporter_needs_poll = true;
        }
        if (existing_key == 0 || existing_key == key)
            return;
    }
}

void diagnostics_queue(const char *problem, const char *consequence) {
    queue_once(problem, nullptr, 0, consequence);
}

void diagnostics_queue_file_error(const char *action, const char *path, long failure,
                                  const char *consequence) {
    queue_once(action, path, failure, consequence);
}

void diagnostics_print_queued(void) {
    uint32_t slots = diagnostics.pending_slots ? atomic_exchange(&diagnostics.pending_slots, 0) : 0;
    for (; slots; slots &= slots - 1) {
        const struct queued_diagnostic *slot = &diagnostics.slots[__builtin_ctz(slots)];
        diagnostics_print(slot->problem.text, slot->consequence);
    }
}

bool diagnostics_take_queued(struct error *problem) {
    uint32_t slots = atomic_exchange(&diagnostics.pending_slots, 0);
    if (slots)
        *problem = diagnostics.slots[__builtin_ctz(slots)].problem;
    return slots != 0;
}

void diagnostics_after_fork(void) {
    for (unsigned i = 0; i < MAX_DIAGNOSTICS && diagnostics.keys[i]; i++)
        diagnostics.keys[i] = 0;
    diagnostics.pending_slots = 0;
}
