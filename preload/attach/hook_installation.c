/* Two steps have the effect of preloading. First each hooked function is rebound in the symbol
 * table of the library that defines it, which covers all future lookups: lazy binding, dlopen and
 * dlsym. Then the addresses that the modules already hold are replaced. */
#include "preload/attach/hook_installation.h"

#include "internal/attach_protocol.h"
#include "preload/allocators/allocator_exports.h"
#include "preload/attach/loaded_modules.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"
#include "runtime/elf/rebind.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_REDIRECTIONS = 1024,
    FILTER_BITS = 8192,
    FUNCTION_ALIGNMENT = 16,
    /* Of each writable segment. It bounds the pause in a program with large static arrays. */
    MAX_SEARCHED_BYTES = 16 << 20,
};

static struct {
    struct redirection {
        uintptr_t real, hook;
    } redirections[MAX_REDIRECTIONS];
    size_t count;
    uint64_t filter[FILTER_BITS / 64]; /* has the bit of each `real` */
    struct patch_window window;
    bool has_run;
    const char *failed_name;
    const struct link_map *failed_module;
} state;

static size_t get_filter_bit(uintptr_t address) {
    return address / FUNCTION_ALIGNMENT % FILTER_BITS;
}

static void add_redirection(uintptr_t real, uintptr_t hook) {
    if (state.count == MAX_REDIRECTIONS)
        return;
    state.redirections[state.count++] = (struct redirection){real, hook};
    state.filter[get_filter_bit(real) / 64] |= 1ULL << get_filter_bit(real) % 64;
}

/* Aliases have one address, and the hook of either serves both. Returns 0 if there is no hook. */
static inline uintptr_t find_hook(uintptr_t address) {
    if (!address ||
        !(state.filter[get_filter_bit(address) / 64] >> get_filter_bit(address) % 64 & 1))
        return 0;
    for (size_t i = 0; i < state.count; i++)
        if (state.redirections[i].real == address)
            return state.redirections[i].hook;
    return 0;
}

static void record_failure(const char *name, const struct elf_image *module) {
    state.failed_name = name;
    state.failed_module = module->map;
}

/* --- Definitions --- */

static void check_definition(const char *name, uintptr_t) {
    struct elf_image module;
    const Elf64_Sym *symbol = real_functions_find_definition(name, &module);
    if (symbol && ELF64_ST_TYPE(symbol->st_info) != STT_FUNC)
        record_failure(name, &module);
}

bool hook_installation_check(struct error *error) {
    struct elf_image program;
    if (elf_image_find((uintptr_t)_r_debug.r_map->l_ld, &program) &&
        elf_image_find_symbol(&program, "malloc"))
        return error_set(error, ATTACH_BUILTIN_ALLOCATOR_REFUSAL);
    if (state.has_run)
        return true;
    elf_image_visit_functions(&known_images.heaptap, check_definition);
    return !state.failed_name ||
           error_set(error,
                     "%s defines %s as an indirect function, which cannot be rebound; restart the "
                     "process with 'heaptap run'",
                     state.failed_module->l_name, state.failed_name);
}

static void rebind_definition(const char *name, uintptr_t hook) {
    struct elf_image module;
    Elf64_Sym *symbol = real_functions_find_definition(name, &module);
    uintptr_t real = symbol ? module.map->l_addr + symbol->st_value : hook;
    if (real == hook)
        return;
    if (rebind_export(&module, &state.window, symbol, hook))
        add_redirection(real, hook);
    else
        record_failure(name, &module);
}

/* The allocators' own imports are bound first, while their symbols still have the real addresses.
 */
static void rebind_definitions(void) {
    allocator_exports_start();
    elf_image_visit_functions(&known_images.heaptap, rebind_definition);
    patch_window_close(&state.window);
    allocator_exports_visit_hooks(add_redirection);
}

/* --- References --- */

static uintptr_t select_hook(const struct import *import) {
    return find_hook(import->target);
}

/* The program may have protected part of its data, as V8 does. The kernel adds 0 to the word. */
static bool is_word_writable(const uintptr_t *word) {
    return RAW_SYSCALL(futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

static void replace_in_page(const struct elf_image *module, uintptr_t *word, const uintptr_t *end) {
    for (; word < end; word++) {
        uintptr_t value = __atomic_load_n(word, __ATOMIC_RELAXED), hook = find_hook(value);
        if (hook && !elf_image_is_writable(module, (uintptr_t)word))
            elf_image_patch(module, &state.window, word, hook);
        else if (hook && is_word_writable(word))
            __atomic_compare_exchange_n(word, &value, hook, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED);
    }
    patch_window_close(&state.window);
}

/* Finds the copies that no relocation describes: the loader's pointers to the allocator, and
 * variables such as libxml2's xmlFree and libcurl's Curl_cfree. */
static void replace_in_segment(const struct elf_image *module, const Elf64_Phdr *segment) {
    uintptr_t start = module->map->l_addr + segment->p_vaddr;
    uintptr_t end = (start + MIN(segment->p_memsz, MAX_SEARCHED_BYTES)) & -sizeof(uintptr_t);
    for (uintptr_t address = roundup(start, sizeof(uintptr_t)), next; address < end;
         address = next) {
        next = MIN(round_up_to_page(address + 1), end);
        if (is_address_readable(address))
            replace_in_page(module, (uintptr_t *)address, (const uintptr_t *)next);
    }
}

static void rebind_references(const struct elf_image *module) {
    if (module->map == known_images.heaptap.map ||
        allocator_exports_contains((uintptr_t)module->map->l_ld))
        return;
    rebind_imports(module, select_hook);
    for (unsigned i = 0; i < module->segment_count; i++)
        if (module->segments[i].p_type == PT_LOAD && module->segments[i].p_flags & PF_W)
            replace_in_segment(module, &module->segments[i]);
}

bool hook_installation_run(struct error *error) {
    if (!state.has_run) {
        state.has_run = true;
        loaded_modules_run_locked(rebind_definitions);
        /* It may have looked up a real function, and not have stored that yet. */
        loaded_modules_wait_for_dlopen();
        loaded_modules_visit(rebind_references);
    }
    return !state.failed_name ||
           error_set(error,
                     "cannot rebind %s in %s: mprotect failed, as it does under "
                     "MemoryDenyWriteExecute; restart the process with 'heaptap run'",
                     state.failed_name, state.failed_module->l_name);
}
