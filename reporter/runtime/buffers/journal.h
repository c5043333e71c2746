/* The pool of segments that ring buffers and the session's commits are written into, and channels
 * made of them. The pool is a shared mapping of the journal file if there is one, and otherwise
 * anonymous memory. A forked child inherits neither. Thread-safe. Signals are blocked while the
 * pool's mutex is held, so no caller waits for a thread that a signal handler has suspended. */
#pragma once
#include "runtime/buffers/memory_orders.h"
#include "shared/decoder/journal_format.h"

/* The address space that the pool starts with; the file must be at least this large. */
enum { JOURNAL_INITIAL_BYTES = 128 * JOURNAL_SEGMENT_BYTES };

/* Maps the pool, from a sparse file of `file_bytes`, or anonymously if `descriptor` is negative.
 * Until then no segment can be allocated. Returns whether the file is in use. */
bool journal_start(int descriptor, uint64_t file_bytes, uint64_t process_uid);
bool journal_is_started(void);
/* Whether what is written to the pool can be recovered after the process has died. */
bool journal_is_durable(void);
/* Makes readers ignore the file from now on. The pool stays usable. */
void journal_invalidate(void);
/* Never NULL. Before journal_start, and for an anonymous pool, the header is in private memory. */
struct journal_header *journal_get_header(void);
void journal_count_lost_event(void);
/* Copies detected_process_flags to the header, so that they survive the process. */
void journal_store_process_flags(void);

/* The pool cannot extend the file. The thread that has its descriptor keeps it larger than the
 * mapped size, and reports each new size. */
uint64_t journal_get_mapped_bytes(void);
void journal_set_file_size(uint64_t file_bytes);
/* The size of the pool's written pages: file-backed if `in_file`, otherwise anonymous. */
uint64_t journal_get_resident_bytes(bool in_file);
bool journal_contains(uintptr_t address);
/* Frees the pages and disk blocks of the segments that have stayed free since the previous call.
 * One thread at a time. */
void journal_trim(void);
/* In a forked child. With `may_be_in_use`, a signal handler forked while its thread was writing a
 * record, so anonymous memory is mapped at the pool's old addresses for that write to finish. */
void journal_after_fork(bool may_be_in_use);
/* Unmaps the pool, which no thread may use any more. Every channel becomes invalid. */
void journal_release(void);

/* One thread appends at `newest`; another may release from `oldest`. A zeroed one is closed. */
struct channel {
    uint64_t id;
    struct journal_segment *oldest;
    _Atomic(struct journal_segment *) newest;
    uint64_t start_position; /* of its first segment */
};

/* The next four return false if there is no memory. */
bool channel_open(struct channel *channel, bool is_ring);
bool channel_add_segment(struct channel *channel);
/* Makes `segment` writable up to `end`, and stores the end of its writable part in *limit. */
bool segment_make_writable(struct journal_segment *segment, const unsigned char *end,
                           unsigned char **limit);
bool channel_append(struct channel *channel, const void *bytes, size_t length);
uint64_t channel_get_length(const struct channel *channel);
/* Frees the segments that lie wholly before `position`, and returns how many. */
uint32_t channel_release(struct channel *channel, uint64_t position);
void channel_close(struct channel *channel);
