#include "tool/input/replay.h"

#include "shared/pipeline/filter.h"
#include "tool/input/event_source.h"

#include <sys/param.h>

/* Each decodes the stream of one process. More would only wait for the consumer. */
enum { MAX_THREADS = 4 };

/* The replay state of one process. */
struct process_cursor {
    struct sink sink; /* for an importer */
    struct replay_state *state;
    struct process_input *input;
    size_t index;
    bool is_excluded; /* not selected, but its events still advance the position */
    bool uses_runs;   /* its blocks may go to consume_blocks */
    bool ended;
    size_t annotation_count;
    uint64_t last_ns;
    struct block_table live;
    struct event_source *source;
    const struct packed_batch *packed; /* the current batch; if NULL, it is source->batch */
    size_t next, count;                /* in the current batch */
    uint64_t time_ns;                  /* the current time of `packed` */
    size_t counted_offset;
    struct process initial_process; /* restored if the replay is interrupted */
};

/* A block that several processes share through fork. */
struct inherited_block {
    uint64_t key;
    struct block counted; /* the copy that the consumer received */
    uint32_t reference_count;
    bool is_unfreed;
};

struct merge_entry {
    uint64_t rank; /* 2 * its time, plus 1 to follow all other events at that time */
    size_t index;
};

struct replay_state {
    struct replay *replay;
    struct model *model;
    bool is_simple;                       /* one process, and promotions need no handling */
    struct process_cursor **cursors;      /* by process index */
    ARRAY(struct merge_entry) merge_heap; /* a min-heap by rank */
    ARRAY(struct inherited_block) inherited;
    struct hash_index inherited_index;
    uint64_t *inherited_id_limits; /* by owner: 1 + the highest id in `inherited`, or 0 */
    size_t spare_thread_count;
    bool is_interrupted;
    size_t done_bytes, total_bytes;
};

/* --- Inherited blocks --- */

/* After a fork both processes continue one id counter, so an id is unique only with its owner. */
static size_t find_owner(const struct inputs *inputs, size_t input, uint64_t id, bool inherited) {
    while (inherited && inputs->processes.items[input].parent != SIZE_MAX) {
        input = inputs->processes.items[input].parent;
        inherited =
            input < inputs->processes.count && id < inputs->processes.items[input].first_own_id;
    }
    return input;
}

static uint64_t get_id_mask(size_t owner) {
    return owner * 0x9e3779b97f4a7c15ULL >> 12 << 12;
}

uint64_t inputs_get_id_mask(const struct inputs *inputs, size_t input, uint64_t id) {
    return get_id_mask(
        find_owner(inputs, input, id, id < inputs->processes.items[input].first_own_id));
}

static bool is_inherited(const struct replay_state *state, const struct block *block) {
    return state->model->contexts.items[block->context_id].flags & CONTEXT_INHERITED;
}

/* Also sets replay.id_mask. With `create`, adds an entry for an inherited block that has none. */
static struct inherited_block *find_inherited(struct process_cursor *cursor,
                                              const struct block *block, bool create) {
    struct replay_state *state = cursor->state;
    const struct inputs *inputs = state->replay->inputs;
    size_t owner = find_owner(inputs, cursor->index, block->id,
                              !state->is_simple && is_inherited(state, block));
    state->replay->id_mask = get_id_mask(owner);
    create = create && owner != cursor->index;
    if (!state->replay->merges_inherited || !(create || state->inherited_id_limits[owner]))
        return nullptr;
    struct inherited_block shared = {.key = block->id ^ state->replay->id_mask};
    struct hash_probe probe = hash_index_probe(&state->inherited_index, hash_integer(shared.key));
    for (uint32_t id; (id = hash_index_find_next(&state->inherited_index, &probe));)
        if (state->inherited.items[id - 1].key == shared.key)
            return &state->inherited.items[id - 1];
    if (!create)
        return nullptr;
    const struct process_cursor *parent =
        owner < inputs->processes.count ? state->cursors[owner] : nullptr;
    shared.reference_count = parent && block_table_find(&parent->live, block->id, &shared.counted);
    state->inherited_id_limits[owner] = MAX(state->inherited_id_limits[owner], block->id + 1);
    array_push(&state->inherited, shared);
    hash_index_add(&state->inherited_index, &probe, (uint32_t)state->inherited.count);
    return &array_last(&state->inherited);
}

