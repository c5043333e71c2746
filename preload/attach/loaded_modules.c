#include "preload/attach/loaded_modules.h"

#include <dlfcn.h>

static int call_once(struct dl_phdr_info *, size_t, void *function) {
    ((void (*)(void))function)();
    return 1;
}

void loaded_modules_run_locked(void (*function)(void)) {
    dl_iterate_phdr(call_once, (void *)function);
}

/* elf_image_find fails for a module that is still being relocated. */
static int visit_all(struct dl_phdr_info *, size_t, void *visit) {
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        struct elf_image module;
        if (elf_image_find((uintptr_t)map->l_ld, &module))
            ((void (*)(const struct elf_image *))visit)(&module);
    }
    return 1;
}

void loaded_modules_visit(void (*visit)(const struct elf_image *module)) {
    dl_iterate_phdr(visit_all, (void *)visit);
}

/* dlsym takes the lock that dlopen holds throughout. */
void loaded_modules_wait_for_dlopen(void) {
    [[maybe_unused]] const void *function = dlsym(RTLD_DEFAULT, "malloc");
}
