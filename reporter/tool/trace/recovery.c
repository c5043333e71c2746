#include "tool/trace/recovery.h"

#include "shared/decoder/decoder.h"
#include "shared/encoding/writer.h"
#include "tool/support/atomic_file.h"
#include "tool/trace/journal_reader.h"
#include "tool/trace/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* Blocks of the rings' mmap records get sample ids above any that the process has used. */
constexpr uint64_t FIRST_RECOVERED_ID = 1ULL << 48;
/* Nine years. A record whose time is later has a corrupt timestamp. */
constexpr uint64_t MAX_RECORD_TIME_NS = 1ULL << 58;

struct recovery {
    struct decoder decoder; /* must be first: callbacks cast it to struct recovery */
    const struct journal_reader *journal;
    const struct recovery_options *options;
    struct journal_commit commit;
    struct query query;
    struct resolver resolver;
    struct id_remapper call_sites; /* from a model whose frames are the call sites */
    ARRAY(byte_array) rings;       /* by index in decoder.threads */
    uint64_t next_id;
    bool has_invalid_record;
    byte_array output;
};

/* --- The state at the commit --- */

/* Appends the stream's first `max_offset` bytes, except for those that were overwritten. Returns
 * the stream offset that follows them. */
static uint64_t append_stream(const struct loaded_file *file, uint64_t max_offset,
                              byte_array *bytes) {
    struct trace trace;
    uint64_t offset = 0;
    if (trace_open(&trace, file, &(struct error){}) && trace.sections.count > 0)
        for (const struct section *section = &array_last(&trace.sections); section;
             section = section->next) {
            uint64_t length = section->extent.end - section->extent.begin;
            offset = section->stream_offset;
            if (offset + length > max_offset)
                length = max_offset > offset ? max_offset - offset : 0;
            byte_array_append(bytes, file->bytes + section->extent.begin, length);
            offset += length;
            if (offset >= max_offset)
                break;
        }
    trace_close(&trace);
    return offset;
}

/* Stores a trace with the events before the commit. Returns false if any part is missing. */
static bool assemble_log(const struct recovery *recovery, const struct loaded_file *file,
                         byte_array *bytes) {
    const struct journal_commit *commit = &recovery->commit;
    array_extend(bytes, TRACE_HEADER_BYTES);
    trace_encode_file_header(0, 0, bytes->items);
    uint64_t offset = commit->totals_channel ? 0 : append_stream(file, commit->log_begin, bytes);
    if (offset < commit->log_begin || offset > commit->log_end)
        return false;
    size_t length = bytes->count + (commit->log_end - offset);
    journal_reader_read_channel(recovery->journal, commit->log_channel, offset, bytes);
    if (bytes->count < length)
        return false;
    bytes->count = length;
    return true;
}

static void forward_to_resolver(struct resolver *resolver, struct model *model,
                                const uint32_t *frames, size_t count) {
    const struct recovery *recovery =
        (const struct recovery *)((char *)resolver - offsetof(struct recovery, resolver));
    if (recovery->options->resolver)
        recovery->options->resolver->resolve(recovery->options->resolver, model, frames, count);
}

static bool parse_process_filter(struct recovery *recovery, struct section *section) {
    struct model *model = model_new();
    struct section definitions = *section;
    section_load(&definitions, model, false);
    struct error ignored;
    bool parsed = query_parse_live(
        &recovery->query, model_get_string(model, model->processes.items[1].filter), &ignored);
    section_unload(&definitions);
    model_free(model);
    return parsed;
}

/* The first `live_block_count` allocations are restored, without counting them. */
static void replay_events(struct recorder *recorder, struct event_reader *reader,
                          uint64_t live_block_count) {
    struct event events[128];
    for (size_t count; (count = event_reader_read(reader, events, COUNT_OF(events)));) {
        for (size_t i = 0; i < count; i++) {
            if (live_block_count > 0 && events[i].kind == EVENT_ALLOC) {
                recorder_restore_block(recorder, &events[i].block);
                live_block_count--;
            } else {
                recorder_record_event(recorder, &events[i]);
            }
        }
    }
    event_reader_end(reader);
}