static void emit_event(struct replay_state *state, const struct event *event) {
    sink_accept(&state->replay->consumer->sink, event);
}

static void emit_free(struct replay_state *state, const struct event *cause,
                      const struct block *block) {
    struct event event = *cause;
    event.kind = EVENT_FREE;
    event.block = *block;
    emit_event(state, &event);
}

static void notify_process_block(struct process_cursor *cursor, const struct event *event) {
    const struct replay *replay = cursor->state->replay;
    if (replay->on_process_block)
        replay->on_process_block(replay->user_data, cursor->input->process, event->kind,
                                 &event->block);
}

static void acquire_block(struct process_cursor *cursor, const struct event *event) {
    struct replay_state *state = cursor->state;
    bool inherited = is_inherited(state, &event->block);
    if (inherited && event->block.id >= cursor->input->first_own_id)
        cursor->input->first_own_id = event->block.id + 1;
    struct inherited_block *shared = find_inherited(cursor, &event->block, true);
    notify_process_block(cursor, event);
    if (shared && shared->reference_count++ > 0) {
        if (inherited)
            return;
        /* Clock skew put the child's copy first. The parent's copy replaces it. */
        emit_free(state, event, &shared->counted);
    }
    if (shared)
        shared->counted = event->block;
    emit_event(state, event);
}

/* The last reference determines whether the block was freed or was live at the end. */
static void release_block(struct process_cursor *cursor, const struct event *event,
                          bool is_unfreed) {
    struct replay_state *state = cursor->state;
    struct inherited_block *shared = find_inherited(cursor, &event->block, false);
    if (!is_unfreed)
        notify_process_block(cursor, event);
    if (shared && shared->reference_count > 0 && --shared->reference_count > 0)
        return;
    const struct block *block = shared ? &shared->counted : &event->block;
    if (!is_unfreed || (shared && shared->is_unfreed)) {
        emit_free(state, event, block);
        return;
    }
    if (shared)
        shared->is_unfreed = true;
    state->replay->consumer->on_unfreed(state->replay->consumer, block, event->time_ns);
}

/* --- Events --- */

static bool is_in_excluded_heap(const struct replay_state *state, const struct block *block) {
    return state->replay->promotion == MAJOR_HEAP_ONLY &&
           state->model->contexts.items[block->context_id].source == SOURCE_MINOR;
}

static void promote_block(struct process_cursor *cursor, struct event *event) {
    struct replay_state *state = cursor->state;
    if (!block_table_find(&cursor->live, event->block.id, &event->block))
        return;
    struct allocation_context context = state->model->contexts.items[event->block.context_id];
    find_inherited(cursor, &event->block, false);
    if (state->replay->promotion == BOTH_HEAPS) {
        emit_event(state, event);
    } else if (context.source == SOURCE_MINOR) {
        block_table_remove(&cursor->live, event->block.id, &event->block);
        event->kind = state->replay->promotion == MINOR_HEAP_ONLY ? EVENT_FREE : EVENT_ALLOC;
        if (event->kind == EVENT_ALLOC) {
            context.source = SOURCE_MAJOR;
            event->block.context_id = model_intern_context(state->model, &context);
            event->block.allocation_time_ns = event->time_ns;
            block_table_add(&cursor->live, &event->block);
        }
        emit_event(state, event);
    }
}

