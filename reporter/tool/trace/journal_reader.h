/* Opens the journal that a dead process left beside its trace, and reads its channels. */
#pragma once
#include "shared/core/error.h"
#include "shared/decoder/journal_format.h"

struct segment_entry {
    uint64_t channel, position, length, file_offset;
};

struct journal_reader {
    char path[PATH_MAX];
    uint64_t process_uid, commit_channel, lost_event_count, last_seen_ns;
    uint32_t process_flags;
    struct error error;

    /* Private. */
    int descriptor;
    ARRAY(struct segment_entry) segments; /* by channel, then position */
};

enum journal_status {
    JOURNAL_ABSENT,     /* or its process has not initialized it yet */
    JOURNAL_UNREADABLE, /* `error` has the cause */
    JOURNAL_IN_USE,     /* its process is running */
    JOURNAL_INVALID,    /* its process finished the trace, or gave the journal up */
    JOURNAL_VALID,
};

/* journal_reader_close must follow, whatever the result. */
enum journal_status journal_reader_open(struct journal_reader *reader, const char *trace_path);
void journal_reader_close(struct journal_reader *reader);
/* Returns the lowest channel above `previous`, or 0. */
uint64_t journal_reader_find_next_channel(const struct journal_reader *reader, uint64_t previous);
/* Appends the channel's bytes from `position` on. False if any of them is missing. */
bool journal_reader_read_channel(const struct journal_reader *reader, uint64_t channel,
                                 uint64_t position, byte_array *bytes);
