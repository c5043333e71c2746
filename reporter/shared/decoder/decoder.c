#include "shared/decoder/decoder.h"

#include "shared/encoding/format.h"

#include <string.h>

void decoder_start(struct decoder *decoder, struct recorder *recorder, uint32_t main_thread) {
    decoder->recorder = recorder;
    decoder->model = recorder_get_model(recorder);
    decoder->main_thread = main_thread;
    stack_cache_reset(decoder);
}

static void move_thread(struct thread_decoder *thread, size_t index) {
    struct thread_decoder **threads = thread->decoder->threads.items, *other = threads[index];
    threads[other->index = thread->index] = other;
    threads[thread->index = index] = thread;
}

void decoder_make_thread_idle(struct thread_decoder *thread) {
    move_thread(thread, thread->decoder->idle_count++);
    thread->input = (struct record_range){};
    stack_decoder_free(&thread->stacks);
}

void decoder_activate_thread(struct thread_decoder *thread) {
    if (decoder_is_thread_idle(thread))
        move_thread(thread, --thread->decoder->idle_count);
}

static void free_thread(struct thread_decoder *thread) {
    decoder_activate_thread(thread);
    move_thread(thread, --thread->decoder->threads.count);
    span_context_free(thread->spans.own_context);
    stack_decoder_free(&thread->stacks);
    memory_free(thread);
}

void decoder_free(struct decoder *decoder) {
    while (decoder->threads.count > 0)
        free_thread(decoder->threads.items[0]);
    array_free(&decoder->threads);
    array_free(&decoder->merge_heap);
    array_free(&decoder->deferred_frees);
    mapping_table_free(&decoder->mappings);
    span_tracker_free(&decoder->span_tracker);
    stack_cache_free(&decoder->stack_cache);
    recorder_free(decoder->recorder);
}

/* --- Events --- */

static bool emit_event(struct decoder *decoder, const struct event *event) {
    return decoder->callbacks.intercept_event ? decoder->callbacks.intercept_event(event)
                                              : recorder_record_event(decoder->recorder, event);
}

/* Returns the first change that the recorder has ignored, or the end of the batch. */
static const struct block_change *emit_batch(struct decoder *decoder,
                                             const struct block_batch *batch) {
    if (!decoder->callbacks.intercept_event && !recorder_has_filter(decoder->recorder))
        return recorder_record_batch(decoder->recorder, batch);
    const struct block_change *change = batch->begin;
    for (; change < batch->end; change++) {
        struct event event = batch_get_event(batch, change);
        if (!emit_event(decoder, &event))
            break;
    }
    return change;
}

static void flush_batch(struct decoder *decoder) {
    struct block_batch batch = {decoder->time_ns, decoder->batch_task_id, decoder->batch,
                                decoder->batch + decoder->batch_count};
    decoder->batch_count = 0;
    for (; batch.begin < batch.end && (batch.begin = emit_batch(decoder, &batch)) < batch.end;
         batch.begin++)
        /* A free may have an earlier timestamp than its allocation on another processor. */
        if (!batch.begin->context_id)
            array_push(&decoder->deferred_frees,
                       (struct deferred_free){batch.begin->id, batch.begin->thread});
}

[[gnu::noinline]] void decoder_emit(struct decoder *decoder, struct event *event) {
    event->thread = event->thread ? event->thread : decoder->main_thread;
    event->time_ns = decoder->time_ns;
    emit_event(decoder, event);
    decoder->change_count++;
}

void decoder_advance_time(struct decoder *decoder, uint64_t timestamp) {
    uint64_t time_ns = clock_get_tick_ns(&decoder->clock, timestamp, &decoder->next_tick_timestamp);
    if (time_ns > decoder->time_ns)
        decoder->time_ns = time_ns;
}

/* --- Threads --- */

struct thread_decoder *decoder_add_thread(struct decoder *decoder) {
    struct thread_decoder *thread = memory_allocate(sizeof *thread);
    *thread = (struct thread_decoder){.decoder = decoder, .index = decoder->threads.count};
    array_push(&decoder->threads, thread);
    return thread;
}

static void emit_thread_end(struct thread_decoder *thread) {
    if (thread->thread && !thread->has_ended)
        decoder_emit(thread->decoder, &(struct event){EVENT_THREAD_END, thread->thread});
    thread->has_ended = true;
}

void decoder_remove_thread(struct thread_decoder *thread) {
    span_tracker_end_thread(thread);
    emit_thread_end(thread);
    free_thread(thread);
}

