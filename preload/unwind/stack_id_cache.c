/* A lookup first tries the stack that followed the previous one last time, then the slot given by a
 * hash of the innermost frame. If the stack in that slot differs, the differing word is hashed to
 * select the next slot. These are only hints: a stack is always compared completely, from the
 * innermost frame outwards, so nothing is read that a walk would not read. */
#include "preload/unwind/stack_id_cache.h"

#include "runtime/base/arena.h"
#include "runtime/buffers/ring.h"
#include "shared/core/event.h"

#include <string.h>

enum {
    WORD = sizeof(uintptr_t),
    SLOT_BITS = 14,
    STORAGE_WORDS = 1 << 16,
    SCRIPT_SLOT_COUNT = 1 << 13,
    PROBE_LIMIT = 6,
    GROUP_WORDS = 4,

    WARMUP_WALKS = 2048,
    /* A recurring stack is soon cached, and stacks that never recur cost little. */
    WALKS_PER_INSERT = 5,
    /* If a third of all lookups fail, the cache is disabled for BACKOFF_WALKS walks. */
    MISS_PENALTY = 2,
    MISS_SCORE_LIMIT = 8192,
    BACKOFF_WALKS = 64 * 1024,
};

struct word_group {
    uint16_t offsets[GROUP_WORDS]; /* in words above the stack pointer */
    uintptr_t values[GROUP_WORDS];
};

struct cached_stack {
    struct unwind_registers start; /* `fp` is 0 if the walk does not depend on it */
    uint16_t id;                   /* 0 if the stack has script frames */
    uint16_t group_count;
    uint16_t predicted_next; /* an offset in `storage` */
    uint16_t word_count;     /* up to the outermost frame's stack pointer, less 1 */
    struct word_group groups[];
};

struct stack_id_tables {
    uint16_t slots[1 << SLOT_BITS]; /* offsets in `storage`; offset 0 matches no registers */
    uintptr_t storage[STORAGE_WORDS];
    /* The high 48 bits of a hash_script_stack, whose low bits select the slot, and an id. */
    uint64_t script_slots[SCRIPT_SLOT_COUNT];
    uint64_t reset_count; /* part of that hash, so that a reset need not clear the slots */
};

void stack_id_cache_clear(struct stack_id_cache *cache) {
    *cache = (struct stack_id_cache){cache->tables, .walks_until_insert = WARMUP_WALKS};
}

void stack_id_cache_free(struct stack_id_cache *cache) {
    if (cache->tables)
        arena_free(cache->tables, sizeof *cache->tables);
    *cache = (struct stack_id_cache){};
}

static inline struct cached_stack *get_stack(const struct stack_id_cache *cache, size_t offset) {
    return (struct cached_stack *)&cache->tables->storage[offset];
}

/* --- Lookup --- */

static inline uint64_t mix_hash(uint64_t hash, uint64_t word) {
    return (hash + word) * 0x9e3779b97f4a7c15ULL;
}

static inline uint64_t hash_registers(const struct unwind_registers *start) {
    return mix_hash(start->sp << 20, start->ip);
}

static inline uint32_t get_slot_index(uint64_t hash) {
    return (uint32_t)(hash >> (64 - SLOT_BITS));
}

static inline bool has_same_start(const struct cached_stack *stack,
                                  const struct unwind_registers *start) {
    return stack->start.ip == start->ip && stack->start.sp == start->sp;
}

/* Returns false at the first word that has changed, with its value in `*actual_word`. */
HOT_PATH_INLINE static bool is_unchanged(const struct cached_stack *stack,
                                         const struct unwind_registers *start,
                                         uintptr_t *actual_word) {
    *actual_word = start->fp;
    if (stack->start.fp && stack->start.fp != start->fp)
        return false;
    const uintptr_t *words = (const uintptr_t *)start->sp;
    const struct word_group *end = stack->groups + stack->group_count;
    for (const struct word_group *group = stack->groups; group < end; group++)
#pragma GCC unroll 4
        for (size_t i = 0; i < GROUP_WORDS; i++)
            if (__builtin_expect((*actual_word = words[group->offsets[i]]) != group->values[i], 0))
                return false;
    return true;
}

