#include "preload/sampler/sampler.h"

#include "live/heap_scan/block_tracking.h"
#include "preload/sampler/sample_interval.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/event.h"

static inline void set_interval(uint64_t interval) {
    *(tracer.graph_enabled ? &thread_state.graph_bytes_until_sample
                           : &thread_state.bytes_until_sample) = interval;
}

static inline uint64_t get_interval(void) {
    return thread_state.bytes_until_sample | thread_state.graph_bytes_until_sample;
}

static inline uint64_t get_requested_rate(void) {
    uint64_t rate = atomic_load_explicit(&tracer.rate_bytes, memory_order_relaxed);
    return thread_state.rate_override ? thread_state.rate_override : rate;
}

[[gnu::noinline]] static void draw_interval(void) {
    thread_state.interval_rate = get_requested_rate();
    set_interval(thread_state.interval_rate == 1
                     ? 0
                     : sample_interval_draw(&thread_state.random, thread_state.interval_rate));
}

static void draw_first_interval(void) {
    thread_state.random = read_timestamp() ^ (uint64_t)RAW_SYSCALL(gettid) << 40;
    draw_interval();
}

void sampler_after_fork(void) {
    draw_first_interval();
}

void sampler_set_rate_override(uint64_t rate_bytes) {
    thread_state.rate_override = rate_bytes;
    (thread_state.interval_rate ? draw_interval : draw_first_interval)();
}

/* A thread's first allocation, or any while tracing is not on. True if it is on now. */
[[gnu::noinline, gnu::cold]] static bool prepare_thread(uintptr_t caller_ip) {
    if (thread_state.activity != THREAD_IDLE)
        return false;
    /* Starting loads a library, so libc must be initialized and the caller not be the loader. */
    if (tracer.state == TRACER_NEW && environ &&
        !elf_image_contains(&known_images.loader, caller_ip))
        tracer_start();
    if (tracer.state == TRACER_OFF)
        thread_disable_sampling();
    if (!thread_enter())
        return false;
    draw_first_interval();
    thread_leave();
    return true;
}

static inline void commit_block(struct thread_context *thread, struct block_record *record,
                                uint64_t id, size_t size) {
    record->id_or_address = id;
    record->size = size;
    thread_commit(thread, &record->head);
}

static inline bool may_cache_stack(enum record_kind kind) {
    return kind == RECORD_ALLOC && thread_state.interval_rate < SPARSE_RATE;
}

[[gnu::noinline]] static void record_unwound_stack(struct thread_context *thread,
                                                   enum record_kind kind, uint64_t id, size_t size,
                                                   const struct unwind_registers *caller) {
    struct block_record *record = thread_reserve_block_record(thread, kind, caller);
    if (record)
        commit_block(thread, record, id, size);
    uint32_t stack_id =
        record && may_cache_stack(kind)
            ? stack_id_cache_insert(&thread->stack_ids, &thread->unwinder, &thread->script_stack)
            : 0;
    if (!record || (stack_id && !thread_record_value(thread, RECORD_CACHE_STACK, stack_id)))
        stack_id_cache_clear(&thread->stack_ids);
}

/* After an attach, the likely cause is a copy of the allocator's address that was not rebound. */
[[gnu::noinline, gnu::cold]] static void record_missed_free(struct thread_context *thread,
                                                            enum record_kind kind, uint64_t id) {
    thread_record_value(thread, RECORD_FREE, id);
    if (kind == RECORD_ALLOC && known_images.is_injected) {
        detected_process_flags |= PROCESS_DEEPBIND_MODULE;
        journal_store_process_flags();
    }
}

HOT_PATH_INLINE static void record_sample(struct thread_context *thread, struct sample_map *map,
                                          enum record_kind kind, uintptr_t address, size_t size,
                                          const struct unwind_registers *caller) {
    if (__builtin_expect(thread->recorded_rate != thread_state.interval_rate, 0)) {
        if (thread_state.interval_rate == RATE_PAUSED ||
            !thread_record_value(thread, RECORD_RATE, thread_state.interval_rate))
            return;
        thread->recorded_rate = thread_state.interval_rate;
    }
    if (__builtin_expect(thread->next_id % SAMPLE_ID_RANGE == 0, 0))
        thread->next_id = reserve_sample_ids();
    uint64_t id = thread->next_id++;
    /* No other thread can free the block before this one returns it, and so before the commit. */
    uint64_t replaced_id = sample_map_insert(map, address, id);
    if (__builtin_expect(replaced_id == id, 0)) {
        journal_count_lost_event();
        return;
    }
    if (__builtin_expect(replaced_id >= FIRST_SAMPLE_ID, 0))
        record_missed_free(thread, kind, replaced_id);
    uint32_t stack_id = may_cache_stack(kind)
                            ? stack_id_cache_find(&thread->stack_ids, caller, &thread->script_stack)
                            : 0;
    if (!stack_id) {
        record_unwound_stack(thread, kind, id, size, caller);
        return;
    }
    struct block_record *record =
        thread_reserve_record(thread, RECORD_ALLOC_CACHED_STACK, sizeof *record);
    if (!record)
        return;
    record->head.stack_id = (uint16_t)stack_id;
    commit_block(thread, record, id, size);
}