void decoder_rename_thread(struct thread_decoder *thread, const char name[THREAD_NAME_BYTES]) {
    struct model *model = thread->decoder->model;
    uint32_t name_id = model_intern_bytes(model, name, strnlen(name, THREAD_NAME_BYTES));
    if (name_id == 0 || name_id == model->threads.items[thread->thread].name)
        return;
    model->threads.items[thread->thread].name = name_id;
    decoder_emit(thread->decoder,
                 &(struct event){EVENT_THREAD_NAME, thread->thread, .text = name_id});
}

static void decode_thread_change(struct thread_decoder *thread,
                                 const struct thread_record *record) {
    struct decoder *decoder = thread->decoder;
    struct model *model = decoder->model;
    if (record->head.detail == THREAD_CHANGE_START) {
        uint32_t name =
            model_intern_bytes(model, record->name, strnlen(record->name, THREAD_NAME_BYTES));
        thread->tid = record->tid;
        thread->thread = record->tid == model->threads.items[decoder->main_thread].tid
                             ? decoder->main_thread
                             : model_add_thread(model, &(struct thread){1, record->tid, name});
        decoder_emit(decoder, &(struct event){EVENT_THREAD_START, thread->thread});
        span_tracker_start_thread(thread);
    }
    decoder_rename_thread(thread, record->name);
    if (record->head.detail == THREAD_CHANGE_END)
        emit_thread_end(thread);
}

/* --- Records --- */

static void decode_map_change(struct thread_decoder *thread, const struct block_record *record) {
    struct decoder *decoder = thread->decoder;
    struct mapping_range range = {record->id_or_address, record->id_or_address + record->size,
                                  record->head.timestamp, thread->thread};
    enum map_change change = record->head.detail;
    uint32_t context = 0;
    if (record->head.shared_frame_count + record->head.new_frame_count > 0)
        context = stack_decoder_decode_frames(thread, record, 1, SOURCE_MMAP);
    enum mapping_kind moved = thread->last_unmapped;
    if (change == MAP_CHANGE_UNMAPPED)
        thread->last_unmapped = mapping_table_remove(decoder, &range);
    else if (change == MAP_CHANGE_MADE_WRITABLE || change == MAP_CHANGE_MADE_INACCESSIBLE)
        mapping_table_protect(decoder, &range, context);
    else if (change != MAP_CHANGE_MOVED || moved != MAPPING_NONE)
        mapping_table_add(decoder, &range,
                          change == MAP_CHANGE_MOVED && moved == MAPPING_RESERVED ? 0 : context);
}

[[gnu::noinline]] static void decode_rare_record(struct thread_decoder *thread,
                                                 const struct record *record) {
    switch (record->kind) {
    case RECORD_CACHE_STACK:
        stack_decoder_cache_last_stack(&thread->stacks,
                                       ((const struct value_record *)record)->value);
        break;
    case RECORD_RATE:
        thread->rate_bytes = ((const struct value_record *)record)->value;
        stack_decoder_invalidate_contexts(&thread->stacks);
        break;
    case RECORD_MAP:
        decode_map_change(thread, (const struct block_record *)record);
        break;
    case RECORD_THREAD:
        decode_thread_change(thread, (const struct thread_record *)record);
        break;
    default:
        span_tracker_decode_record(thread, record);
    }
}

HOT_PATH_INLINE static void decode_block_change(struct thread_decoder *thread,
                                                const struct record *record,
                                                struct block_change *change) {
    const struct block_record *block = (const struct block_record *)record;
    change->thread = thread->thread;
    if (record->kind == RECORD_FREE) {
        change->id = ((const struct value_record *)record)->value;
        change->context_id = 0;
        return;
    }
    change->id = block->id_or_address;
    change->size = block->size;
    change->context_id =
        record->kind == RECORD_ALLOC_CACHED_STACK
            ? stack_decoder_decode_stack_id(thread, record->stack_id)
            : stack_decoder_decode_frames(thread, block, thread->rate_bytes,
                                          record->kind == RECORD_ALLOC_CUSTOM ? SOURCE_CUSTOM
                                                                              : SOURCE_HEAP);
}

/* Adds the thread's next record to the batch, which must not be full, and then the allocations and
 * frees that follow it up to `last_timestamp`. */
