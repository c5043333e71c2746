#include "runtime/elf/real_functions.h"

#include "runtime/arch/arch.h"
#include "runtime/base/thread_state.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>

/* Marked cold so that GCC does not speculate that every free calls it. */
[[gnu::cold, gnu::noinline]] static void resolve_and_free(void *block) {
    real_functions_resolve();
    real_functions.free(block);
}

struct real_functions real_functions = {.free = resolve_and_free};
struct known_images known_images;

Elf64_Sym *real_functions_find_definition(const char *name, struct elf_image *image) {
    /* libc defines the hooked functions, and all modules up to it are in the global scope. */
    for (const struct link_map *map = _r_debug.r_map->l_next; map != known_images.heaptap.map;
         map = map->l_next) {
        if (!elf_image_find((uintptr_t)map->l_ld, image))
            continue;
        Elf64_Sym *symbol = elf_image_find_symbol(image, name);
        if (symbol || elf_image_contains(image, (uintptr_t)gnu_get_libc_version))
            return symbol;
    }
    return nullptr;
}

/* After dlopen, RTLD_NEXT would search only this library's dependencies. RTLD_DEFAULT could return
 * the executable's PLT entry, which will lead to the hook. */
[[gnu::noinline]] static void *find_global_function(const char *name) {
    struct elf_image image;
    const Elf64_Sym *symbol = real_functions_find_definition(name, &image);
    return symbol ? (void *)(image.map->l_addr + symbol->st_value) : nullptr;
}

/* A preloaded or linked library precedes the loader in the list of modules. */
static bool is_loaded_by_dlopen(void) {
    const struct link_map *map = known_images.heaptap.map;
    while (map && map != known_images.loader.map)
        map = map->l_prev;
    return map != nullptr;
}

void real_functions_resolve(void) {
    int saved_errno = errno;
    elf_image_find((uintptr_t)real_functions_resolve, &known_images.heaptap);
    elf_image_find(_r_debug.r_brk, &known_images.loader);
    bool is_injected = known_images.is_injected = is_loaded_by_dlopen();
#define RESOLVE_FUNCTION(name)                                                                    \
    real_functions.name = (typeof(real_functions.name))(is_injected ? find_global_function(#name) \
                                                                    : dlsym(RTLD_NEXT, #name));
    REAL_FUNCTIONS(RESOLVE_FUNCTION)
    arch_prepare_malloc(&thread_state.bytes_until_sample, real_functions.malloc);
    elf_image_find((uintptr_t)real_functions.malloc, &known_images.allocator);
    known_images.allocator_is_libc =
        elf_image_contains(&known_images.allocator, (uintptr_t)real_functions._Fork);
    known_images.initial_thread_pointer = (uintptr_t)__builtin_thread_pointer();
    real_functions.found = true;
    errno = saved_errno;
}
