#include "live/output/trace_file.h"

#include "live/output/file.h"
#include "live/output/tree_limit.h"
#include "live/session/session.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/timeouts.h"
#include "shared/encoding/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

enum { MAX_IDLE_QUEUE_BYTES = 256 * 1024, SLOT_SLACK_DIVISOR = 32 };

static char path[PATH_MAX];
static struct trace_file {
    bool exists, is_regular;
    int descriptor;
    struct stat file;
    byte_array queue;
    size_t queue_written;
    size_t queue_batch_end; /* the bytes up to here are written together, and then published */
    uint64_t end;           /* the file offset of the queue */
    uint64_t max_end;       /* the file's length, unless it has checkpoints */
    uint64_t data_start, section_offset; /* of the first section written, and of the current one */
    uint64_t section_stream_offset, published_stream_bytes;
    bool has_wrapped; /* so the header must point to the current section */
    uint64_t slots_start, checkpoint_offset, checkpoint_bytes,
        slot_bytes; /* 0 before a checkpoint */
} output;

void trace_file_after_fork(void) {
    output = (struct trace_file){};
}

void trace_file_release(void) {
    array_free(&output.queue);
    trace_file_after_fork();
}

bool trace_file_exists(void) {
    return output.exists;
}

bool trace_file_has_checkpoint(void) {
    return output.slots_start != 0;
}

bool trace_file_is_regular(void) {
    return output.is_regular;
}

uint64_t trace_file_get_stream_bytes(void) {
    return output.published_stream_bytes;
}

uint64_t trace_file_get_size(void) {
    return output.slots_start ? output.slots_start + 2 * output.slot_bytes : output.max_end;
}

uint64_t trace_file_get_written_bytes(void) {
    return output.data_start + output.published_stream_bytes + 2 * output.slot_bytes;
}

const char *trace_file_get_path(void) {
    return path;
}

int trace_file_get_descriptor(void) {
    return output.descriptor;
}

void trace_file_set_descriptor(int descriptor) {
    output.descriptor = descriptor;
    if (output.end > 0)
        RAW_SYSCALL(lseek, descriptor, output.end, SEEK_SET);
    /* Tells `heaptap run` that the trace is still being written. */
    RAW_SYSCALL(flock, descriptor, LOCK_EX | LOCK_NB);
}

bool trace_file_create(void) {
    long descriptor = file_create_trace(path);
    if (descriptor < 0) {
        diagnostics_queue_file_error("create", path, descriptor, "; the program runs untraced");
        return false;
    }
    RAW_SYSCALL(fstat, descriptor, &output.file);
    output.exists = true;
    output.is_regular = S_ISREG(output.file.st_mode);
    trace_file_set_descriptor((int)descriptor);
    unsigned char header[TRACE_HEADER_BYTES + MEMBER_CHUNK_BYTES];
    trace_encode_file_header(0, 0, header);
    tree_limit_encode_member(nullptr, header + TRACE_HEADER_BYTES);
    byte_array_append(&output.queue, header,
                      output.is_regular ? sizeof header : TRACE_HEADER_BYTES);
    output.data_start = output.section_offset = output.queue_batch_end = output.queue.count;
    session.is_output_append_only = !output.is_regular;
    return true;
}

