#include "shared/decoder/decoder.h"

#include "shared/encoding/format.h"

/* From DENSE_RATE_BYTES up, samples are so rare that misses are negligible, so a smaller cache is
 * used to save memory. */
enum { DENSE_RATE_BYTES = 1024, DENSE_CACHE_BITS = 15, SPARSE_CACHE_BITS = 10 };

void stack_cache_free(struct stack_cache *cache) {
    memory_free(cache->children);
    memory_free(cache->context_ids);
    array_free(&cache->frame_by_call_site);
    *cache = (struct stack_cache){};
}

void stack_cache_reset(struct decoder *decoder) {
    struct stack_cache *cache = &decoder->stack_cache;
    stack_cache_free(cache);
    bool dense = decoder->model->processes.items[1].rate_bytes < DENSE_RATE_BYTES;
    unsigned bits = dense ? DENSE_CACHE_BITS : SPARSE_CACHE_BITS;
    cache->children = memory_allocate(sizeof *cache->children << bits);
    cache->context_ids = memory_allocate(sizeof *cache->context_ids << bits);
    cache->hash_shift = 32 - bits;
}

[[gnu::noinline]] static void fill_child(struct decoder *decoder, struct cached_child *child,
                                         uint32_t parent, uint32_t call_site) {
    array_extend(&decoder->stack_cache.frame_by_call_site, (size_t)call_site + 1);
    uint32_t *frame = &decoder->stack_cache.frame_by_call_site.items[call_site];
    if (!*frame)
        *frame = decoder->callbacks.intern_call_site(decoder, call_site);
    *child =
        (struct cached_child){parent, call_site, model_intern_node(decoder->model, parent, *frame)};
}

/* Returns the stack `outer` with one more call site. The cache is indexed by a hash of the call
 * sites so far, not by the parent node, so the lookups of one stack do not depend on each other. */
static inline struct decoded_frame push_frame(struct decoder *decoder, struct decoded_frame outer,
                                              uint32_t call_site) {
    if (call_site == CALL_SITE_NONE)
        return (struct decoded_frame){call_site, outer.node, outer.hash};
    uint32_t hash = (outer.hash + call_site) * 0x9e3779b1U;
    struct stack_cache *cache = &decoder->stack_cache;
    struct cached_child *child = &cache->children[hash >> cache->hash_shift];
    if (__builtin_expect(child->parent != outer.node || child->call_site != call_site, 0))
        fill_child(decoder, child, outer.node, call_site);
    return (struct decoded_frame){call_site, child->node, hash ^ hash >> 15};
}

static inline uint32_t find_context(const struct thread_decoder *thread, uint32_t stack,
                                    uint64_t rate_bytes, enum source source) {
    struct decoder *decoder = thread->decoder;
    uint32_t hash = stack * 0x9e3779b1U + thread->thread * 0x85ebca77U;
    uint32_t *id = &decoder->stack_cache.context_ids[hash >> decoder->stack_cache.hash_shift];
    const struct allocation_context *cached = &decoder->model->contexts.items[*id];
    if (__builtin_expect(cached->stack != stack || cached->thread != thread->thread ||
                             cached->rate_bytes != rate_bytes || cached->source != source ||
                             cached->task != thread->spans.task_name,
                         0))
        *id = model_intern_context(decoder->model, &(struct allocation_context){
                                                       rate_bytes, stack, thread->thread,
                                                       thread->spans.task_name, .source = source});
    return *id;
}

uint32_t stack_decoder_get_span_context(const struct thread_decoder *thread) {
    return find_context(thread, thread->spans.node, 1, SOURCE_HEAP);
}

static inline struct decoded_frame get_root_frame(const struct thread_decoder *thread) {
    return (struct decoded_frame){CALL_SITE_NONE, thread->spans.node, thread->spans.node};
}

[[gnu::noinline]] static void rebuild_last_stack(struct thread_decoder *thread, size_t count) {
    thread->stacks.root_span_node = thread->spans.node;
    struct decoded_frame outer = get_root_frame(thread);
    for (struct decoded_frame *frame = thread->stacks.last_stack.items; count > 0; count--, frame++)
        *frame = outer = push_frame(thread->decoder, outer, frame->call_site);
}

[[gnu::noinline]] uint32_t stack_decoder_decode_frames(struct thread_decoder *thread,
                                                       const struct block_record *record,
                                                       uint64_t rate_bytes, enum source source) {
    struct decoder *decoder = thread->decoder;
    struct thread_stacks *stacks = &thread->stacks;
    size_t shared_count = record->head.shared_frame_count;
    size_t new_count = record->head.new_frame_count;
    if (__builtin_expect(stacks->root_span_node != thread->spans.node, 0))
        rebuild_last_stack(thread, shared_count);
    array_reserve(&stacks->last_stack, shared_count + new_count);
    stacks->last_stack.count = shared_count + new_count;
    struct decoded_frame *frames = stacks->last_stack.items + shared_count;
    struct decoded_frame frame = shared_count ? frames[-1] : get_root_frame(thread);
    for (size_t i = 0; i < new_count; i++)
        frames[i] = frame = push_frame(decoder, frame, record->call_sites[i]);
    return find_context(thread, frame.node, rate_bytes, source);
}

