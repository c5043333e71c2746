#include "preload/allocators/deepbind_detection.h"

#include "live/control/reporter.h"
#include "preload/allocators/allocator_exports.h"
#include "runtime/base/process_state.h"
#include "runtime/elf/real_functions.h"
#include "runtime/elf/rebind.h"
#include "shared/core/model.h"

#include <sys/single_threaded.h>

/* A lazily bound import has the real address only after its first call. Rebinds nothing. */
static uintptr_t inspect_import(const struct import *import) {
    uintptr_t target = import->target;
    if (target == (uintptr_t)real_functions.malloc || target == (uintptr_t)real_functions.calloc ||
        target == (uintptr_t)real_functions.realloc || target == (uintptr_t)real_functions.free)
        detected_process_flags |= PROCESS_DEEPBIND_MODULE;
    return 0;
}

void deepbind_detection_inspect_modules(void) {
    /* dlopen appends to the list, so its modules follow the loader. The list is read without the
     * loader's lock, which may never be released in a forked child; that is safe only if no other
     * thread can call dlclose. */
    const struct link_map *map =
        known_images.loader.map ? known_images.loader.map->l_next : nullptr;
    if (!map || (!__libc_single_threaded && reporter_count_application_threads() != 1))
        return;
    for (; map; map = map->l_next) {
        struct elf_image image;
        if (map != known_images.allocator.map && map != known_images.heaptap.map &&
            !allocator_exports_contains((uintptr_t)map->l_ld) &&
            elf_image_find((uintptr_t)map->l_ld, &image))
            rebind_imports(&image, inspect_import);
    }
}
