/* A hash table from return address to call site id and unwind rule. Lookups take no lock; a miss is
 * resolved under the call site mutex. */
#pragma once
#include "preload/unwind/unwind_rule.h"

#include <stdatomic.h>
#include <stddef.h>

struct call_site {
    uint32_t id, rule;
};

struct call_site_slot {
    _Atomic uintptr_t address; /* 0 if empty, 1 if invalidated */
    _Atomic struct call_site site;
};

struct call_site_table {
    size_t index_mask, used_count;
    alignas(16) struct call_site_slot slots[];
};

/* Only call_site_cache.c writes these. */
extern _Atomic(struct call_site_table *) current_call_site_table;
/* Incremented when a module is unloaded, which invalidates every cached stack. */
extern _Atomic uint32_t call_site_generation;

bool call_site_cache_start(void);
/* Treats every module as unloaded, because after a detach no hook sees an unload. */
void call_site_cache_clear(void);
struct call_site call_site_cache_resolve(uintptr_t return_address);

static inline const struct call_site_table *call_site_cache_get_table(void) {
    return atomic_load_explicit(&current_call_site_table, memory_order_acquire);
}

/* `table` may be outdated; it then only misses more often. The address is not hashed: each step of
 * an unwind waits for the index, and the low bits of return addresses are distributed well. */
static inline const struct call_site_slot *
call_site_cache_find_slot(const struct call_site_table *table, uintptr_t return_address) {
    for (size_t i = return_address & table->index_mask;; i = (i + 1) & table->index_mask) {
        /* Pairs with the release in insert_slot. */
        uintptr_t address = atomic_load_explicit(&table->slots[i].address, memory_order_acquire);
        if (__builtin_expect(address == return_address, 1))
            return &table->slots[i];
        if (address == 0)
            return nullptr;
    }
}

static inline struct call_site call_site_cache_look_up(const struct call_site_table *table,
                                                       uintptr_t return_address) {
    const struct call_site_slot *slot = call_site_cache_find_slot(table, return_address);
    return slot ? atomic_load_explicit(&slot->site, memory_order_relaxed)
                : call_site_cache_resolve(return_address);
}

/* Sets `*site` only if the address is already cached. */
bool call_site_cache_find(uintptr_t return_address, struct call_site *site);
/* The id of the marker that is the caller of a chain of inferred frames. */
uint32_t call_site_cache_get_inference_marker(void);
/* For the hooks of __register_frame and __deregister_frame. */
void call_site_cache_register_frames(const void *section);
void call_site_cache_deregister_frames(const void *section);
/* For a call site in generated code, where a module may have been loaded since it was cached. */
struct call_site call_site_cache_revalidate(uintptr_t return_address, struct call_site site);
/* The loader is freeing `block`. If that is a module's link map, invalidates its call sites. */
void call_site_cache_on_loader_free(const void *block);
