#include "preload/unwind/call_site_cache.h"

#include "preload/unwind/cfi.h"
#include "preload/unwind/language_runtime.h"
#include "preload/unwind/registered_frames.h"
#include "runtime/base/arena.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/code_map/modules.h"
#include "runtime/elf/real_functions.h"

#include <sys/auxv.h>

enum { INITIAL_SLOT_COUNT = 1024, INVALIDATED = 1, MAX_ENTRY_POINT_BYTES = 64 };

_Atomic(struct call_site_table *) current_call_site_table;
_Atomic uint32_t call_site_generation;

struct resolve_request {
    uintptr_t return_address;
    struct call_site site;
};

static struct call_site_table *allocate_table(size_t slot_count) {
    struct call_site_table *table =
        arena_allocate(sizeof *table + slot_count * sizeof *table->slots);
    if (table)
        table->index_mask = slot_count - 1;
    return table;
}

/* Replaces the slot of `address`, or else takes the first that is empty or invalidated, so that
 * reloading a plugin repeatedly uses no more slots. */
static void insert_slot(struct call_site_table *table, uintptr_t address, struct call_site site) {
    struct call_site_slot *slot = nullptr;
    for (size_t i = address & table->index_mask;; i = (i + 1) & table->index_mask) {
        uintptr_t existing = table->slots[i].address;
        if (existing == address || (existing <= INVALIDATED && !slot))
            slot = &table->slots[i];
        if (existing == address || existing == 0)
            break;
    }
    table->used_count += slot->address == 0;
    atomic_store_explicit(&slot->site, site, memory_order_relaxed);
    atomic_store_explicit(&slot->address, address, memory_order_release);
}

/* Old tables are never freed, because readers may still use them. Together they are smaller than
 * the newest. */
static struct call_site_table *grow_table_if_full(void) {
    struct call_site_table *table = current_call_site_table;
    if (table->used_count < table->index_mask / 8 * 3)
        return table;
    struct call_site_table *larger = allocate_table((table->index_mask + 1) * 2);
    if (!larger)
        return nullptr;
    for (size_t i = 0; i <= table->index_mask; i++)
        if (table->slots[i].address > INVALIDATED)
            insert_slot(larger, table->slots[i].address, table->slots[i].site);
    return current_call_site_table = larger;
}

static uint32_t compute_module_rule(const struct elf_image *image, uintptr_t return_address) {
    uint32_t rule = cfi_compute_rule(image, return_address);
    /* The loader's entry point, which calls the first constructors, has no unwind information. */
    if (rule_get_kind(rule) == RULE_STOP && image->map == known_images.loader.map)
        return RULE_OUTERMOST;
    /* Nor has the program's, if it was linked for aarch64 with the start files of an old glibc. */
    if (rule == RULE_NO_FDE && return_address - getauxval(AT_ENTRY) <= MAX_ENTRY_POINT_BYTES)
        return RULE_OUTERMOST;
    /* Every module that uses cgo exports this function. */
    return rule == RULE_NO_FDE && elf_image_find_symbol(image, "_cgo_topofstack") ? RULE_GO_CODE
                                                                                  : rule;
}

/* An emulator may map the signal trampoline outside any module. */
static uint32_t compute_generated_rule(uintptr_t return_address) {
    uint32_t rule = cfi_compute_rule(nullptr, return_address);
    return rule == RULE_NO_FDE ? registered_frames_compute_rule(return_address) : rule;
}

static void resolve_call_site(void *argument) {
    struct resolve_request *request = argument;
    uintptr_t call_address = request->return_address - 1;
    struct elf_image image;
    bool in_module = elf_image_find(call_address, &image);
    if (in_module && !modules_is_pinned(&image))
        language_runtimes_inspect_module(&image);
    struct call_site site = {call_sites_intern(in_module ? &image : nullptr, call_address),
                             in_module ? compute_module_rule(&image, request->return_address)
                                       : compute_generated_rule(request->return_address)};
    struct call_site_table *table = grow_table_if_full();
    if (table)
        insert_slot(table, request->return_address, site);
    request->site = site;
}

struct call_site call_site_cache_resolve(uintptr_t return_address) {
    struct resolve_request request = {return_address, {CALL_SITE_NONE, RULE_UNKNOWN}};
    call_sites_run_locked(resolve_call_site, &request);
    return request.site;
}

struct call_site call_site_cache_revalidate(uintptr_t return_address, struct call_site site) {
    struct elf_image image;
    return elf_image_find(return_address - 1, &image) ? call_site_cache_resolve(return_address)
                                                      : site;
}

bool call_site_cache_find(uintptr_t return_address, struct call_site *site) {
    const struct call_site_slot *slot =
        call_site_cache_find_slot(call_site_cache_get_table(), return_address);
    if (slot)
        *site = atomic_load_explicit(&slot->site, memory_order_relaxed);
    return slot;
}

static void intern_inference_marker(void *id) {
    *(_Atomic uint32_t *)id = call_sites_intern_marker("[inferred from frame pointers]");
}

uint32_t call_site_cache_get_inference_marker(void) {
    static _Atomic uint32_t id;
    if (!id)
        call_sites_run_locked(intern_inference_marker, &id);
    return id ? id : CALL_SITE_TRUNCATED;
}

static void invalidate_range(struct code_range range) {
    struct call_site_table *table = current_call_site_table;
    for (size_t i = 0; i <= table->index_mask; i++)
        if (table->slots[i].address > range.start && table->slots[i].address <= range.end)
            table->slots[i].address = INVALIDATED;
    call_site_generation++;
}

static void invalidate_module(void *block) {
    struct code_range range;
    if (!modules_remove(block, &range.start, &range.end))
        return;
    language_runtimes_remove_module(block);
    invalidate_range(range);
}

static void add_section(void *section) {
    registered_frames_add(section);
}

void call_site_cache_register_frames(const void *section) {
    call_sites_run_locked(add_section, (void *)section);
}

static void remove_section(void *argument) {
    const void **section = argument;
    struct code_range range = registered_frames_remove(*section);
    if (range.start < range.end)
        invalidate_range(range);
    *section = nullptr;
}

void call_site_cache_deregister_frames(const void *section) {
    call_sites_run_locked(remove_section, &section);
    if (section) /* the lock timed out */
        registered_frames_disable();
}

void call_site_cache_on_loader_free(const void *block) {
    if (modules_unpin(block))
        call_sites_run_locked(invalidate_module, (void *)block);
}

static void invalidate_all_modules(void *) {
    modules_remove_all();
    for (size_t i = 0; i < RUNTIME_COUNT; i++)
        language_runtimes_remove_module(language_runtimes.attached[i].module.map);
    invalidate_range((struct code_range){INVALIDATED, UINTPTR_MAX});
}

void call_site_cache_clear(void) {
    call_sites_run_locked(invalidate_all_modules, nullptr);
}

bool call_site_cache_start(void) {
    current_call_site_table = allocate_table(INITIAL_SLOT_COUNT);
    return current_call_site_table && call_sites_start();
}