long trace_file_reopen(void) {
    long descriptor = RAW_SYSCALL(openat, AT_FDCWD, path,
                                  O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    struct stat file = {};
    if (descriptor < 0 || (RAW_SYSCALL(fstat, descriptor, &file) == 0 &&
                           file.st_dev == output.file.st_dev && file.st_ino == output.file.st_ino))
        return descriptor;
    RAW_SYSCALL(close, descriptor);
    return -ESTALE;
}

void trace_file_append(byte_array *bytes) {
    if (output.queue_written > output.queue.count / 2) {
        output.queue.count -= output.queue_written;
        memmove(output.queue.items, output.queue.items + output.queue_written, output.queue.count);
        output.queue_batch_end -= output.queue_written;
        output.queue_written = 0;
    }
    byte_array_append(&output.queue, bytes->items, bytes->count);
    bytes->count = 0;
}

static bool write_bytes(enum file_write_mode mode, const void *bytes, size_t length,
                        uint64_t offset, size_t *written) {
    long error = file_write(output.descriptor, mode, bytes, length, offset, written);
    if (error && error != -EAGAIN)
        diagnostics_queue_file_error("write", path, error, "; the trace may be incomplete");
    return !error;
}

static void clear_queue(void) {
    output.queue.count = output.queue_written = output.queue_batch_end = 0;
    if (output.queue.capacity > MAX_IDLE_QUEUE_BYTES)
        array_free(&output.queue);
}

/* The header is one small write, so a kill leaves either the old one or the new. */
static bool write_header(uint64_t offset, uint64_t bytes) {
    size_t written = 0;
    unsigned char header[TRACE_HEADER_BYTES];
    trace_encode_file_header(offset, bytes, header);
    return write_bytes(FILE_AT_OFFSET, header, sizeof header, 0, &written);
}

static uint64_t get_maximum(uint64_t one, uint64_t other) {
    return one > other ? one : other;
}

void trace_file_end_member(const struct member_totals *totals) {
    unsigned char chunk[MEMBER_CHUNK_BYTES];
    size_t written = 0;
    tree_limit_encode_member(totals, chunk);
    if (output.is_regular)
        file_write(output.descriptor, FILE_AT_OFFSET, chunk, sizeof chunk, TRACE_HEADER_BYTES,
                   &written);
}

/* --- The stream, a ring of sections --- */

/* Returns the link of the continuation that starts at `index` in the queue, or NULL. */
static unsigned char *find_link(size_t index) {
    unsigned char *chunk = output.queue.items + index;
    size_t next = index + get_chunk_size(chunk);
    return chunk[0] == CHUNK_SECTION && next < output.queue.count &&
                   output.queue.items[next] == CHUNK_LINK
               ? output.queue.items + next
               : nullptr;
}

/* A continuation's checkpoint is a batch of its own: until it is complete, the previous section
 * must not be overwritten. */
static size_t find_batch_end(size_t index) {
    for (bool ends_batch = false; !ends_batch;) {
        ends_batch = output.queue.items[index] == CHUNK_CHECKPOINT_END;
        index += get_chunk_size(output.queue.items + index);
        ends_batch |= index == output.queue.count || find_link(index);
    }
    return index;
}

/* Continues at the start of the file, over the oldest sections. Any after the current one are
 * older still, so the file is truncated there. */
static void wrap_around(void) {
    unsigned char header[TRACE_HEADER_BYTES];
    trace_encode_file_header(output.section_offset, output.end - output.section_offset, header);
    if (RAW_SYSCALL(pwrite64, output.descriptor, header, sizeof header, 0) != sizeof header) {
        session.is_output_append_only = true;
        return;
    }
    output.has_wrapped = true;
    if (RAW_SYSCALL(lseek, output.descriptor, output.data_start, SEEK_SET) < 0) {
        session.is_output_append_only = true;
        return;
    }
    RAW_SYSCALL(ftruncate, output.descriptor, output.end);
    output.max_end = output.end;
    output.end = output.data_start;
}

/* Chooses the offset of a continuation, and completes its link. */
static void place_section(unsigned char *link_chunk, uint64_t checkpoint_bytes) {
    struct section_link link = {read_fixed(link_chunk + FIXED_CHUNK_PREFIX_BYTES, 8),
                                output.section_offset, output.end - output.section_offset};
    trace_encode_fixed_chunk(CHUNK_LINK, &link, sizeof link, link_chunk);
    /* A section ends with the first drain after it is full, so its length varies. */
    uint64_t limit_bytes = session.size_limit_bytes;
    uint64_t expected_bytes =
        get_maximum(link.previous_bytes, limit_bytes / SECTIONS_PER_FILE) * 5 / 4;
    if (output.is_regular && output.end + expected_bytes > limit_bytes &&
        output.data_start + checkpoint_bytes <= output.section_offset)
        wrap_around();
    output.section_offset = output.end;
    output.section_stream_offset = link.stream_offset;
}

void trace_file_shrink(void) {
    uint64_t limit_bytes = session.size_limit_bytes;
    if (output.slots_start)
        return;
    if (output.end > limit_bytes)
        session.is_rotation_requested = true;
    else if (RAW_SYSCALL(ftruncate, output.descriptor, limit_bytes) == 0)
        output.max_end = limit_bytes;
}

static bool write_batch(void) {
    size_t written = 0;
    bool is_complete =
        write_bytes(FILE_APPEND, output.queue.items + output.queue_written,
                    output.queue_batch_end - output.queue_written, output.end, &written);
    output.queue_written += written;
    output.end += written;
    output.max_end = get_maximum(output.max_end, output.end);
    uint64_t section_bytes = output.end - output.section_offset;
    uint64_t stream_bytes = output.section_stream_offset + section_bytes;
    if (!is_complete || (output.has_wrapped && stream_bytes != output.published_stream_bytes &&
                         !write_header(output.section_offset, section_bytes)))
        return false;
    output.published_stream_bytes = stream_bytes;
    return true;
}

bool trace_file_flush(void) {
    while (write_batch()) {
        size_t begin = output.queue_batch_end;
        if (begin == output.queue.count) {
            clear_queue();
            return true;
        }
        output.queue_batch_end = find_batch_end(begin);
        if (find_link(begin))
            place_section(find_link(begin), output.queue_batch_end - begin);
    }
    return false;
}

bool trace_file_flush_with_timeout(void) {
    for (unsigned idle_ms = 0; idle_ms < STALL_TIMEOUT_MS; idle_ms++) {
        uint64_t previous_end = output.end;
        if (trace_file_flush())
            return true;
        if (output.is_regular)
            return false;
        idle_ms = output.end == previous_end ? idle_ms : 0;
        sleep_for_ns(MILLISECOND_NS);
    }
    diagnostics_queue_file_error("write", path, -EAGAIN,
                                 "; nobody reads the pipe, and the trace is incomplete");
    return false;
}

/* --- Checkpoints --- */

static bool write_checkpoint(const byte_array *checkpoint, uint64_t offset) {
    size_t written = 0;
    if (!write_bytes(FILE_AT_OFFSET, checkpoint->items, checkpoint->count, offset, &written) ||
        !write_header(offset, checkpoint->count))
        return false;
    output.checkpoint_offset = offset;
    output.checkpoint_bytes = checkpoint->count;
    return true;
}

/* Checkpoints alternate between two slots of equal size, so that the previous one stays intact for
 * a reader that has just opened the file. The file's size follows the largest checkpoint. */
static bool write_to_other_slot(const byte_array *checkpoint) {
    uint64_t first = output.slots_start;
    uint64_t last_end = output.checkpoint_offset + output.checkpoint_bytes;
    if (checkpoint->count > output.slot_bytes)
        output.slot_bytes = checkpoint->count + checkpoint->count / SLOT_SLACK_DIVISOR;
    uint64_t second = first + output.slot_bytes;
    if (output.checkpoint_bytes == 0 || first + checkpoint->count <= output.checkpoint_offset) {
        if (!write_checkpoint(checkpoint, first))
            return false;
    } else if (!write_checkpoint(checkpoint, get_maximum(last_end, second)) ||
               (last_end > second && !write_checkpoint(checkpoint, first))) {
        return false;
    }
    if (second + output.slot_bytes <= file_get_size_limit())
        RAW_SYSCALL(ftruncate, output.descriptor, second + output.slot_bytes);
    return true;
}

static bool replace_checkpoint_in_file(const byte_array *checkpoint, bool is_last) {
    if (output.slots_start == 0) {
        trace_file_flush();
        clear_queue();
        output.slots_start = get_maximum(output.max_end, output.data_start);
        output.has_wrapped = false;
    }
    bool written = write_to_other_slot(checkpoint);
    /* On a full disk, overwrite the stream: the totals of the checkpoint are more useful. */
    if (!written && output.slots_start >= output.data_start + 2 * checkpoint->count) {
        output.slots_start = output.data_start;
        written = write_checkpoint(checkpoint, output.slots_start);
    }
    if (!written || !is_last)
        return written;
    output.end = output.slots_start + checkpoint->count;
    if (output.checkpoint_offset != output.slots_start &&
        !write_checkpoint(checkpoint, output.slots_start))
        return false;
    /* A length of 0 permits appending, and is valid only if the stale bytes were truncated. */
    return RAW_SYSCALL(ftruncate, output.descriptor, output.end) == 0 &&
           RAW_SYSCALL(lseek, output.descriptor, output.end, SEEK_SET) >= 0 &&
           write_header(output.slots_start, 0);
}

bool trace_file_replace_checkpoint(byte_array *checkpoint, bool is_last) {
    if (output.is_regular)
        return replace_checkpoint_in_file(checkpoint, is_last);
    /* A pipe cannot be overwritten, so it gets only the last checkpoint. */
    if (is_last)
        trace_file_append(checkpoint);
    return true;
}
