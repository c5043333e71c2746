/* The journal: a file beside a trace, mapped into the traced process, that holds what is not in the
 * trace yet. The kernel keeps it however the process ends. See docs/trace-format.md. */
#pragma once
#include "shared/encoding/serializer.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define JOURNAL_MAGIC "htapjnl1"

enum { JOURNAL_SEGMENT_BYTES = 16 * 1024, JOURNAL_SEGMENT_HEADER_BYTES = 64 };

/* The start of the file. It occupies one segment. */
struct journal_header {
    char magic[sizeof JOURNAL_MAGIC - 1];
    uint64_t process_uid;
    _Atomic uint64_t commit_channel;   /* holds the current commit; 0 if the journal is invalid */
    _Atomic uint64_t lost_event_count; /* since the process started */
    _Atomic uint64_t last_seen_ns;     /* the process was still running at this time */
    /* A heap scan's subprocess may hold the journal's lock for a moment after the process died. */
    _Atomic uint8_t is_starting_scanner;
    _Atomic uint32_t process_flags; /* those detected so far, which the commit may lack */
};

/* A channel is a sequence of bytes, stored in segments. Each thread's records are one channel,
 * whose id has this bit set. */
constexpr uint64_t JOURNAL_RING_CHANNEL = 1ULL << 48;
struct journal_segment {
    _Atomic uint64_t channel;     /* 0 while the segment is free */
    uint64_t position;            /* of data[0] in the channel */
    unsigned char *begin;         /* the address of `data` in the process */
    _Atomic(unsigned char *) end; /* of the valid data */

    /* The command reads only `backed_bytes` of these, which is 0 if the segment is unused. */
    _Atomic(struct journal_segment *) next;
    uint32_t backed_bytes; /* this many bytes of the segment can be written without SIGBUS */

    alignas(JOURNAL_SEGMENT_HEADER_BYTES) unsigned char data[JOURNAL_SEGMENT_BYTES -
                                                             JOURNAL_SEGMENT_HEADER_BYTES];
};

/* The start of a commit. The decoder's state follows, and then a checksum. */
struct journal_commit {
    uint64_t call_site_channel;
    /* The log holds the decoded events, as chunks of a stream section that ends at `log_end`. If
     * `totals_channel` is 0, the section's first `log_begin` bytes are in the trace file. Otherwise
     * the log is the entire section, and continues from those totals (recorder_start_log). */
    uint64_t totals_channel, log_channel, log_begin, log_end;
    uint64_t reported_lost_count;
    /* Channels of exited threads, whose segments may not have been freed yet. */
    ARRAY(uint64_t) closed_channels;
};

static inline void journal_commit_serialize(struct journal_commit *commit,
                                            struct serializer *serializer) {
    SERIALIZE(serializer, commit->call_site_channel);
    SERIALIZE(serializer, commit->totals_channel);
    SERIALIZE(serializer, commit->log_channel);
    SERIALIZE(serializer, commit->log_end);
    SERIALIZE_AT_MOST(serializer, commit->log_begin, commit->log_end);
    SERIALIZE(serializer, commit->reported_lost_count);
    SERIALIZE_COUNT(serializer, &commit->closed_channels);
    for (size_t i = 0; i < commit->closed_channels.count; i++)
        SERIALIZE(serializer, commit->closed_channels.items[i]);
}

/* The call site channel is a series of entries, each of one of these kinds. */
enum journal_entry_kind {
    /* Path and build id as lengths and bytes; file size; modification time. */
    JOURNAL_ENTRY_MODULE,
    JOURNAL_ENTRY_CALL_SITE,    /* Module; offset. */
    JOURNAL_ENTRY_STRING,       /* Length and bytes. Strings are numbered from 1. */
    JOURNAL_ENTRY_SCRIPT_FRAME, /* A call site too. Language; function and file as strings; line. */
    JOURNAL_ENTRY_MARKER,       /* A call site too. Its label as a length and bytes. */
};

/* "dir/.NAME.journal" for "dir/NAME". It is hidden so that a log rotation of all visible files does
 * not truncate it, which would raise SIGBUS in the process. False if the path is too long. */
static inline bool journal_make_path(char path[PATH_MAX], const char *trace_path) {
    const char *slash = strrchr(trace_path, '/');
    const char *name = slash ? slash + 1 : trace_path;
    return snprintf(path, PATH_MAX, "%.*s.%s.journal", (int)(name - trace_path), trace_path, name) <
           PATH_MAX;
}
