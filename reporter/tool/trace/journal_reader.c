#include "tool/trace/journal_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

static int compare_segments(const void *left, const void *right) {
    const struct segment_entry *first = left, *second = right;
    if (first->channel != second->channel)
        return first->channel < second->channel ? -1 : 1;
    return (first->position > second->position) - (first->position < second->position);
}

/* Returns the offset of the next segment after `offset` that is not a hole, or -1. */
static off_t find_next_segment(int descriptor, off_t offset) {
    offset = lseek(descriptor, offset + JOURNAL_SEGMENT_BYTES, SEEK_DATA);
    return offset < 0 ? -1 : offset - offset % JOURNAL_SEGMENT_BYTES;
}

static void list_segments(struct journal_reader *reader) {
    struct journal_segment segment;
    for (off_t offset = 0; (offset = find_next_segment(reader->descriptor, offset)) >= 0 &&
                           pread(reader->descriptor, &segment, JOURNAL_SEGMENT_HEADER_BYTES,
                                 offset) == JOURNAL_SEGMENT_HEADER_BYTES;) {
        uint64_t length = (uintptr_t)segment.end - (uintptr_t)segment.begin;
        if (segment.backed_bytes && segment.channel && length <= sizeof segment.data)
            array_push(&reader->segments,
                       (struct segment_entry){segment.channel, segment.position, length,
                                              (uint64_t)offset + JOURNAL_SEGMENT_HEADER_BYTES});
    }
    if (reader->segments.count > 0)
        qsort(reader->segments.items, reader->segments.count, sizeof(struct segment_entry),
              compare_segments);
}

/* False if the process is running. After its death, a heap scan's subprocess may still hold the
 * lock briefly, so this polls while is_starting_scanner is set. */
static bool try_lock(int descriptor) {
    enum { POLL_INTERVAL_US = 10'000, MAX_POLL_COUNT = 300 };
    struct journal_header header;
    for (int poll_count = 0; flock(descriptor, LOCK_SH | LOCK_NB) != 0; poll_count++) {
        if (poll_count == MAX_POLL_COUNT ||
            pread(descriptor, &header, sizeof header, 0) != sizeof header ||
            !header.is_starting_scanner)
            return false;
        usleep(POLL_INTERVAL_US);
    }
    return true;
}

static enum journal_status report_unreadable(struct journal_reader *reader, const char *cause) {
    error_set(&reader->error, "cannot recover its last events from %s: %s", reader->path, cause);
    return JOURNAL_UNREADABLE;
}

enum journal_status journal_reader_open(struct journal_reader *reader, const char *trace_path) {
    *reader = (struct journal_reader){.descriptor = -1};
    char real_path[PATH_MAX];
    if (!realpath(trace_path, real_path) || !journal_make_path(reader->path, real_path))
        return JOURNAL_ABSENT;
    reader->descriptor = open(reader->path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (reader->descriptor < 0)
        return errno == ENOENT || errno == ENAMETOOLONG
                   ? JOURNAL_ABSENT
                   : report_unreadable(reader, strerror(errno));
    /* The process takes its lock before it writes the header, and would fail if we held ours. */
    struct journal_header header = {};
    if (pread(reader->descriptor, &header, sizeof header, 0) <= 0 || !header.process_uid)
        return JOURNAL_ABSENT;
    if (!try_lock(reader->descriptor))
        return JOURNAL_IN_USE;
    if (pread(reader->descriptor, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic + 1, &JOURNAL_MAGIC[1], sizeof header.magic - 1) != 0)
        return report_unreadable(reader, "it is corrupt, or needs a newer heaptap");
    if (!header.magic[0] || !header.commit_channel)
        return JOURNAL_INVALID;
    reader->process_uid = header.process_uid;
    reader->commit_channel = header.commit_channel;
    reader->lost_event_count = header.lost_event_count;
    reader->process_flags = header.process_flags;
    reader->last_seen_ns = header.last_seen_ns;
    list_segments(reader);
    return JOURNAL_VALID;
}

void journal_reader_close(struct journal_reader *reader) {
    if (reader->descriptor >= 0)
        close(reader->descriptor);
    array_free(&reader->segments);
}

/* Returns the index of the first segment whose channel is above `channel`. */
static size_t find_upper_bound(const struct journal_reader *reader, uint64_t channel) {
    return channel == UINT64_MAX ? reader->segments.count
                                 : FIND_LOWER_BOUND(reader->segments.items, reader->segments.count,
                                                    channel, channel + 1);
}

uint64_t journal_reader_find_next_channel(const struct journal_reader *reader, uint64_t previous) {
    size_t index = find_upper_bound(reader, previous);
    return index < reader->segments.count ? reader->segments.items[index].channel : 0;
}

bool journal_reader_read_channel(const struct journal_reader *reader, uint64_t channel,
                                 uint64_t position, byte_array *bytes) {
    bool is_found = false;
    for (size_t i = find_upper_bound(reader, channel - 1), end = find_upper_bound(reader, channel);
         i < end; i++) {
        const struct segment_entry *segment = &reader->segments.items[i];
        if (segment->position > position)
            return false;
        uint64_t skipped_bytes = position - segment->position;
        if (skipped_bytes > segment->length)
            continue;
        size_t length = segment->length - skipped_bytes;
        array_reserve(bytes, bytes->count + length + 1);
        if (pread(reader->descriptor, bytes->items + bytes->count, length,
                  (off_t)(segment->file_offset + skipped_bytes)) != (ssize_t)length)
            return false;
        bytes->count += length;
        position += length;
        is_found = true;
    }
    return is_found;
}