[[gnu::noinline]] static struct cached_stack *search_table(struct stack_id_cache *cache,
                                                           const struct unwind_registers *start) {
    uint64_t hash = hash_registers(start);
    for (int i = 0; i < PROBE_LIMIT; i++) {
        uint16_t offset = cache->tables->slots[cache->free_slot_index = get_slot_index(hash)];
        struct cached_stack *stack = get_stack(cache, offset);
        uintptr_t actual_word;
        if (!has_same_start(stack, start))
            break;
        if (is_unchanged(stack, start, &actual_word)) {
            cache->last->predicted_next = offset;
            return stack;
        }
        hash = mix_hash(hash, actual_word);
    }
    return nullptr;
}

static inline uint64_t hash_script_stack(const struct stack_id_cache *cache,
                                         const struct script_stack *script) {
    return script_stack_hash_list(
        script, mix_hash(cache->tables->reset_count << 48, (uintptr_t)cache->last));
}

/* Returns the id of the native stack `cache->last` with the current script frames, or 0. */
[[gnu::noinline]] static uint32_t find_script_stack(struct stack_id_cache *cache,
                                                    struct script_stack *script) {
    uintptr_t start = cache->last->start.sp;
    if (!script_stack_list_frames(script, start, start + (cache->last->word_count + 1UL) * WORD))
        return 0;
    uint64_t hash = hash_script_stack(cache, script);
    uint64_t slot = cache->tables->script_slots[hash % SCRIPT_SLOT_COUNT];
    if ((slot ^ hash) <= UINT16_MAX)
        return (uint16_t)slot;
    script_stack_keep_list(script);
    cache->is_script_miss = true;
    return 0;
}

HOT_PATH_INLINE uint32_t stack_id_cache_find(struct stack_id_cache *cache,
                                             const struct unwind_registers *start,
                                             struct script_stack *script) {
    if (!cache->last ||
        cache->generation != atomic_load_explicit(&call_site_generation, memory_order_relaxed))
        return 0;
    struct cached_stack *stack = get_stack(cache, cache->last->predicted_next);
    uintptr_t actual_word;
    if (!(has_same_start(stack, start) && is_unchanged(stack, start, &actual_word)) &&
        !(stack = search_table(cache, start)))
        return 0;
    cache->last = stack;
    cache->miss_score -= cache->miss_score > 0;
    for (size_t line = 0; line < 4; line++)
        __builtin_prefetch((const char *)get_stack(cache, stack->predicted_next) +
                           line * CACHE_LINE_BYTES);
    return __builtin_expect(stack->id != 0, 1) ? stack->id : find_script_stack(cache, script);
}

/* --- Insertion --- */

/* Pads the group by repeating the word. Returns false if its offset does not fit in 16 bits. */
static bool add_word(struct cached_stack *stack, size_t *count, uintptr_t address,
                     uintptr_t value) {
    uintptr_t offset = (address - stack->start.sp) / WORD;
    struct word_group *group = &stack->groups[*count / GROUP_WORDS];
    stack->group_count = (uint16_t)(*count / GROUP_WORDS + 1);
    for (size_t i = (*count)++ % GROUP_WORDS; i < GROUP_WORDS; i++) {
        group->offsets[i] = (uint16_t)offset;
        group->values[i] = value;
    }
    return offset <= UINT16_MAX;
}

/* Returns false unless compact rules lead to the outermost frame. Any other walk may have ended on
 * a word outside the stack, in memory that can be unmapped later. */
static bool encode_stack(struct cached_stack *stack, const struct unwinder *unwinder) {
    const struct walked_frame *frame = &unwinder->frames[unwinder->count - 1];
    *stack = (struct cached_stack){{frame->ip, frame->sp}};
    size_t count = 0;
    uintptr_t fp_slot = 0; /* 0 until a frame has saved the frame pointer */
    for (; frame > unwinder->frames + 1; frame--) {
        uint32_t rule = frame->site.rule;
        uintptr_t cfa = frame[-1].sp;
        uintptr_t fp = cfa - rule_get_argument(rule) * WORD;
        if (rule_get_kind(rule) == RULE_FROM_FP && !fp_slot)
            stack->start.fp = fp;
        else if (rule_get_kind(rule) == RULE_FROM_FP && !add_word(stack, &count, fp_slot, fp))
            return false;
        /* Unlike the caller's `ip`, the slot has the address's authentication code. */
        uintptr_t return_slot = rule_get_return_slot(rule, cfa);
        if (rule_get_kind(rule) > RULE_FROM_FP ||
            !add_word(stack, &count, return_slot, *(const uintptr_t *)return_slot))
            return false;
        if (rule_get_fp_field(rule))
            fp_slot = rule_get_fp_slot(rule, rule_get_fp_field(rule), cfa);
    }
    uintptr_t word_count = (frame->sp - stack->start.sp) / WORD - 1;
    stack->word_count = (uint16_t)word_count;
    return frame->site.rule == RULE_OUTERMOST && word_count <= UINT16_MAX;
}

