/* The hooks of libgcc's functions with which a JIT compiler registers call frame information. */
#include "preload/sampler/thread_context.h"
#include "preload/unwind/call_site_cache.h"
#include "preload/unwind/registered_frames.h"
#include "runtime/elf/real_functions.h"

#include <dlfcn.h>

typedef void section_function(void *section);

static section_function *find_in_dependencies(const char *path, const char *name) {
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return nullptr;
    void *function = dlsym(handle, name);
    dlclose(handle);
    return (section_function *)function;
}

/* Calls the definition to which the caller would be bound without heaptap. If the caller was loaded
 * with RTLD_LOCAL, that may be among its own dependencies. */
static void call_real_function(_Atomic(section_function *) *global_function, const char *name,
                               const void *caller, void *section) {
    section_function *function = *global_function;
    struct elf_image image;
    if (!function)
        *global_function = function = (section_function *)dlsym(RTLD_NEXT, name);
    if (!function && elf_image_find((uintptr_t)caller, &image) && *image.map->l_name)
        function = find_in_dependencies(image.map->l_name, name);
    if (!function) /* after a tail call, `caller` is in another module */
        function = find_in_dependencies("libgcc_s.so.1", name);
    if (function)
        function(section);
}

/* Both are exported only as libgcc's version, and not as the default (see versions.map), so that
 * dlsym and weak references find nothing in a program without libgcc. */
EXPORT void versioned_register_frame(void *section) {
    __asm__(".symver versioned_register_frame, __register_frame@" ARCH_REGISTER_FRAME_VERSION
            ", remove");
    static _Atomic(section_function *) real_function;
    call_real_function(&real_function, "__register_frame", __builtin_return_address(0), section);
    if (section && thread_enter()) {
        call_site_cache_register_frames(section);
        thread_leave();
    }
}

EXPORT void versioned_deregister_frame(void *section) {
    __asm__(".symver versioned_deregister_frame, __deregister_frame@" ARCH_REGISTER_FRAME_VERSION
            ", remove");
    static _Atomic(section_function *) real_function;
    if (thread_enter()) {
        call_site_cache_deregister_frames(section);
        thread_leave();
    } else {
        registered_frames_disable();
    }
    call_real_function(&real_function, "__deregister_frame", __builtin_return_address(0), section);
}