static bool replay_section(struct recovery *recovery, struct section *section) {
    if (!parse_process_filter(recovery, section))
        return false;
    struct recorder *recorder = recovery->decoder.recorder = recorder_new(&recovery->query);
    struct model *model = recorder_get_model(recorder);
    /* As in the process, a block whose frames have no names may match the filter, and is kept. */
    recovery->resolver = (struct resolver){forward_to_resolver, true};
    model->resolver = &recovery->resolver;
    section_load(section, model, true);
    uint64_t live_block_count = 0;
    if (recovery->commit.totals_channel) {
        byte_array totals = {};
        journal_reader_read_channel(recovery->journal, recovery->commit.totals_channel, 0, &totals);
        struct serializer serializer = serializer_open_checked(&totals);
        live_block_count = recorder_serialize_totals(recorder, &serializer);
        array_free(&totals);
        if (serializer.failed)
            return false;
    }
    struct event_reader reader;
    if (section->head.kind == SECTION_CONTINUATION) {
        event_reader_begin_checkpoint(&reader, section, 0);
        replay_events(recorder, &reader, 0);
    }
    event_reader_begin(&reader, section, 0);
    replay_events(recorder, &reader, live_block_count);
    return true;
}

/* A stream is kept as it is, and its last section is extended. */
static bool replay_log(struct recovery *recovery, const struct loaded_file *file) {
    byte_array *bytes = &recovery->output;
    if (!assemble_log(recovery, file, bytes))
        return false;
    struct loaded_file log = {bytes->items, bytes->count};
    struct trace trace;
    bool replayed = trace_open(&trace, &log, &(struct error){}) && trace.sections.count == 1;
    struct section *last = trace.sections.items;
    while (replayed && last->next)
        last = last->next;
    replayed = replayed &&
               (last->head.kind == SECTION_STREAM || last->head.kind == SECTION_CONTINUATION) &&
               replay_section(recovery, last) && !trace.corruption.text[0];
    trace_close(&trace);
    if (!replayed)
        return false;
    if (recovery->commit.totals_channel)
        bytes->count = 0;
    else
        recorder_resume_stream(recovery->decoder.recorder, bytes);
    decoder_start(&recovery->decoder, recovery->decoder.recorder, 1);
    return true;
}

static uint32_t load_string(struct model *model, struct serializer *serializer) {
    byte_array characters = {};
    serialize_bytes(serializer, &characters);
    uint32_t id = model_intern_bytes(model, (const char *)characters.items, characters.count);
    array_free(&characters);
    return id;
}

static void load_module(struct model *call_sites, struct serializer *serializer) {
    struct module module = {load_string(call_sites, serializer)};
    module.build_id = load_string(call_sites, serializer);
    SERIALIZE(serializer, module.file_bytes);
    SERIALIZE(serializer, module.modified_ns);
    array_push(&call_sites->modules, module);
}

static void load_code_frame(struct model *call_sites, struct serializer *serializer) {
    struct frame frame = {.kind = FRAME_CODE};
    SERIALIZE_AT_MOST(serializer, frame.module, call_sites->modules.count - 1);
    SERIALIZE(serializer, frame.offset);
    if (!serializer->failed)
        array_push(&call_sites->frames, frame);
}

static void load_script_frame(struct model *call_sites, struct serializer *serializer,
                              const uint32_t *string_ids, size_t string_count) {
    struct frame frame = {.kind = FRAME_NAMED};
    struct location location = {};
    SERIALIZE_AT_MOST(serializer, frame.offset, LANGUAGE_COUNT - 1);
    location.function = string_ids[serialize_number(serializer, 0, string_count - 1)];
    location.file = string_ids[serialize_number(serializer, 0, string_count - 1)];
    SERIALIZE(serializer, location.line);
    if (serializer->failed)
        return;
    array_push(&call_sites->frames, frame);
    model_set_frame_locations(call_sites, (uint32_t)call_sites->frames.count - 1, &location, 1);
}