[[gnu::noinline]] static void deliver_other_event(struct process_cursor *cursor,
                                                  struct event *event) {
    struct replay_state *state = cursor->state;
    struct process *process = &state->model->processes.items[cursor->input->process];
    const struct profile *overview = cursor->source ? cursor->source->overview : nullptr;
    if (event->kind == EVENT_END) {
        process->termination_reason = event->end.termination_reason;
        process->termination_detail = event->end.detail;
    } else if (event->kind == EVENT_LOSS) {
        process->lost_events += event->number;
    } else if (overview && (event->kind == EVENT_MARK || event->kind == EVENT_SNAPSHOT)) {
        state->replay->marks_dropped |=
            overview->annotations_dropped && ++cursor->annotation_count > ANNOTATION_LIMIT / 2;
    }
    /* Graph events follow the end record of their checkpoint. */
    cursor->ended = event->kind == EVENT_END || (cursor->ended && event->kind == EVENT_GRAPH);
    if (cursor->is_excluded)
        return;
    if (event->kind == EVENT_PROMOTE)
        promote_block(cursor, event);
    else
        emit_event(state, event);
}

[[gnu::noinline]] static void deliver_slow_path(struct process_cursor *cursor,
                                                const struct event *event) {
    if (is_in_excluded_heap(cursor->state, &event->block))
        return;
    if (event->kind == EVENT_ALLOC)
        acquire_block(cursor, event);
    else
        release_block(cursor, event, false);
}

static inline void deliver_event(struct process_cursor *cursor, struct event *event) {
    struct replay_state *state = cursor->state;
    state->replay->position++;
    cursor->last_ns = event->time_ns;
    if (event->kind > EVENT_FREE) {
        deliver_other_event(cursor, event);
        return;
    }
    cursor->ended = false;
    if (cursor->is_excluded ||
        !(event->kind == EVENT_ALLOC
              ? block_table_add(&cursor->live, &event->block)
              : block_table_remove(&cursor->live, event->block.id, &event->block)))
        return;
    if (state->is_simple)
        emit_event(state, event);
    else
        deliver_slow_path(cursor, event);
}

/* --- Processes --- */

bool replay_selects_input(const struct replay *replay, const struct process_input *input) {
    /* An import's process is known only after reading, so --process is applied to its blocks. */
    return (!replay->single_input || replay->single_input == input) &&
           (!replay->query || !input->section ||
            filter_accepts_process(replay->query, replay->inputs->model, input->process));
}

static void import_event(struct sink *sink, const struct event *event) {
    struct event copy = *event;
    deliver_event((struct process_cursor *)sink, &copy);
}

static struct process_cursor *open_cursor(struct replay_state *state, size_t index) {
    struct process_input *input = &state->replay->inputs->processes.items[index];
    struct process_cursor *cursor = state->cursors[index] = memory_allocate(sizeof *cursor);
    *cursor = (struct process_cursor){{import_event}, state, input, index};
    cursor->is_excluded = !replay_selects_input(state->replay, input);
    /* A filter keeps the blocks that it rejects out of `live`, where a child would look for them.
     */
    const struct query *query = state->replay->query;
    cursor->uses_runs = state->replay->consumer->consume_blocks && !cursor->is_excluded &&
                        state->replay->promotion != MAJOR_HEAP_ONLY &&
                        !(input->last_fork_ns && query && query_has_filters(query));
    cursor->last_ns = input->offset_ns;
    block_table_init(&cursor->live);
    cursor->initial_process = state->model->processes.items[input->process];
    state->model->processes.items[input->process].lost_events = 0;
    if (input->section) {
        cursor->source = memory_resize(nullptr, sizeof *cursor->source);
        const struct replay *replay = state->replay;
        bool in_order = input_is_rotated(input)
                            ? !(replay->uses_overview && replay->uses_overview[index])
                            : replay->in_order;
        event_source_open(cursor->source, input, in_order,
                          replay->has_period ? replay->period : (struct range){0, UINT64_MAX});
        state->replay->checkpoint_peak_position = cursor->source->events_to_peak;
    }
    return cursor;
}

static void release_unfreed(void *user_data, struct block *block) {
    struct process_cursor *cursor = user_data;
    struct event event = {.thread = cursor->state->model->contexts.items[block->context_id].thread,
                          .time_ns = cursor->last_ns,
                          .block = *block};
    if (!is_in_excluded_heap(cursor->state, block))
        release_block(cursor, &event, true);
}

