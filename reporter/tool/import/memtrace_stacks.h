/* Decodes the compressed parts of a memtrace trace, locations and backtraces, into the model.
 * Functions that can fail return the parse error, or NULL. The caller checks `cursor->overrun`. */
#pragma once
#include "shared/core/model.h"
#include "tool/import/memtrace_format.h"

struct ctf_code {
    uint64_t code;
    uint32_t frame;
};

struct ctf_context_slot {
    uint64_t signature;
    uint32_t context_id;
};

/* State shared by all domains: the frame of each location code, and the context of each backtrace.
 * Zero-initialize all fields except `model`. */
struct ctf_codes {
    struct model *model;
    ARRAY(struct ctf_code) entries;
    struct hash_index index;
    struct ctf_context_slot *slots; /* a hash table with linear probing */
    size_t slot_count, used_slot_count;
};

void ctf_codes_free(struct ctf_codes *codes);

/* One domain's lists of recent names, backtrace cache and previous backtrace. */
struct ctf_stacks;

struct ctf_stacks *ctf_stacks_new(struct ctf_codes *codes, uint32_t thread);
void ctf_stacks_free(struct ctf_stacks *stacks);
/* Compares one cache slot with the check values of a packet header. */
bool ctf_stacks_verify_cache(const struct ctf_stacks *stacks, uint16_t slot, uint16_t next,
                             uint64_t code);
/* Reads the body of a location event. */
const char *ctf_stacks_read_location(struct ctf_stacks *stacks, struct ctf_cursor *cursor);
/* Reads the code words of an allocation, and queues its backtrace. */
const char *ctf_stacks_read_backtrace(struct ctf_stacks *stacks, struct ctf_cursor *cursor,
                                      uint64_t prefix, size_t word_count, enum source source);
/* Returns the context of the next queued backtrace, or 0 if it has an undefined code. Queuing
 * several backtraces first lets their cache misses overlap. */
uint32_t ctf_stacks_get_next_context(struct ctf_stacks *stacks);