static void add_cached_stack(struct thread_stacks *stacks, size_t first, size_t count) {
    array_push(&stacks->cached, (struct stack_id_entry){.generation = stacks->generation - 1,
                                                        .first_call_site = (uint32_t)first,
                                                        .call_site_count = (uint32_t)count});
}

void stack_decoder_cache_last_stack(struct thread_stacks *stacks, uint64_t stack_id) {
    if (stack_id == 1)
        stacks->cached.count = stacks->cached_call_sites.count = 0;
    add_cached_stack(stacks, stacks->cached_call_sites.count, stacks->last_stack.count);
    for (size_t i = 0; i < stacks->last_stack.count; i++)
        array_push(&stacks->cached_call_sites, stacks->last_stack.items[i].call_site);
}

[[gnu::noinline]] static void refresh_context(const struct thread_decoder *thread,
                                              struct stack_id_entry *stack) {
    const uint32_t *call_sites = thread->stacks.cached_call_sites.items;
    struct decoded_frame frame = get_root_frame(thread);
    for (size_t i = 0; i < stack->call_site_count; i++)
        frame = push_frame(thread->decoder, frame, call_sites[stack->first_call_site + i]);
    stack->context = find_context(thread, frame.node, thread->rate_bytes, SOURCE_HEAP);
    stack->generation = thread->stacks.generation;
    stack->span_node = thread->spans.node;
    stack->task_name = thread->spans.task_name;
}

HOT_PATH_INLINE uint32_t stack_decoder_decode_stack_id(struct thread_decoder *thread,
                                                       uint32_t stack_id) {
    struct stack_id_entry *stack = &thread->stacks.cached.items[stack_id - 1];
    if (__builtin_expect(stack->generation != thread->stacks.generation ||
                             stack->span_node != thread->spans.node ||
                             stack->task_name != thread->spans.task_name,
                         0))
        refresh_context(thread, stack);
    return stack->context;
}

void stack_decoder_invalidate_contexts(struct thread_stacks *stacks) {
    stacks->generation++;
}

void stack_decoder_switch_model(struct thread_decoder *thread) {
    stack_decoder_invalidate_contexts(&thread->stacks);
    rebuild_last_stack(thread, thread->stacks.last_stack.count);
}

void stack_decoder_free(struct thread_stacks *stacks) {
    array_free(&stacks->last_stack);
    array_free(&stacks->cached);
    array_free(&stacks->cached_call_sites);
}

void stack_decoder_serialize(struct thread_stacks *stacks, struct serializer *serializer) {
    SERIALIZE_COUNT(serializer, &stacks->last_stack);
    for (size_t i = 0; i < stacks->last_stack.count; i++)
        SERIALIZE_AT_MOST(serializer, stacks->last_stack.items[i].call_site, TABLE_LIMIT);
    /* Up to 500 KiB, saved again at each commit, so it is copied, not encoded as varints. */
    size_t call_site_count = serialize_count(serializer, stacks->cached_call_sites.count);
    array_extend(&stacks->cached_call_sites, call_site_count);
    serialize_memory(serializer, stacks->cached_call_sites.items,
                     call_site_count * sizeof(uint32_t));
    size_t stack_count = serialize_count(serializer, stacks->cached.count);
    for (size_t i = 0, first = 0; i < stack_count; i++) {
        if (serializer_is_loading(serializer))
            add_cached_stack(stacks, first, 0);
        first += SERIALIZE_AT_MOST(serializer, stacks->cached.items[i].call_site_count,
                                   call_site_count - first);
    }
    for (size_t i = 0; serializer_is_loading(serializer) && i < call_site_count; i++)
        serializer->failed |= stacks->cached_call_sites.items[i] > TABLE_LIMIT;
}

bool stack_decoder_is_valid_record(const struct thread_stacks *stacks,
                                   const struct block_record *record, size_t call_site_count) {
    if (record->head.kind == RECORD_ALLOC_CACHED_STACK)
        return record->head.stack_id > 0 && record->head.stack_id <= stacks->cached.count;
    for (size_t i = 0; i < record->head.new_frame_count; i++)
        if (record->call_sites[i] >= call_site_count)
            return false;
    return record->head.shared_frame_count <= stacks->last_stack.count;
}
