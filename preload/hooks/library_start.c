/* The loader runs a preloaded library's constructor after those of the program's libraries, which
 * may allocate or create threads. An allocator that is linked into the executable must be patched
 * before that. Each library's initialization first calls gprof's __gmon_start__, if it exists. */
#include "preload/builtin/builtin_allocator.h"
#include "preload/sampler/tracer_state.h"
#include "runtime/elf/real_functions.h"

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
EXPORT void __gmon_start__(void) {
    /* libc has been initialized if `environ` is set. This library's own call also occurs in an
     * attach. */
    struct elf_image caller;
    if (tracer.state == TRACER_NEW && environ &&
        elf_image_find((uintptr_t)__builtin_return_address(0), &caller) &&
        !elf_image_contains(&caller, (uintptr_t)&tracer) && builtin_allocator_is_present())
        tracer_start();
}