/* The last entry may be incomplete, but then no record refers to it. */
static void load_call_sites(const byte_array *bytes, struct model *call_sites) {
    struct serializer serializer = {nullptr, bytes->items, bytes->items + bytes->count};
    ARRAY(uint32_t) string_ids = {};
    array_push(&string_ids, 0);
    while (serializer.next < serializer.end && !serializer.failed) {
        uint64_t kind = serialize_number(&serializer, 0, JOURNAL_ENTRY_MARKER);
        if (kind == JOURNAL_ENTRY_MODULE)
            load_module(call_sites, &serializer);
        else if (kind == JOURNAL_ENTRY_CALL_SITE)
            load_code_frame(call_sites, &serializer);
        else if (kind == JOURNAL_ENTRY_STRING)
            array_push(&string_ids, load_string(call_sites, &serializer));
        else if (kind == JOURNAL_ENTRY_MARKER)
            array_push(&call_sites->frames, (struct frame){load_string(call_sites, &serializer),
                                                           .kind = FRAME_TRUNCATED});
        else
            load_script_frame(call_sites, &serializer, string_ids.items, string_ids.count);
    }
    array_free(&string_ids);
}

/* --- The records after the commit --- */

static uint32_t intern_call_site(struct decoder *decoder, uint32_t call_site) {
    struct recovery *recovery = (struct recovery *)decoder;
    return call_site < recovery->call_sites.from->frames.count
               ? remap_frame(&recovery->call_sites, call_site)
               : model_intern_truncated_frame(decoder->model);
}

static uint64_t reserve_ids(struct decoder *decoder) {
    return ((struct recovery *)decoder)->next_id += SAMPLE_ID_RANGE;
}

/* Supplies one record at a time, because its validity depends on the earlier records' effects. */
static bool refill_input(struct thread_decoder *thread) {
    struct recovery *recovery = (struct recovery *)thread->decoder;
    const byte_array *ring = &recovery->rings.items[thread->index];
    if (ring->count == 0)
        return false;
    const unsigned char *next = thread->input.next ? thread->input.next : ring->items;
    const struct record *record = (const struct record *)next;
    size_t available_bytes = (size_t)(ring->items + ring->count - next);
    if (available_bytes == 0)
        return false;
    struct clock_calibration clock = thread->decoder->clock;
    bool is_valid = decoder_is_valid_record(thread, record, available_bytes,
                                            recovery->call_sites.from->frames.count);
    if (is_valid)
        clock_extrapolate(&clock, record->timestamp);
    if (!is_valid || clock.latest.time_ns > MAX_RECORD_TIME_NS) {
        recovery->has_invalid_record = true;
        return false;
    }
    thread->decoder->clock = clock;
    thread->input = (struct record_range){next, next + record->bytes};
    return true;
}

static int compare_channels(const void *left, const void *right) {
    uint64_t first = *(const uint64_t *)left, second = *(const uint64_t *)right;
    return (first > second) - (first < second);
}

/* A ring whose channel is not listed in the commit belongs to a thread that started after it. */
static bool load_rings(struct recovery *recovery) {
    struct decoder *decoder = &recovery->decoder;
    typeof(recovery->commit.closed_channels) *known_channels = &recovery->commit.closed_channels;
    array_push(known_channels, 0);
    for (size_t i = 0; i < decoder->threads.count; i++)
        array_push(known_channels, decoder->threads.items[i]->channel);
    qsort(known_channels->items, known_channels->count, sizeof *known_channels->items,
          compare_channels);
    for (uint64_t channel = 0;
         (channel = journal_reader_find_next_channel(recovery->journal, channel));)
        if (channel & JOURNAL_RING_CHANNEL &&
            !bsearch(&channel, known_channels->items, known_channels->count, sizeof channel,
                     compare_channels))
            decoder_add_thread(decoder)->channel = channel;
    array_extend(&recovery->rings, decoder->threads.count);
    bool is_complete = true;
    /* The ring of an idle thread has segments only if the thread recorded after the commit. */
    for (size_t i = 0; i < decoder->threads.count; i++)
        is_complete &= journal_reader_read_channel(
                           recovery->journal, decoder->threads.items[i]->channel,
                           decoder->threads.items[i]->position, &recovery->rings.items[i]) ||
                       i < decoder->idle_count;
    decoder->idle_count = 0;
    return is_complete;
}

