/* A hash index over items that live in the caller's array: the basis of every interned table.
 *
 *     struct hash_probe probe = hash_index_probe(&index, hash);
 *     for (uint32_t id; (id = hash_index_find_next(&index, &probe));)
 *         if (equals(items[id], key)) return id;
 *     array_push(...); // first, because it can fail
 *     hash_index_add(&index, &probe, new_id);
 *
 * Ids start at 1. A zeroed index is empty. Nothing is ever removed. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct hash_slot {
    uint32_t hash, id;
};

struct hash_index {
    struct hash_slot *slots;
    uint32_t mask, count;
};

struct hash_probe {
    uint32_t hash, position;
};

static inline uint32_t hash_integer(uint64_t value) {
    __uint128_t product = (__uint128_t)(value ^ 0x2545f4914f6cdd1dULL) * 0x9e3779b97f4a7c15ULL;
    return (uint32_t)(((uint64_t)(product >> 64) ^ (uint64_t)product) >> 16);
}

static inline uint32_t hash_pair(uint32_t first, uint32_t second) {
    return hash_integer((uint64_t)first << 32 | second);
}

uint32_t hash_bytes(const void *bytes, size_t length);

void hash_index_grow(struct hash_index *index);
void hash_index_free(struct hash_index *index);

/* Also reserves capacity for one hash_index_add, which therefore never allocates. */
static inline struct hash_probe hash_index_probe(struct hash_index *index, uint32_t hash) {
    if (index->count >= index->mask - index->mask / 4)
        hash_index_grow(index);
    return (struct hash_probe){hash, hash & index->mask};
}

/* The next id with the probe's hash, or 0. */
static inline uint32_t hash_index_find_next(const struct hash_index *index,
                                            struct hash_probe *probe) {
    for (;;) {
        struct hash_slot slot = index->slots[probe->position];
        if (slot.id == 0)
            return 0;
        probe->position = (probe->position + 1) & index->mask;
        if (slot.hash == probe->hash)
            return slot.id;
    }
}

/* Returns `id`. Call it after hash_index_find_next returned 0, with no other use in between. */
static inline uint32_t hash_index_add(struct hash_index *index, const struct hash_probe *probe,
                                      uint32_t id) {
    index->slots[probe->position] = (struct hash_slot){probe->hash, id};
    index->count++;
    return id;
}

/* Adds an id that is known to be new. */
static inline void hash_index_insert(struct hash_index *index, uint32_t hash, uint32_t id) {
    struct hash_probe probe = hash_index_probe(index, hash);
    while (hash_index_find_next(index, &probe))
        continue;
    hash_index_add(index, &probe, id);
}