static uint32_t count_stack_words(size_t group_count) {
    return (uint32_t)((sizeof(struct cached_stack) + group_count * sizeof(struct word_group)) /
                      WORD);
}

/* A stack with script frames is charged for the decoder's copy of its call sites, which bounds
 * that memory and the number of ids. */
static uint32_t count_script_words(const struct script_stack *script) {
    return (script->count + 1) / 2;
}

static void reserve_storage(struct stack_id_cache *cache, const struct unwinder *unwinder,
                            const struct script_stack *script) {
    uint32_t max_word_count =
        count_stack_words(2 * unwinder->count / GROUP_WORDS + 1) + count_script_words(script);
    if (cache->used_word_count > 0 && cache->generation == unwinder->generation &&
        cache->used_word_count + max_word_count <= STORAGE_WORDS)
        return;
    memset(cache->tables->slots, 0, sizeof cache->tables->slots);
    cache->tables->reset_count++;
    cache->last = nullptr;
    cache->count = 0;
    cache->used_word_count = count_stack_words(0);
    cache->generation = unwinder->generation;
}

/* Makes the walked stack `cache->last`. Returns false if it cannot be cached. */
static bool insert_native_stack(struct stack_id_cache *cache, const struct unwinder *unwinder) {
    struct cached_stack *stack = get_stack(cache, cache->used_word_count);
    if (!encode_stack(stack, unwinder))
        return false;
    uint32_t slot_index =
        cache->last ? cache->free_slot_index : get_slot_index(hash_registers(&stack->start));
    cache->tables->slots[slot_index] = (uint16_t)cache->used_word_count;
    cache->used_word_count += count_stack_words(stack->group_count);
    cache->last = stack;
    return true;
}

static uint32_t insert_stack(struct stack_id_cache *cache, const struct unwinder *unwinder,
                             const struct script_stack *script, bool is_native_cached) {
    if (script->count && script->is_called_by_loader)
        return 0;
    reserve_storage(cache, unwinder, script);
    if (!(is_native_cached && cache->last) && !insert_native_stack(cache, unwinder))
        return 0;
    uint16_t id = (uint16_t)++cache->count;
    if (!script->count)
        return cache->last->id = id;
    uint64_t hash = hash_script_stack(cache, script);
    cache->tables->script_slots[hash % SCRIPT_SLOT_COUNT] = (hash & ~(uint64_t)UINT16_MAX) | id;
    cache->used_word_count += count_script_words(script);
    return id;
}

uint32_t stack_id_cache_insert(struct stack_id_cache *cache, const struct unwinder *unwinder,
                               const struct script_stack *script) {
    bool is_native_cached = cache->is_script_miss;
    cache->is_script_miss = false;
    if (--cache->walks_until_insert > 0)
        return 0;
    cache->walks_until_insert = WALKS_PER_INSERT;
    /* A miss of only the script frames costs little, because the merge reuses their list. */
    cache->miss_score += is_native_cached ? 0 : WALKS_PER_INSERT * MISS_PENALTY;
    if (cache->miss_score <= MISS_SCORE_LIMIT && !cache->tables)
        cache->tables = arena_allocate(sizeof *cache->tables);
    if (cache->miss_score <= MISS_SCORE_LIMIT && cache->tables)
        return insert_stack(cache, unwinder, script, is_native_cached);
    cache->last = nullptr;
    cache->miss_score = 0;
    cache->walks_until_insert = BACKOFF_WALKS;
    return 0;
}