static struct event describe_termination(const struct recovery *recovery) {
    const struct decoder *decoder = &recovery->decoder;
    const struct process *process = &decoder->model->processes.items[1];
    int status = recovery->options->wait_status;
    struct event end = {EVENT_END, decoder->main_thread, decoder->time_ns,
                        .end = {TERMINATION_UNKNOWN}};
    if (process->pid != recovery->options->pid ||
        process->parent_pid != recovery->options->parent_pid)
        return end;
    end.end.termination_reason = WIFSIGNALED(status) ? TERMINATION_SIGNAL : TERMINATION_EXIT;
    end.end.detail = (uint32_t)(WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    return end;
}

static bool decode_rings(struct recovery *recovery) {
    struct decoder *decoder = &recovery->decoder;
    const struct journal_reader *journal = recovery->journal;
    if (!load_rings(recovery))
        return false;
    decoder->model->processes.items[1].flags |= journal->process_flags;
    decoder_run(decoder, UINT64_MAX, UINT64_MAX);
    if (journal->last_seen_ns > decoder->time_ns && journal->last_seen_ns < MAX_RECORD_TIME_NS)
        decoder->time_ns = round_down_to_tick(journal->last_seen_ns);
    /* A ring is read up to its first invalid record. The rest is at least one lost event. */
    uint64_t lost_count = journal->lost_event_count - recovery->commit.reported_lost_count +
                          recovery->has_invalid_record;
    if (lost_count)
        decoder_emit(decoder, &(struct event){EVENT_LOSS, .number = lost_count});
    struct event end = describe_termination(recovery);
    if (recorder_is_streaming(decoder->recorder)) {
        decoder_emit(decoder, &end);
        recorder_stop_stream(decoder->recorder);
    } else {
        recorder_write_file(decoder->recorder, &end, &recovery->output);
    }
    return true;
}

/* Returns the part of the journal that is corrupt, or NULL. */
static const char *run_recovery(struct recovery *recovery, const struct loaded_file *file,
                                struct model *call_sites, byte_array *commit_bytes) {
    const struct journal_reader *journal = recovery->journal;
    journal_reader_read_channel(journal, journal->commit_channel, 0, commit_bytes);
    struct serializer commit = serializer_open_checked(commit_bytes);
    journal_commit_serialize(&recovery->commit, &commit);
    if (commit.failed)
        return "its last commit";
    if (!replay_log(recovery, file))
        return "its log, or the part of the trace before that,";
    byte_array bytes = {};
    journal_reader_read_channel(journal, recovery->commit.call_site_channel, 0, &bytes);
    model_intern_truncated_frame(call_sites);
    if (bytes.count > 0)
        load_call_sites(&bytes, call_sites);
    array_free(&bytes);
    recovery->call_sites = (struct id_remapper){call_sites, recovery->decoder.model};
    decoder_serialize(&recovery->decoder, &commit);
    if (commit.failed)
        return "its last commit";
    return decode_rings(recovery) ? nullptr : "a thread's ring buffer";
}

static bool belongs_to_trace(const struct journal_reader *journal, const struct loaded_file *file) {
    struct trace trace;
    struct error ignored;
    /* A process that died during startup may not have written a section yet. */
    bool belongs =
        trace_open(&trace, file, &ignored) &&
        (trace.sections.count == 0 || trace.sections.items[0].head.uid == journal->process_uid);
    trace_close(&trace);
    return belongs && file->length >= TRACE_HEADER_BYTES;
}

static bool recover_file(struct loaded_file *file, const struct journal_reader *journal,
                         const struct recovery_options *options, struct error *error) {
    struct recovery *recovery = memory_allocate(sizeof *recovery);
    recovery->decoder.callbacks =
        (struct decoder_callbacks){refill_input, intern_call_site, reserve_ids};
    recovery->journal = journal;
    recovery->options = options;
    recovery->next_id = FIRST_RECOVERED_ID;
    struct model *call_sites = model_new();
    byte_array commit_bytes = {};
    const char *corrupt_part = run_recovery(recovery, file, call_sites, &commit_bytes);
    decoder_free(&recovery->decoder);
    if (corrupt_part) {
        error_set(error, "cannot recover its last events from %s: %s is corrupt", journal->path,
                  corrupt_part);
        array_free(&recovery->output);
    } else {
        loaded_file_close(file);
        file->bytes = recovery->output.items;
        file->length = recovery->output.count;
    }
    for (size_t i = 0; i < recovery->rings.count; i++)
        array_free(&recovery->rings.items[i]);
    array_free(&recovery->rings);
    array_free(&recovery->commit.closed_channels);
    array_free(&commit_bytes);
    remapper_free(&recovery->call_sites);
    query_free(&recovery->query);
    model_free(call_sites);
    memory_free(recovery);
    return !corrupt_part;
}

/* Whether a merge replaced the trace, and was interrupted before it deleted the journal. */
static bool is_merged(const struct loaded_file *file) {
    struct trace trace;
    struct error ignored;
    bool has_end = false;
    if (trace_open(&trace, file, &ignored) && trace.sections.count > 0) {
        struct model *model = model_new();
        section_load(&trace.sections.items[0], model, true);
        struct event_reader reader;
        event_reader_begin(&reader, &trace.sections.items[0], 0);
        for (struct event event; event_reader_read(&reader, &event, 1);)
            has_end = event.kind == EVENT_END;
        event_reader_end(&reader);
        model_free(model);
    }
    trace_close(&trace);
    return has_end;
}

bool trace_recover(struct loaded_file *file, const char *path,
                   const struct recovery_options *options, struct error *error) {
    if (!file->inode || file->gzipped || !trace_recognize(file->bytes, file->length))
        return true;
    struct journal_reader journal;
    enum journal_status status = journal_reader_open(&journal, path);
    bool succeeded = status != JOURNAL_UNREADABLE || error_set(error, "%s", journal.error.text);
    /* The process may have written more and died since `file` was loaded. */
    struct loaded_file latest;
    if (status == JOURNAL_VALID && loaded_file_open(&latest, path, trace_recognize, error)) {
        loaded_file_close(file);
        *file = latest;
        succeeded = !belongs_to_trace(&journal, file) ||
                    recover_file(file, &journal, options, error) || is_merged(file);
    }
    journal_reader_close(&journal);
    return succeeded;
}

static bool replace_file(const char *path, const struct loaded_file *contents,
                         struct error *error) {
    struct atomic_file file;
    struct stat status;
    bool replaced = atomic_file_replace(&file, path, &status);
    if (replaced) {
        fwrite(contents->bytes, 1, contents->length, file.stream);
        bool keeps_owner = fchown(fileno(file.stream), status.st_uid, status.st_gid) == 0 ||
                           status.st_uid == geteuid();
        replaced = atomic_file_close(&file, keeps_owner);
    }
    return replaced || error_set(error, "cannot replace the file: %s", strerror(errno));
}

static bool rewrite_trace(const char *path, const struct journal_reader *journal,
                          const struct recovery_options *options, struct error *error) {
    struct loaded_file file;
    bool succeeded =
        loaded_file_open(&file, path, trace_recognize, error) &&
        (belongs_to_trace(journal, &file) ||
         error_set(error, "%s belongs to another trace; delete it", journal->path)) &&
        (recover_file(&file, journal, options, error) ? replace_file(path, &file, error)
                                                      : is_merged(&file));
    loaded_file_close(&file);
    return succeeded;
}

bool trace_merge_journal(const char *path, const struct recovery_options *options,
                         struct error *error) {
    struct journal_reader journal;
    enum journal_status status = journal_reader_open(&journal, path);
    bool succeeded = status == JOURNAL_UNREADABLE
                         ? error_set(error, "%s", journal.error.text)
                         : status != JOURNAL_VALID || rewrite_trace(path, &journal, options, error);
    if (succeeded && status >= JOURNAL_INVALID)
        unlink(journal.path);
    journal_reader_close(&journal);
    return succeeded || error_wrap(error, "%s", path);
}

/* The library holds a flock on its trace and on its journal. Without a reporter thread, it has the
 * trace open only during a flush. F_SETLEASE fails while any process has it open for writing. */
bool trace_is_being_written(const char *path) {
    struct journal_reader journal;
    bool is_in_use = journal_reader_open(&journal, path) == JOURNAL_IN_USE;
    journal_reader_close(&journal);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return is_in_use;
    /* An open during the lease sends a signal: SIGURG is ignored by default, and SIGIO is fatal. */
    fcntl(descriptor, F_SETSIG, SIGURG);
    is_in_use = is_in_use || flock(descriptor, LOCK_SH | LOCK_NB) != 0 ||
                (fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN);
    close(descriptor);
    return is_in_use;
}