static void fill_batch(struct decoder *decoder, struct thread_decoder *thread,
                       uint64_t last_timestamp) {
    /* The ring's cache lines are in the writer's cache, so each would be a cache miss. */
    enum { PREFETCH_DISTANCE_BYTES = 512 };
    const unsigned char *next = thread->input.next, *end = thread->input.end;
    size_t max_bytes = (BATCH_CAPACITY - decoder->batch_count) * sizeof(struct value_record);
    end = (size_t)(end - next) < max_bytes ? end : next + max_bytes;
    struct block_change *change = decoder->batch + decoder->batch_count;
    const struct record *record = (const struct record *)next;
    do {
        __builtin_prefetch(next + PREFETCH_DISTANCE_BYTES);
        decode_block_change(thread, record, change++);
        record = (const struct record *)(next += record->bytes);
    } while (next < end && record->timestamp <= last_timestamp && record->kind <= RECORD_FREE);
    thread->input.next = next;
    decoder->batch_count = (size_t)(change - decoder->batch);
    decoder->batch_task_id = thread->spans.task_id;
}

/* --- Merging the threads by timestamp --- */

static inline const struct record *peek_record(struct thread_decoder *thread) {
    return thread->input.next != thread->input.end ||
                   thread->decoder->callbacks.refill_input(thread)
               ? (const struct record *)thread->input.next
               : nullptr;
}

/* Decodes the thread's records in order. Returns the first after `last_timestamp`, or NULL. */
static const struct record *decode_until(struct decoder *decoder, struct thread_decoder *thread,
                                         uint64_t last_timestamp) {
    const struct record *record;
    while ((record = peek_record(thread)) && record->timestamp <= last_timestamp) {
        bool starts_tick = record->timestamp >= decoder->next_tick_timestamp;
        if (starts_tick || record->kind > RECORD_FREE || decoder->batch_count == BATCH_CAPACITY ||
            decoder->batch_task_id != thread->spans.task_id)
            flush_batch(decoder);
        if (starts_tick)
            decoder_advance_time(decoder, record->timestamp);
        if (record->kind > RECORD_FREE) {
            decode_rare_record(thread, record);
            thread->input.next += record->bytes;
        } else {
            uint64_t tick_end = decoder->next_tick_timestamp - 1;
            fill_batch(decoder, thread, tick_end < last_timestamp ? tick_end : last_timestamp);
        }
    }
    return record;
}

static void sift_down(struct merge_entry *heap, size_t count, size_t index) {
    struct merge_entry moving = heap[index];
    for (size_t child; (child = 2 * index + 1) < count; index = child) {
        child += child + 1 < count && heap[child + 1].timestamp < heap[child].timestamp;
        if (moving.timestamp <= heap[child].timestamp)
            break;
        heap[index] = heap[child];
    }
    heap[index] = moving;
}

void decoder_run(struct decoder *decoder, uint64_t cutoff, uint64_t max_timestamp) {
    decoder->next_tick_timestamp = 0;
    array_reserve(&decoder->merge_heap, decoder->threads.count - decoder->idle_count);
    struct merge_entry *heap = decoder->merge_heap.items;
    size_t count = 0;
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++) {
        const struct record *record = peek_record(decoder->threads.items[i]);
        if (record)
            heap[count++] = (struct merge_entry){record->timestamp, decoder->threads.items[i]};
    }
    decoder->change_count += count > 0;
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i);
    while (count > 0) {
        uint64_t last_timestamp = heap[0].timestamp > max_timestamp ? UINT64_MAX : cutoff;
        for (size_t i = 1; i <= 2 && i < count; i++)
            last_timestamp =
                heap[i].timestamp < last_timestamp ? heap[i].timestamp : last_timestamp;
        const struct record *next = decode_until(decoder, heap[0].thread, last_timestamp);
        if (next && (next->timestamp <= cutoff || next->timestamp > max_timestamp))
            heap[0].timestamp = next->timestamp;
        else
            heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
    flush_batch(decoder);
    for (size_t i = 0; i < decoder->deferred_frees.count; i++) {
        struct deferred_free deferred = decoder->deferred_frees.items[i];
        decoder_emit(decoder,
                     &(struct event){EVENT_FREE, deferred.thread, .block.id = deferred.id});
    }
    decoder->deferred_frees.count = 0;
}

/* --- Replacing the model --- */

static void switch_model(struct decoder *decoder) {
    decoder->model = recorder_get_model(decoder->recorder);
    stack_cache_reset(decoder);
    span_tracker_switch_model(decoder);
    for (size_t i = 0; i < decoder->threads.count; i++)
        stack_decoder_switch_model(decoder->threads.items[i]);
}