static void free_cursor(struct replay_state *state, struct process_cursor *cursor) {
    if (cursor->source)
        event_source_close(cursor->source);
    memory_free(cursor->source);
    block_table_free(&cursor->live);
    state->cursors[cursor->index] = nullptr;
    memory_free(cursor);
}

static void close_cursor(struct replay_state *state, struct process_cursor *cursor) {
    struct process_input *input = cursor->input;
    struct replay_consumer *consumer = state->replay->consumer;
    struct process *process = &state->model->processes.items[input->process];
    if (!cursor->ended)
        process->termination_reason = process->termination_detail = TERMINATION_NONE;
    process->end_ns = cursor->last_ns - input->offset_ns;
    input->complete = process->termination_reason != TERMINATION_NONE &&
                      !input->file->public.incomplete &&
                      !(input->section && input->section->is_corrupt);
    file_warn_of_corruption(input->file, !cursor->ended && input->section);
    state->replay->ending_input = input;
    if (consumer->on_unfreed)
        block_table_for_each(&cursor->live, release_unfreed, cursor);
    if (consumer->on_process_end && !cursor->is_excluded)
        consumer->on_process_end(consumer, input);
    free_cursor(state, cursor);
}

static void show_progress(struct replay_state *state, struct process_cursor *cursor) {
    const struct input_options *options = &state->replay->inputs->options;
    size_t offset = cursor->packed ? cursor->packed->position
                                   : event_reader_get_position(&cursor->source->reader);
    if (offset <= cursor->counted_offset || !options->progress)
        return;
    state->done_bytes += offset - cursor->counted_offset;
    cursor->counted_offset = offset;
    options->progress(options->context, (double)state->done_bytes / (double)state->total_bytes);
}

/* The number of leading block events whose blocks no other process shares. */
static size_t count_unshared_blocks(const struct process_cursor *cursor,
                                    const struct block_run *run) {
    const struct replay_state *state = cursor->state;
    uint64_t min_id = MAX(cursor->input->first_own_id, state->inherited_id_limits[cursor->index]);
    size_t count = 0;
    for (const struct packed_event *event = run->events; count < run->count; count++, event++)
        if (event->code < PACKED_FREE || event->value < min_id ||
            state->model->contexts.items[event->code].flags & CONTEXT_INHERITED)
            break;
    return count;
}

/* Delivers the next event of a packed batch, which is an allocation or a free, and possibly more.
 */
static void deliver_blocks(struct replay_state *state, struct process_cursor *cursor) {
    struct block_run run = {&cursor->live, &cursor->packed->events.items[cursor->next],
                            cursor->count - cursor->next, cursor->time_ns, cursor->input->process};
    if (cursor->input->parent != SIZE_MAX || state->inherited_id_limits[cursor->index])
        run.count = count_unshared_blocks(cursor, &run);
    if (run.count == 0) {
        struct event event = {run.events->code == PACKED_FREE ? EVENT_FREE : EVENT_ALLOC,
                              section_get_thread(cursor->input->section, 0), run.time_ns,
                              .block = packed_event_get_block(run.events, run.time_ns)};
        deliver_event(cursor, &event);
        cursor->next++;
        return;
    }
    state->replay->id_mask = get_id_mask(cursor->index);
    size_t count = state->replay->consumer->consume_blocks(state->replay->consumer, &run);
    state->replay->position += count;
    cursor->next += count;
    cursor->last_ns = run.time_ns;
    cursor->ended = false;
}

/* These two deliver the batch's events up to `limit_ns`, and return the time of the next event, or
 * UINT64_MAX if none remains. */
