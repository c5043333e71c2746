/* Finds the allocation context of a record from its stack, which is given as a difference from the
 * thread's last stack or as the id of a cached stack. */
#pragma once
#include "shared/core/model.h"
#include "shared/decoder/record.h"
#include "shared/encoding/serializer.h"

struct decoder;
struct thread_decoder;

/* One call site of a thread's last stack, and the node of the stack that ends there. */
struct decoded_frame {
    uint32_t call_site, node, hash;
};

/* A stack that the thread refers to by id, and the context that it had when last used. */
struct stack_id_entry {
    uint32_t context, generation, span_node, task_name;
    uint32_t first_call_site, call_site_count;
};

/* Private. Zeroed is empty. */
struct thread_stacks {
    ARRAY(struct decoded_frame) last_stack;
    uint32_t root_span_node; /* the parent of the outermost node of last_stack */
    ARRAY(struct stack_id_entry) cached;
    ARRAY(uint32_t) cached_call_sites;
    uint32_t generation;
};

/* Private. Direct-mapped caches that keep recent lookups out of the model's large hash tables. */
struct stack_cache {
    struct cached_child {
        uint32_t parent, call_site, node;
    } *children;
    uint32_t *context_ids;
    unsigned hash_shift; /* turns a 32-bit hash into an index of either */
    ARRAY(uint32_t) frame_by_call_site;
};

/* Empties the cache, for a new decoder->model. */
void stack_cache_reset(struct decoder *decoder);
void stack_cache_free(struct stack_cache *cache);

/* These three return an allocation context. The first also updates `last_stack`. */
uint32_t stack_decoder_decode_frames(struct thread_decoder *thread,
                                     const struct block_record *record, uint64_t rate_bytes,
                                     enum source source);
uint32_t stack_decoder_decode_stack_id(struct thread_decoder *thread, uint32_t stack_id);
/* For the stack that consists of the thread's open spans alone. */
uint32_t stack_decoder_get_span_context(const struct thread_decoder *thread);

/* See RECORD_CACHE_STACK. */
void stack_decoder_cache_last_stack(struct thread_stacks *stacks, uint64_t stack_id);
/* Makes cached stacks look their contexts up again. */
void stack_decoder_invalidate_contexts(struct thread_stacks *stacks);
/* Call it after span_tracker_switch_model. */
void stack_decoder_switch_model(struct thread_decoder *thread);
void stack_decoder_free(struct thread_stacks *stacks);

/* Loading checks call site ids only against TABLE_LIMIT, so intern_call_site must accept an id that
 * the journal does not define. */
void stack_decoder_serialize(struct thread_stacks *stacks, struct serializer *serializer);
bool stack_decoder_is_valid_record(const struct thread_stacks *stacks,
                                   const struct block_record *record, size_t call_site_count);
