/* The hooks are installed by rebinding, and only for functions that an allocator defines, so a
 * program that probes for one gets the same answer as when untraced. An allocator's calls to its
 * own entry points are bound directly to them, so each block is recorded once. */
#include "preload/allocators/allocator_exports.h"

#include "preload/allocators/allocator_entry_points.h"
#include "preload/allocators/allocator_hooks.h"
#include "runtime/base/process_state.h"
#include "runtime/buffers/journal.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/model.h"

#include <string.h>

#define COUNT_ROW(...) 0,
enum { MAX_ALLOCATORS = 4, ENTRY_POINT_COUNT = sizeof((char[]){ENTRY_POINTS(COUNT_ROW)}) };

static struct {
    struct elf_image allocators[MAX_ALLOCATORS]; /* in symbol lookup order */
    const struct elf_image *current;             /* the one whose imports are being rebound */
    size_t allocator_count, hook_count;
    struct installed_hook {
        const char *name;
        const struct elf_image *allocator;
        Elf64_Sym *symbol;
        uintptr_t real, hook;
    } hooks[ENTRY_POINT_COUNT];
} state;

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The file name excludes a library that embeds an allocator, whose own calls would bypass the
 * hooks. The symbol excludes a build with an unknown prefix. */
static bool is_allocator_library(const struct link_map *map, struct elf_image *image) {
    const char *slash = strrchr(map->l_name, '/');
    const char *name = slash ? slash + 1 : map->l_name;
    const char *symbol = starts_with(name, "libjemalloc")   ? "mallocx"
                         : starts_with(name, "libtcmalloc") ? "tc_malloc"
                         : starts_with(name, "libmimalloc") ? "mi_malloc"
                                                            : nullptr;
    return symbol && elf_image_find((uintptr_t)map->l_ld, image) &&
           rebind_find_export(image, symbol);
}

bool allocator_exports_contains(uintptr_t address) {
    if (!known_images.allocator_is_libc && elf_image_contains(&known_images.allocator, address))
        return true;
    struct elf_image image;
    if (tracer.state == TRACER_NEW || tracer.state == TRACER_STARTING)
        return elf_image_find(address, &image) && is_allocator_library(image.map, &image);
    for (size_t i = 0; i < state.allocator_count; i++)
        if (elf_image_contains(&state.allocators[i], address))
            return true;
    return false;
}

static void find_hooked_export(const char *name, uintptr_t *real, uintptr_t hook) {
    for (size_t i = 0; i < state.allocator_count && !*real; i++) {
        const struct elf_image *allocator = &state.allocators[i];
        Elf64_Sym *symbol = rebind_find_export(allocator, name);
        if (symbol)
            *real = allocator->map->l_addr + symbol->st_value;
        if (symbol && hook)
            state.hooks[state.hook_count++] =
                (struct installed_hook){name, allocator, symbol, *real, hook};
    }
}

static const struct installed_hook *find_hook(const char *name) {
    for (size_t i = 0; i < state.hook_count; i++)
        if (strcmp(name, state.hooks[i].name) == 0)
            return &state.hooks[i];
    return nullptr;
}

/* Returns the allocator's own definition of a hooked function, if its import would be bound to
 * that in an untraced process: another module may interpose it. */
static uintptr_t select_real_definition(const struct import *import) {
    const char *name = import_get_name(import);
    const Elf64_Sym *symbol = rebind_find_export(state.current, name);
    if (!symbol || !(find_hook(name) || rebind_find_export(&known_images.heaptap, name)))
        return 0;
    for (const struct link_map *map = _r_debug.r_map; map != state.current->map;
         map = map->l_next) {
        struct elf_image image;
        if (map != known_images.heaptap.map && elf_image_find((uintptr_t)map->l_ld, &image) &&
            rebind_find_export(&image, name))
            return 0;
    }
    return state.current->map->l_addr + symbol->st_value;
}

static bool contains_any(const char *name, const char *const *fragments) {
    for (; *fragments; fragments++)
        if (strstr(name, *fragments))
            return true;
    return false;
}

/* Recognizes by its name a function that allocates or frees, for versions newer than the table. */
static bool is_entry_point_name(const char *name) {
    if (starts_with(name, "_Z"))
        return starts_with(name, "_Zn") || starts_with(name, "_Zd");
    const char *const verbs[] = {"alloc", "free", "dup", "_new", "tc_delete", nullptr};
    const char *const exceptions[] = {
        "Malloc",      "nallocx",        "malloc_stats", "malloc_info",  "malloc_trim",
        "good_size",   "allocated_size", "new_mode",     "mi_register_", "mi_heap_new",
        "mi_subproc_", "_profiler_",     "wdupenv",      nullptr};
    return contains_any(name, verbs) && !contains_any(name, exceptions);
}

static uintptr_t select_hook(const struct import *import) {
    for (size_t i = 0; i < state.allocator_count; i++) {
        const struct elf_image *allocator = &state.allocators[i];
        bool is_bound = elf_image_contains(allocator, import->target);
        if (!is_bound && !import->may_be_unbound)
            continue;
        const char *name = import_get_name(import);
        if (!(is_bound || is_entry_point_name(name)) || !rebind_find_export(allocator, name))
            continue;
        const struct installed_hook *hook = find_hook(name);
        if (hook)
            return import->target == hook->real ? hook->hook : 0;
        if (is_entry_point_name(name) && !rebind_find_export(&known_images.heaptap, name))
            detected_process_flags |= PROCESS_UNHOOKED_ENTRY_POINT;
    }
    return 0;
}

static void find_allocators(void) {
    for (const struct link_map *map = _r_debug.r_map; map && state.allocator_count < MAX_ALLOCATORS;
         map = map->l_next) {
        struct elf_image image = known_images.allocator;
        if (map == image.map ? !known_images.allocator_is_libc : is_allocator_library(map, &image))
            state.allocators[state.allocator_count++] = image;
    }
}

void allocator_exports_start(void) {
    find_allocators();
    if (state.allocator_count == 0)
        return;
    allocator_hooks_for_each(find_hooked_export);
    for (size_t i = 0; i < state.allocator_count; i++) {
        state.current = &state.allocators[i];
        rebind_imports(state.current, select_real_definition);
    }
    struct patch_window window = {};
    for (size_t i = 0; i < state.hook_count; i++)
        rebind_export(state.hooks[i].allocator, &window, state.hooks[i].symbol,
                      state.hooks[i].hook);
    patch_window_close(&window);
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        struct elf_image image;
        if (!allocator_exports_contains((uintptr_t)map->l_ld) &&
            elf_image_find((uintptr_t)map->l_ld, &image))
            rebind_imports(&image, select_hook);
    }
    journal_store_process_flags();
}

void allocator_exports_visit_hooks(void (*visit)(uintptr_t real, uintptr_t hook)) {
    for (size_t i = 0; i < state.hook_count; i++)
        visit(state.hooks[i].real, state.hooks[i].hook);
}
