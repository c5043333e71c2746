/* A set of block ids, as 64-bit bitmap pages. Ids are mostly consecutive, so it costs a few bits
 * for each id that is added or queried. A zeroed set is empty. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/hash_index.h"

struct id_page {
    uint64_t number, bits;
};

struct id_set {
    ARRAY(struct id_page) pages;
    struct hash_index index;
    uint32_t recent[1024]; /* a cache: 1 + a page's index, by the low bits of its number */
};

/* Finds or creates page `number`. */
[[gnu::noinline, maybe_unused]] static struct id_page *id_set_get_page(struct id_set *set,
                                                                       uint64_t number) {
    struct hash_probe probe = hash_index_probe(&set->index, hash_integer(number));
    uint32_t page = 0;
    while ((page = hash_index_find_next(&set->index, &probe)) &&
           set->pages.items[page - 1].number != number)
        continue;
    if (!page) {
        array_push(&set->pages, (struct id_page){number, 0});
        hash_index_add(&set->index, &probe, page = (uint32_t)set->pages.count);
    }
    set->recent[number % COUNT_OF(set->recent)] = page;
    return &set->pages.items[page - 1];
}

/* The bitmap of the page that contains `id`. */
static inline uint64_t *id_set_get_bits(struct id_set *set, uint64_t id) {
    uint32_t recent = set->recent[id / 64 % COUNT_OF(set->recent)];
    if (recent && set->pages.items[recent - 1].number == id / 64)
        return &set->pages.items[recent - 1].bits;
    return &id_set_get_page(set, id / 64)->bits;
}

static inline void id_set_add(struct id_set *set, uint64_t id) {
    *id_set_get_bits(set, id) |= 1ULL << id % 64;
}

static inline void id_set_remove(struct id_set *set, uint64_t id) {
    *id_set_get_bits(set, id) &= ~(1ULL << id % 64);
}

static inline bool id_set_contains(struct id_set *set, uint64_t id) {
    return *id_set_get_bits(set, id) >> id % 64 & 1;
}

static inline void id_set_free(struct id_set *set) {
    array_free(&set->pages);
    hash_index_free(&set->index);
}
