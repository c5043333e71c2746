#include "shared/core/hash_index.h"

#include "shared/core/memory.h"

#include <string.h>

uint32_t hash_bytes(const void *bytes, size_t length) {
    const unsigned char *next = bytes;
    uint64_t state = length;
    uint64_t word = 0;
    for (; length >= sizeof word; next += sizeof word, length -= sizeof word) {
        memcpy(&word, next, sizeof word);
        state = (state ^ word) * 0x9e3779b97f4a7c15ULL;
        state ^= state >> 29;
    }
    for (word = 0; length > 0; length--)
        word = word << 8 | *next++;
    return hash_integer(state ^ word);
}

void hash_index_grow(struct hash_index *index) {
    size_t old_size = index->slots ? (size_t)index->mask + 1 : 0;
    size_t size = old_size ? old_size * 2 : 32;
    struct hash_slot *slots = memory_allocate(size * sizeof *slots);
    for (size_t i = 0; i < old_size; i++) {
        if (index->slots[i].id == 0)
            continue;
        size_t position = index->slots[i].hash & (size - 1);
        while (slots[position].id)
            position = (position + 1) & (size - 1);
        slots[position] = index->slots[i];
    }
    memory_free(index->slots);
    index->slots = slots;
    index->mask = (uint32_t)(size - 1);
}

void hash_index_free(struct hash_index *index) {
    memory_free(index->slots);
    *index = (struct hash_index){};
}
