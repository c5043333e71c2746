/* Decompresses and decodes a stream on another thread, while the caller aggregates earlier events.
 * The batches are those that the caller would have read itself, in the same order. */
#pragma once
#include "tool/trace/reader.h"

struct read_ahead;

/* The thread owns `reader` until read_ahead_stop. If it finds corruption, it also modifies the
 * reader's sections and their trace. Returns NULL if a thread would not help, or cannot start. */
struct read_ahead *read_ahead_start(struct event_reader *reader);
/* Returns the next batch, which is valid until the next call. NULL at the end. */
const struct packed_batch *read_ahead_get_batch(struct read_ahead *queue);
/* Discards the unread batches, and frees `queue`, which may be NULL. */
void read_ahead_stop(struct read_ahead *queue);