HOT_PATH_INLINE static void sample_allocation(void *block, size_t size,
                                              const struct unwind_registers *caller) {
    if (__builtin_expect(thread_state.interval_rate == 0, 0) && !prepare_thread(caller->ip))
        return;
    uint64_t interval = get_interval();
    if (size < interval) {
        set_interval(interval - size);
        return;
    }
    struct thread_context *thread = thread_enter();
    if (__builtin_expect(!thread, 0)) {
        if (tracer.state == TRACER_OFF)
            thread_disable_sampling();
        return;
    }
    if (block)
        record_sample(thread, &sampled_blocks, RECORD_ALLOC, (uintptr_t)block, size, caller);
    if (__builtin_expect(
            (thread->bytes_until_wake -= (int64_t)(size | thread_state.interval_rate)) < 0, 0))
        thread->bytes_until_wake = reporter_report_allocations();
    if (thread_state.interval_rate != 1 || get_requested_rate() != 1)
        draw_interval();
    thread_leave();
}

HOT_PATH_INLINE void *sampler_record_allocation(void *block, size_t size,
                                                enum block_contents contents,
                                                const struct unwind_registers *caller) {
    sample_allocation(block, size, caller);
    if (__builtin_expect(tracer.graph_enabled, 0))
        (contents == CONTENTS_ZERO ? shadow_record_alloc : shadow_record_uninitialized)(block,
                                                                                        size);
    return block;
}

struct suballocation sampler_begin_suballocation(size_t size) {
    struct suballocation allocation = {size};
    if (thread_state.interval_rate == 0 && !prepare_thread(0))
        return allocation;
    if (size < get_interval()) {
        set_interval(get_interval() - size);
        return allocation;
    }
    struct thread_context *thread = thread_enter();
    if (!thread) {
        if (tracer.state == TRACER_OFF)
            thread_disable_sampling();
        return allocation;
    }
    allocation.interval = get_interval();
    allocation.rate = thread_state.interval_rate;
    /* With the expired interval, malloc would sample every such request. */
    draw_interval();
    allocation.nested_interval = get_interval();
    allocation.next_id = thread->next_id;
    thread_leave();
    return allocation;
}

void sampler_end_suballocation(const struct suballocation *allocation, uintptr_t address,
                               bool is_own_block, const struct unwind_registers *caller) {
    if (!allocation->rate || !address ||
        (!is_own_block && (get_interval() != allocation->nested_interval ||
                           thread_state.thread->next_id != allocation->next_id)))
        return;
    thread_state.interval_rate = allocation->rate;
    set_interval(allocation->interval);
    sample_allocation((void *)address, allocation->size, caller);
}

void sampler_track_custom_block(struct thread_context *thread, struct sample_map *map,
                                uintptr_t address, size_t size,
                                const struct unwind_registers *caller) {
    enum { UNSAMPLED_ID = 1 };
    if (thread_state.interval_rate == 0)
        draw_first_interval();
    uint64_t interval = get_interval();
    if (size >= interval && thread_state.interval_rate != RATE_PAUSED) {
        record_sample(thread, map, RECORD_ALLOC_CUSTOM, address, size, caller);
        draw_interval();
        return;
    }
    set_interval(size < interval ? interval - size : interval);
    uint64_t replaced_id = sample_map_insert(map, address, UNSAMPLED_ID);
    if (replaced_id >= FIRST_SAMPLE_ID)
        thread_record_value(thread, RECORD_FREE, replaced_id);
}

HOT_PATH_INLINE void sampler_record_free(void *block, uintptr_t caller_ip) {
    if (__builtin_expect(tracer.graph_enabled, 0)) {
        shadow_record_free(block);
        if (!sampler_may_be_sampled(block))
            return;
    }
    language_runtimes_before_free(caller_ip);
    /* The allocator will read the block's header; overlap that cache miss with the map lookup. */
    __builtin_prefetch((char *)block - 8, 1);
    struct thread_context *thread = thread_enter();
    if (!thread)
        return;
    uint64_t id = sample_map_remove(&sampled_blocks, (uintptr_t)block);
    if (id)
        thread_record_value(thread, RECORD_FREE, id);
    if (__builtin_expect(elf_image_contains(&known_images.loader, caller_ip), 0))
        call_site_cache_on_loader_free(block);
    thread_leave();
}

struct realloc_state sampler_begin_realloc(void *block) {
    struct realloc_state state = {block};
    if (sampler_may_be_sampled(block) && thread_enter()) {
        state.id = sample_map_remove(&sampled_blocks, (uintptr_t)block);
        thread_leave();
    }
    if (tracer.graph_enabled)
        state.shadow_size = shadow_begin_realloc(block);
    return state;
}

void *sampler_end_realloc(const struct realloc_state *state, bool succeeded, void *block,
                          size_t size, const struct unwind_registers *caller) {
    bool had_shadow = tracer.graph_enabled;
    if (had_shadow)
        shadow_end_realloc(succeeded ? block : state->block, succeeded ? size : state->shadow_size);
    struct thread_context *thread = state->id ? thread_enter() : nullptr;
    if (thread) {
        if (succeeded ||
            sample_map_insert(&sampled_blocks, (uintptr_t)state->block, state->id) == state->id)
            thread_record_value(thread, RECORD_FREE, state->id);
        thread_leave();
    }
    sample_allocation(succeeded ? block : nullptr, size, caller);
    /* That may have been the allocation that started tracing. */
    if (tracer.graph_enabled && !had_shadow)
        shadow_record_alloc(block, size);
    return block;
}