static uint64_t deliver_packed_batch(struct replay_state *state, struct process_cursor *cursor,
                                     uint64_t limit_ns) {
    while (cursor->next < cursor->count) {
        struct packed_event packed = cursor->packed->events.items[cursor->next];
        if (packed.code == PACKED_TIME) {
            cursor->time_ns = packed.value;
            cursor->next++;
        } else if (packed.code == PACKED_OTHER) {
            struct event *event = &cursor->packed->others.items[packed.value];
            if (event->time_ns > limit_ns)
                return event->time_ns;
            deliver_event(cursor, event);
            cursor->next++;
        } else if (cursor->time_ns > limit_ns) {
            return cursor->time_ns;
        } else {
            deliver_blocks(state, cursor);
        }
    }
    return UINT64_MAX;
}

static uint64_t deliver_batch(struct process_cursor *cursor, uint64_t limit_ns) {
    for (; cursor->next < cursor->count; cursor->next++) {
        struct event *event = &cursor->source->batch[cursor->next];
        if (event->time_ns > limit_ns)
            return event->time_ns;
        deliver_event(cursor, event);
    }
    return UINT64_MAX;
}

/* Returns false at the end, or if the replay is interrupted. */
static bool read_batch(struct replay_state *state, struct process_cursor *cursor) {
    const struct input_options *options = &state->replay->inputs->options;
    state->is_interrupted =
        options->should_interrupt && options->should_interrupt(options->context);
    if (state->is_interrupted)
        return false;
    struct event_source *source = cursor->source;
    cursor->next = 0;
    if (cursor->uses_runs && event_source_can_pack(source)) {
        cursor->packed = event_source_read_packed(source, &state->spare_thread_count);
        cursor->count = cursor->packed ? cursor->packed->events.count : 0;
    } else {
        cursor->count = event_source_read(source);
    }
    if (cursor->count == 0)
        return false;
    state->replay->is_in_checkpoint = source->phase != PHASE_STREAM;
    show_progress(state, cursor);
    return true;
}

/* Delivers the events up to `last_rank`. Returns the rank of the next event, or of the end. */
static uint64_t advance_cursor(struct replay_state *state, struct process_cursor *cursor,
                               uint64_t last_rank, bool *done) {
    do {
        uint64_t next_ns = cursor->packed ? deliver_packed_batch(state, cursor, last_rank / 2)
                                          : deliver_batch(cursor, last_rank / 2);
        if (next_ns != UINT64_MAX)
            return next_ns * 2;
    } while (read_batch(state, cursor));
    const struct process_input *input = cursor->input;
    if (input_is_checkpoint(input))
        cursor->last_ns = input->offset_ns + input->section->end_ns;
    else if (input_is_rotated(input) && cursor->last_ns < input_get_events_start(input))
        cursor->last_ns = input->offset_ns + input->section->checkpoint_ns;
    /* A running process keeps its blocks, and its references to inherited ones, until the end. */
    if (input->is_running && !state->replay->single_input &&
        cursor->last_ns < state->replay->end_ns)
        cursor->last_ns = state->replay->end_ns;
    /* A parent ends after its children have inherited its blocks. Inputs without times end last. */
    uint64_t rank = cursor->last_ns * 2 + input->is_running;
    if (input->last_fork_ns > cursor->last_ns)
        rank = input->last_fork_ns * 2 - 1;
    if (!(input->capabilities & CAPABILITY_TIMES))
        rank = UINT64_MAX;
    *done = rank <= last_rank;
    return rank;
}

static bool is_before(struct merge_entry first, struct merge_entry second) {
    return first.rank < second.rank || (first.rank == second.rank && first.index < second.index);
}

static void sift_down(struct replay_state *state) {
    struct merge_entry *entries = state->merge_heap.items;
    for (size_t parent = 0, child; (child = 2 * parent + 1) < state->merge_heap.count;
         parent = child) {
        child +=
            child + 1 < state->merge_heap.count && is_before(entries[child + 1], entries[child]);
        if (!is_before(entries[child], entries[parent]))
            break;
        struct merge_entry swapped = entries[parent];
        entries[parent] = entries[child];
        entries[child] = swapped;
    }
}

