#include "live/session/journal_commit.h"

#include "live/session/session.h"
#include "runtime/buffers/ring.h"
#include "runtime/code_map/call_sites.h"

/* A commit's cost is proportional to its size. So one is due only if it frees enough segments, or
 * if enough time has passed, relative to the size of the previous one. Likewise, the log restarts
 * only after it has grown relative to its initial size and that of the totals. */
enum {
    MIN_FREED_SEGMENTS = 16,
    FREED_BYTES_PER_COMMIT_BYTE = 4,
    NS_PER_COMMIT_BYTE = 1000,
    NS_PER_IDLE_THREAD = 500 * 1000,
    MIN_LOG_RESTART_BYTES = 512 * 1024,
    LOG_GROWTH_FACTOR = 4,
};

static struct commit_state {
    struct channel commit, totals, log; /* those that the current commit refers to */
    struct journal_commit fields;
    ARRAY(struct channel) closed_channels;
    byte_array buffer, log_chunks;
    uint64_t change_count, time_ns; /* the decoder's, at the current commit */
    uint64_t section_offset;        /* the session's, likewise */
    uint64_t initial_log_bytes, initial_block_count;
} state;

void journal_commit_after_fork(void) {
    state = (struct commit_state){};
}

void journal_commit_release(void) {
    array_free(&state.closed_channels);
    array_free(&state.buffer);
    array_free(&state.log_chunks);
    journal_commit_after_fork();
}

void journal_commit_close_channel(const struct channel *channel) {
    array_push(&state.closed_channels, *channel);
}

static void append_to_log(const unsigned char *bytes, size_t length) {
    if ((!state.log.id && !channel_open(&state.log, false)) || !state.log.newest ||
        !channel_append(&state.log, bytes, length))
        journal_invalidate();
}

void journal_commit_log_stream(void) {
    if (!journal_is_durable() || state.totals.id)
        return;
    size_t logged_bytes = channel_get_length(&state.log) - session.removed_stream_bytes;
    if (logged_bytes < session.stream.count)
        append_to_log(session.stream.items + logged_bytes, session.stream.count - logged_bytes);
}

/* Moves state.buffer, with a checksum, to a new channel. The caller closes the old one. */
static void store_buffer(struct channel *channel) {
    serializer_append_checksum(&state.buffer);
    if (!channel_open(channel, false) ||
        !channel_append(channel, state.buffer.items, state.buffer.count))
        journal_invalidate();
    state.buffer.count = 0;
    if (state.buffer.capacity > MIN_LOG_RESTART_BYTES)
        array_free(&state.buffer);
}

static void flush_log(void) {
    recorder_flush(session.decoder.recorder);
    journal_commit_log_stream();
    append_to_log(state.log_chunks.items, state.log_chunks.count);
    array_free(&state.log_chunks);
}

/* In live mode the log would grow without bound, so it starts again from the current totals. */
static void restart_log(void) {
    recorder_stop_stream(session.decoder.recorder);
    state.log_chunks.count = 0;
    recorder_start_log(session.decoder.recorder, &(struct serializer){&state.buffer},
                       &state.log_chunks);
    store_buffer(&state.totals);
    state.log = (struct channel){};
    flush_log();
    state.initial_log_bytes = channel_get_length(&state.log);
    state.initial_block_count = recorder_count_live_blocks(session.decoder.recorder);
}

/* A new log starts with the live blocks, so its size falls with their number. */
static bool is_log_restart_due(void) {
    if (!state.totals.id || channel_get_length(&state.log) < MIN_LOG_RESTART_BYTES ||
        recorder_is_writing_checkpoint(session.decoder.recorder))
        return false;
    uint64_t block_count = recorder_count_live_blocks(session.decoder.recorder);
    uint64_t freed_count =
        block_count < state.initial_block_count ? state.initial_block_count - block_count : 0;
    double freed_fraction = (double)freed_count / (double)(state.initial_block_count + 1);
    uint64_t expected_bytes = (uint64_t)((double)state.initial_log_bytes * (1 - freed_fraction));
    return channel_get_length(&state.log) >
           MIN_LOG_RESTART_BYTES +
               LOG_GROWTH_FACTOR * (channel_get_length(&state.totals) + expected_bytes);
}

static void serialize_commit(void) {
    struct decoder *decoder = &session.decoder;
    struct journal_commit *fields = &state.fields;
    uint64_t log_end = channel_get_length(&state.log), written = session.written_stream_bytes;
    *fields = (struct journal_commit){call_sites_get_journal_channel(),
                                      state.totals.id,
                                      state.log.id,
                                      state.totals.id ? 0 : (written < log_end ? written : log_end),
                                      log_end,
                                      session.reported_lost_count,
                                      fields->closed_channels};
    fields->closed_channels.count = 0;
    for (size_t i = 0; i < state.closed_channels.count; i++)
        array_push(&fields->closed_channels, state.closed_channels.items[i].id);
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++) {
        struct thread_decoder *thread = decoder->threads.items[i];
        thread->position = ring_get_position(thread->source, &thread->input);
    }
    struct serializer serializer = {&state.buffer};
    journal_commit_serialize(fields, &serializer);
    decoder_serialize(decoder, &serializer);
}

static void write_commit(void) {
    struct channel old_channels[] = {state.commit, state.totals, state.log};
    bool restarts_log = !recorder_is_encoding(session.decoder.recorder) || is_log_restart_due();
    (restarts_log ? restart_log : flush_log)();
    serialize_commit();
    store_buffer(&state.commit);
    /* The commit point: recovery reads the previous commit before this store, the new one after. */
    journal_get_header()->commit_channel = state.commit.id;
    /* Unless the log restarted, the new commit still refers to the old totals and log. */
    for (size_t i = 0; i < (restarts_log ? COUNT_OF(old_channels) : 1); i++)
        channel_close(&old_channels[i]);
    channel_release(&state.log, state.fields.log_begin);
    state.change_count = session.decoder.change_count;
    state.time_ns = session.decoder.time_ns;
    state.section_offset = session.section_offset;
}

static bool is_commit_due(bool if_changed) {
    const struct decoder *decoder = &session.decoder;
    uint64_t commit_bytes = channel_get_length(&state.commit);
    size_t segment_count = state.closed_channels.count;
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++) {
        const struct ring *ring = decoder->threads.items[i]->source;
        segment_count += ring->read_segment_count - ring->released_segment_count;
    }
    /* A new section may overwrite the one from which the current commit continues. */
    return !state.commit.id || !recorder_is_encoding(decoder->recorder) || is_log_restart_due() ||
           state.section_offset != session.section_offset ||
           segment_count >= MIN_FREED_SEGMENTS + commit_bytes * FREED_BYTES_PER_COMMIT_BYTE /
                                                     JOURNAL_SEGMENT_BYTES ||
           (if_changed && decoder->change_count != state.change_count &&
            decoder->time_ns - state.time_ns >=
                commit_bytes * NS_PER_COMMIT_BYTE + decoder->idle_count * NS_PER_IDLE_THREAD);
}

void journal_commit_if_due(bool if_changed) {
    struct decoder *decoder = &session.decoder;
    if (journal_is_durable()) {
        if (if_changed)
            journal_get_header()->last_seen_ns = decoder->time_ns;
        if (!is_commit_due(if_changed))
            return;
        write_commit();
    } else if (state.totals.id) {
        recorder_stop_stream(decoder->recorder);
    }
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++)
        ring_release(decoder->threads.items[i]->source);
    while (state.closed_channels.count > 0)
        channel_close(&state.closed_channels.items[--state.closed_channels.count]);
}
