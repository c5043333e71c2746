#include "live/output/snapshot.h"

#include "live/heap_scan/heap_scan.h"
#include "live/output/file.h"
#include "live/output/graph_output.h"
#include "live/output/trace_file.h"
#include "live/resident/resident_scan.h"
#include "live/session/session.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

static_assert(sizeof(struct control_page) <= CONTROL_BYTES, "CONTROL_BYTES is too small");
/* Other memory is mapped over it, so it shares no page with another variable. */
static union {
    alignas(ARCH_MAX_PAGE_BYTES) struct control_page control;
    char bytes[CONTROL_BYTES];
} page;
struct control_page *const control = &page.control;

static struct snapshots {
    unsigned last_number, last_emitted_number;
    ARRAY(unsigned) kept[SNAPSHOT_CAUSE_COUNT]; /* numbers of those that exist, oldest first */
    bool is_writing_recurring;
} snapshots;

struct snapshot_writer {
    int descriptor;
    uint64_t offset;
    long error;
    unsigned number; /* 0 for CONTROL_PEEK */
    byte_array bytes;
    struct pending_checkpoint *pending;
};

void snapshot_after_fork(void) {
    snapshots = (struct snapshots){};
    RAW_SYSCALL(mmap, &page, CONTROL_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void snapshot_release(void) {
    for (size_t i = 0; i < COUNT_OF(snapshots.kept); i++)
        array_free(&snapshots.kept[i]);
}

void snapshot_share_control_page(void) {
    if (RAW_SYSCALL(memfd_create, CONTROL_THREAD_NAME, MFD_CLOEXEC) == CONTROL_DESCRIPTOR &&
        file_get_size_limit() >= CONTROL_BYTES &&
        RAW_SYSCALL(ftruncate, CONTROL_DESCRIPTOR, CONTROL_BYTES) == 0 &&
        RAW_SYSCALL(mmap, &page, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                    CONTROL_DESCRIPTOR, 0) == (long)&page)
        control->magic = CONTROL_MAGIC;
}

static void encode_snapshot(void *argument) {
    struct snapshot_writer *writer = argument;
    /* A snapshot is encoded again if its file could not be written. */
    if (writer->number > snapshots.last_emitted_number) {
        snapshots.last_emitted_number = writer->number;
        decoder_emit(&session.decoder, &(struct event){EVENT_SNAPSHOT, .number = writer->number});
    }
    struct event end = {EVENT_END, session.decoder.main_thread, session.decoder.time_ns,
                        .end = {TERMINATION_SNAPSHOT, writer->number}};
    recorder_write_file_header(&writer->bytes);
    writer->pending = recorder_begin_checkpoint(session.decoder.recorder, &end, &writer->bytes);
}

static bool write_bytes(void *argument, byte_array *bytes) {
    struct snapshot_writer *writer = argument;
    size_t written = 0;
    if (!writer->error)
        writer->error = file_write(writer->descriptor, FILE_AT_OFFSET, bytes->items, bytes->count,
                                   writer->offset, &written);
    writer->offset += written;
    return !writer->error;
}

static void write_snapshot(struct snapshot_writer *writer) {
    bool with_graph = session.setup.settings->graph && writer->number;
    if (writer->number)
        resident_scan_begin(snapshots.is_writing_recurring ? SCAN_RECURRING : SCAN_REQUESTED);
    else if (control->kind != CONTROL_PEEK)
        resident_scan_begin(control->kind == CONTROL_PEEK_PINNED ? SCAN_REQUESTED
                                                                 : SCAN_BLOCKS_ONLY);
    if (with_graph)
        heap_scan_begin();
    if (!session_run(encode_snapshot, writer, SESSION_DRAIN, NO_TIMEOUT) ||
        !session_finish_checkpoint(writer->pending))
        writer->error = -ECANCELED;
    write_bytes(writer, &writer->bytes);
    array_free(&writer->bytes);
    if (with_graph)
        graph_output_copy_chunks(write_bytes, writer);
    resident_scan_finish(write_bytes, writer);
}

static bool format_snapshot_path(char path[PATH_MAX], unsigned number) {
    char infix[32];
    snprintf(infix, sizeof infix, ".snapshot-%u", number);
    return file_insert_infix(path, trace_file_get_path(), infix);
}

/* Returns the next number whose path does not exist, and stores that in `path`. */
static unsigned choose_number(char path[PATH_MAX]) {
    struct stat status;
    while (format_snapshot_path(path, ++snapshots.last_number) &&
           RAW_SYSCALL(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0)
        continue;
    return snapshots.last_number;
}

/* Writes a temporary file and renames it, so that `path` is never incomplete. */
static long write_file(const char *path, unsigned number) {
    char temporary_path[PATH_MAX + 32];
    snprintf(temporary_path, sizeof temporary_path, "%s.%u.part", path, identity.pid);
    long descriptor = file_create(temporary_path);
    if (descriptor < 0)
        return descriptor;
    struct snapshot_writer writer = {(int)descriptor, .number = number};
    write_snapshot(&writer);
    RAW_SYSCALL(close, descriptor);
    if (!writer.error)
        writer.error = RAW_SYSCALL(renameat, AT_FDCWD, temporary_path, AT_FDCWD, path);
    if (writer.error)
        RAW_SYSCALL(unlinkat, AT_FDCWD, temporary_path, 0);
    return writer.error;
}

unsigned snapshot_write_next(void) {
    char path[PATH_MAX];
    unsigned number = choose_number(path);
    long error = write_file(path, number);
    if (error)
        diagnostics_queue_file_error("write the snapshot", path, error,
                                     "; `heaptap snapshot` may still work");
    return error ? 0 : number;
}

void snapshot_write_recurring(enum snapshot_cause cause) {
    snapshots.is_writing_recurring = true;
    unsigned number = snapshot_write_next();
    snapshots.is_writing_recurring = false;
    if (number)
        array_push(&snapshots.kept[cause], number);
    if (snapshots.kept[cause].count <= session.setup.settings->keep)
        return;
    unsigned *numbers = snapshots.kept[cause].items;
    char path[PATH_MAX];
    if (format_snapshot_path(path, numbers[0]))
        RAW_SYSCALL(unlinkat, AT_FDCWD, path, 0);
    memmove(numbers, numbers + 1, --snapshots.kept[cause].count * sizeof *numbers);
}

static enum control_result write_response(bool is_numbered) {
    char path[PATH_MAX] = "";
    unsigned number = is_numbered ? choose_number(path) : 0;
    memcpy(control->text, path, sizeof path);
    if (is_numbered && write_file(path, number) == 0)
        return CONTROL_IN_FILE;
    struct snapshot_writer writer = {CONTROL_DESCRIPTOR, CONTROL_BYTES, .number = number};
    write_snapshot(&writer);
    control->length = writer.offset - CONTROL_BYTES;
    if (!writer.error)
        return CONTROL_IN_MEMFD;
    snprintf(control->text, sizeof control->text, "%s",
             writer.error == -ECANCELED ? "its trace has ended"
                                        : strerrordesc_np((int)-writer.error));
    return CONTROL_FAILED;
}

void snapshot_handle_control_request(void) {
    uint32_t request_sequence = control->request_sequence;
    if (request_sequence == control->response_sequence || control->kind == CONTROL_DETACH)
        return;
    control->result = write_response(control->kind == CONTROL_SNAPSHOT);
    control->response_sequence = request_sequence;
    futex_wake(&control->response_sequence, INT_MAX);
}
