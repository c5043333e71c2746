/* The pipeline of a traced process: consumes events, and produces the bytes of a trace.
 *
 * It always keeps what a snapshot needs (each live sample, the totals and the peak by context, a
 * bounded timeline). While streaming, it also encodes every event. It makes no system call and
 * takes no lock: the caller serializes the calls, and does all I/O. */
#pragma once
#include "shared/core/event.h"
#include "shared/core/model.h"
#include "shared/encoding/format.h"
#include "shared/encoding/serializer.h"
#include "shared/pipeline/profile.h"

struct recorder;

/* `query` may be NULL, and must outlive the recorder. Before the first event, the caller adds one
 * process to the model, which gets id 1. */
struct recorder *recorder_new(const struct query *query);
void recorder_free(struct recorder *recorder);
/* The model is replaced by recorder_compact and recorder_reset_after_fork. */
struct model *recorder_get_model(struct recorder *recorder);

/* False for the free of a block that is not live, which is then ignored. */
bool recorder_record_event(struct recorder *recorder, const struct event *event);
/* The same for each change of `batch`, until one is ignored. Returns that one, or batch->end.
 * The recorder must have no filter. */
const struct block_change *recorder_record_batch(struct recorder *recorder,
                                                 const struct block_batch *batch);
bool recorder_has_filter(const struct recorder *recorder);
/* The estimated size of the live heap blocks and mappings that pass the filter. */
uint64_t recorder_get_live_bytes(const struct recorder *recorder);
/* The same without the mappings. */
uint64_t recorder_get_heap_bytes(const struct recorder *recorder);
/* The number of live samples, including those that the filter rejects. */
size_t recorder_count_live_blocks(const struct recorder *recorder);
/* Finds live block `id`, even if the filter rejects it. */
bool recorder_find_block(struct recorder *recorder, uint64_t id, struct block *block);
/* The totals of the blocks that have passed the filter, as if the process ended now. */
struct live_summary recorder_get_summary(struct recorder *recorder);
/* The totals that outlast the trace, if its tree's size limit removes it. */
struct member_totals recorder_get_member_totals(struct recorder *recorder);

/* Starts an unfiltered stream, without a file header, with the process and its live blocks. Chunks
 * are appended to `out` as they fill; the caller may empty `out` between calls. */
void recorder_start_stream(struct recorder *recorder, byte_array *out);
/* Starts the stream's next section, a continuation, which can be read without the earlier ones. The
 * recorder must have no filter. `stream_offset` is the total length of the earlier sections. */
void recorder_continue_stream(struct recorder *recorder, uint64_t stream_offset, byte_array *out);
/* Appends to an existing section, which has exactly the definitions of the recorder's model. */
void recorder_resume_stream(struct recorder *recorder, byte_array *out);
/* Extends the stream's time index. The second is cheap, and ends only a partition that is full. */
void recorder_end_partition(struct recorder *recorder);
void recorder_end_partition_if_due(struct recorder *recorder);
/* Appends the partially filled chunks to the output. */
void recorder_flush(struct recorder *recorder);
void recorder_stop_stream(struct recorder *recorder);
bool recorder_is_streaming(const struct recorder *recorder);

/* A log lets another recorder continue from this one's state, for a process that does not stream.
 * It is written like a stream, and `totals` receives all else that the recorder holds. */
void recorder_start_log(struct recorder *recorder, struct serializer *totals, byte_array *out);
/* Whether a stream or a log is being written. */
bool recorder_is_encoding(const struct recorder *recorder);
/* To continue, load the log's definitions into the model of a new recorder with the same query,
 * and then its totals with this function. It returns how many of the log's first events are live
 * blocks, which go to recorder_restore_block; the others go to recorder_record_event. */
uint64_t recorder_serialize_totals(struct recorder *recorder, struct serializer *serializer);
void recorder_restore_block(struct recorder *recorder, const struct block *block);

/* Appends a self-contained checkpoint: the body of a live-mode trace or of a snapshot. `end` is its
 * EVENT_END, or NULL if the process continues. */
void recorder_write_checkpoint(struct recorder *recorder, const struct event *end, byte_array *out);
/* The same, preceded by a file header. */
void recorder_write_file(struct recorder *recorder, const struct event *end, byte_array *out);
void recorder_write_file_header(byte_array *out);

/* recorder_write_checkpoint in three steps. The first returns NULL if it has written everything.
 * The second encodes the live blocks, which takes nearly all of the time, and is the only call that
 * needs no serialization: another thread may record events meanwhile. */
struct pending_checkpoint *recorder_begin_checkpoint(struct recorder *recorder,
                                                     const struct event *end, byte_array *out);
void recorder_encode_checkpoint(struct pending_checkpoint *pending);
void recorder_end_checkpoint(struct recorder *recorder, struct pending_checkpoint *pending);
bool recorder_is_writing_checkpoint(const struct recorder *recorder);

/* Once its tables have passed their limit: ends any stream or log, merges exited threads by name,
 * merges cold stacks into one, and moves to a new model. Returns whether it did. The ids of live
 * blocks stay; `threads` (of running threads, or 0) are remapped in place; all other model ids
 * become invalid. */
bool recorder_compact(struct recorder *recorder, uint32_t *threads, size_t thread_count);
bool recorder_is_compaction_due(const struct recorder *recorder);

/* In a forked child: discards the stream and all totals, and keeps the live blocks as inherited,
 * allocated at time 0 by one new thread `tid`, whose model id it returns. `process` replaces
 * process 1; its string ids refer to the old model. All other model ids become invalid. */
uint32_t recorder_reset_after_fork(struct recorder *recorder, const struct process *process,
                                   uint32_t tid);
