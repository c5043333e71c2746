/* Complete stacks that a busy thread has walked before, each with an id that the reporter knows.
 *
 * A walk is determined by its initial registers and the words that it reads. So a stack is cached
 * as those words, and matches if they are all unchanged. That check consists of independent loads,
 * with no table lookup. If the stack passes through an interpreter, its id also depends on the
 * script frames, which are then listed and looked up by their hash. */
#pragma once
#include "preload/unwind/script_stack.h"

/* One for each thread. It allocates its tables only after the thread has made many walks. */
struct stack_id_cache {
    struct stack_id_tables *tables;
    struct cached_stack *last; /* the last one found or inserted; NULL disables lookups */
    uint32_t count, used_word_count, generation;
    uint32_t free_slot_index; /* where the last failed lookup ended */
    bool is_script_miss;      /* that lookup found `last`, but not the script frames */
    uint32_t walks_until_insert;
    uint32_t miss_score; /* grows while lookups cost more than they save */
};

/* Empties a zeroed or used `cache`. */
void stack_id_cache_clear(struct stack_id_cache *cache);
void stack_id_cache_free(struct stack_id_cache *cache);
/* The id of the stack that a walk from `start` and its merge would yield, or 0. */
uint32_t stack_id_cache_find(struct stack_id_cache *cache, const struct unwind_registers *start,
                             struct script_stack *script);
/* Call after a failed lookup, the walk and its merge. Returns the id under which the walked stack
 * is now cached, or 0 if it is not. Ids count up from 1, and a new id 1 invalidates all earlier
 * ones. */
uint32_t stack_id_cache_insert(struct stack_id_cache *cache, const struct unwinder *unwinder,
                               const struct script_stack *script);