static bool abandon_replay(struct replay_state *state, struct error *error) {
    for (size_t i = 0; i < state->replay->inputs->processes.count; i++) {
        struct process_cursor *cursor = state->cursors[i];
        if (!cursor)
            continue;
        state->model->processes.items[cursor->input->process] = cursor->initial_process;
        free_cursor(state, cursor);
    }
    return error_set(error, "reading the inputs was interrupted");
}

static bool merge_processes(struct replay_state *state, struct error *error) {
    while (state->merge_heap.count > 0) {
        struct merge_entry *entries = state->merge_heap.items;
        struct merge_entry second = {UINT64_MAX, SIZE_MAX};
        for (size_t i = 1; i <= 2 && i < state->merge_heap.count; i++)
            second = is_before(entries[i], second) ? entries[i] : second;
        struct process_cursor *cursor = state->cursors[entries->index];
        if (!cursor)
            cursor = open_cursor(state, entries->index);
        bool done = false;
        entries->rank =
            advance_cursor(state, cursor, second.rank - (second.index < entries->index), &done);
        if (state->is_interrupted)
            return abandon_replay(state, error);
        if (done) {
            close_cursor(state, cursor);
            entries[0] = entries[--state->merge_heap.count];
        }
        sift_down(state);
    }
    return true;
}

static bool run_importer(struct replay_state *state, struct error *error) {
    struct process_cursor *cursor = open_cursor(state, 0);
    struct opened_file *file = cursor->input->file;
    file->released = 0;
    bool read = file->importer->read(&file->public, state->model, cursor->input->process,
                                     &cursor->sink, error);
    state->replay->end_ns = cursor->last_ns;
    state->replay->inputs->start_ns =
        state->model->processes.items[cursor->input->process].start_ns;
    file->warned |= !read;
    close_cursor(state, cursor);
    return read || error_wrap(error, "%s", file->public.name);
}

/* The processes are sorted by start time, so their entries already form a heap. */
static void build_merge_heap(struct replay_state *state) {
    struct replay *replay = state->replay;
    struct process_input *processes = replay->inputs->processes.items;
    size_t first = replay->single_input ? (size_t)(replay->single_input - processes) : 0;
    size_t end = replay->single_input ? first + 1 : replay->inputs->processes.count;
    bool needs_positions = replay->query && replay->query->bounds.count > 0;
    for (size_t i = first; i < end; i++) {
        const struct section *section = processes[i].section;
        bool is_selected = replay_selects_input(replay, &processes[i]);
        if (is_selected && processes[i].offset_ns + section->end_ns > replay->end_ns)
            replay->end_ns = processes[i].offset_ns + section->end_ns;
        if (!is_selected && !needs_positions)
            continue;
        array_push(&state->merge_heap, (struct merge_entry){processes[i].offset_ns * 2, i});
        state->total_bytes += section_get_total_size(section);
    }
}

bool replay_run(struct replay *replay, struct error *error) {
    struct inputs *inputs = replay->inputs;
    size_t count = inputs->processes.count;
    struct replay_state state = {
        replay,
        inputs->model,
        count == 1 && replay->promotion != MAJOR_HEAP_ONLY,
        memory_allocate(count * sizeof(struct process_cursor *)),
        .inherited_id_limits = memory_allocate((count + inputs->absent_parents) * sizeof(uint64_t)),
        .spare_thread_count = MAX_THREADS};
    replay->position = replay->id_mask = replay->end_ns = 0;
    replay->merges_inherited &= count > 1;
    bool succeeded = true;
    if (inputs->processes.items[0].section) {
        build_merge_heap(&state);
        succeeded = merge_processes(&state, error);
    } else {
        succeeded = run_importer(&state, error);
    }
    if (inputs->options.progress && !replay->single_input)
        inputs->options.progress(inputs->options.context, 1);
    memory_free(state.cursors);
    memory_free(state.inherited_id_limits);
    array_free(&state.merge_heap);
    array_free(&state.inherited);
    hash_index_free(&state.inherited_index);
    return succeeded;
}