bool decoder_compact(struct decoder *decoder) {
    if (!recorder_is_compaction_due(decoder->recorder))
        return false;
    size_t count = decoder->threads.count;
    uint32_t *ids = memory_allocate((count + 1) * sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = decoder->threads.items[i]->thread;
    ids[count] = decoder->main_thread;
    recorder_compact(decoder->recorder, ids, count + 1);
    for (size_t i = 0; i < count; i++)
        decoder->threads.items[i]->thread = ids[i];
    decoder->main_thread = ids[count];
    memory_free(ids);
    switch_model(decoder);
    return true;
}

void decoder_fork(struct decoder *decoder, const struct process *process,
                  struct thread_decoder *forking_thread) {
    if (forking_thread)
        span_tracker_inherit_spans(forking_thread);
    while (decoder->threads.count > 0)
        decoder_remove_thread(decoder->threads.items[0]);
    decoder->main_thread = recorder_reset_after_fork(decoder->recorder, process, process->pid);
    decoder->time_ns = 0;
    switch_model(decoder);
}

/* --- The journal --- */

void decoder_serialize(struct decoder *decoder, struct serializer *serializer) {
    size_t last_thread = decoder->model->threads.count - 1;
    clock_serialize(&decoder->clock, serializer);
    SERIALIZE_AT_MOST(serializer, decoder->time_ns, TIME_LIMIT_NS / 2);
    SERIALIZE_AT_MOST(serializer, decoder->main_thread, last_thread);
    serializer->failed |= decoder->main_thread == 0;
    mapping_table_serialize(&decoder->mappings, serializer);
    span_tracker_serialize(&decoder->span_tracker, serializer);
    size_t thread_count = serialize_count(serializer, decoder->threads.count);
    for (size_t i = 0; i < thread_count && !serializer->failed; i++) {
        struct thread_decoder *thread = serializer_is_loading(serializer)
                                            ? decoder_add_thread(decoder)
                                            : decoder->threads.items[i];
        SERIALIZE(serializer, thread->channel);
        SERIALIZE(serializer, thread->position);
        SERIALIZE(serializer, thread->tid);
        SERIALIZE_AT_MOST(serializer, thread->thread, last_thread);
        SERIALIZE(serializer, thread->has_ended);
        SERIALIZE_AT_MOST(serializer, thread->rate_bytes, QUANTITY_LIMIT - 1);
        SERIALIZE_AT_MOST(serializer, thread->last_unmapped, MAPPING_WRITABLE);
        stack_decoder_serialize(&thread->stacks, serializer);
        span_tracker_serialize_thread(thread, serializer);
    }
    SERIALIZE_AT_MOST(serializer, decoder->idle_count, decoder->threads.count);
    if (serializer_is_loading(serializer) && !serializer->failed)
        switch_model(decoder);
}

static size_t get_min_record_bytes(const struct record *record) {
    switch (record->kind) {
    case RECORD_ALLOC:
    case RECORD_ALLOC_CUSTOM:
    case RECORD_ALLOC_CACHED_STACK:
    case RECORD_MAP:
        return sizeof(struct block_record) + record->new_frame_count * sizeof(uint32_t);
    case RECORD_FREE:
    case RECORD_CACHE_STACK:
    case RECORD_RATE:
        return sizeof(struct value_record);
    case RECORD_THREAD:
        return sizeof(struct thread_record);
    case RECORD_TASK:
        return record->detail <= TASK_FINISH ? sizeof(struct task_record) + record->text_length
                                             : SIZE_MAX;
    case RECORD_SPAN_BEGIN:
    case RECORD_SPAN_END:
    case RECORD_MARK:
    case RECORD_MISUSE:
        return record->detail < MISUSE_COUNT ? sizeof *record + record->text_length : SIZE_MAX;
    default:
        return SIZE_MAX;
    }
}

bool decoder_is_valid_record(const struct thread_decoder *thread, const struct record *record,
                             size_t available_bytes, size_t call_site_count) {
    if (available_bytes < sizeof *record || record->bytes > available_bytes || record->bytes % 8 ||
        record->bytes < get_min_record_bytes(record))
        return false;
    if (!thread->thread)
        return record->kind == RECORD_THREAD && record->detail == THREAD_CHANGE_START;
    if (record->kind == RECORD_RATE)
        return ((const struct value_record *)record)->value < QUANTITY_LIMIT;
    if (record->kind >= RECORD_FREE && record->kind != RECORD_MAP)
        return true;
    const struct block_record *block = (const struct block_record *)record;
    return block->size < QUANTITY_LIMIT && block->id_or_address < QUANTITY_LIMIT &&
           stack_decoder_is_valid_record(&thread->stacks, block, call_site_count);
}
