/* Calls that create roots for the pointer graph which the heap scan could not otherwise find. */
#include "live/heap_scan/block_tracking.h"
#include "preload/builtin/builtin_allocator.h"
#include "preload/hooks/allocator_detection.h"
#include "runtime/elf/real_functions.h"

/* The kernel may have the only pointer to a thread's alternate signal stack. The scan finds this
 * copy in the thread's static TLS, for as long as the thread exists. */
[[gnu::tls_model("initial-exec")]] static thread_local void *volatile alternate_stack;

EXPORT int sigaltstack(const stack_t *restrict stack, stack_t *restrict old_stack) {
    int result = REAL(sigaltstack)(stack, old_stack);
    if (result == 0 && stack)
        alternate_stack = stack->ss_flags & SS_DISABLE ? nullptr : stack->ss_sp;
    return result;
}

/* glibc's allocator bypasses these hooks; another allocator's calls are recognized by their return
 * address. */
static void record_break_change(uintptr_t old_break, uintptr_t new_break, const void *caller) {
    if (new_break > old_break)
        allocator_detection_inspect_module((uintptr_t)caller);
    if (new_break < old_break || !(elf_image_contains(&known_images.allocator, (uintptr_t)caller) ||
                                   builtin_allocator_is_caller((uintptr_t)caller)))
        heap_scan_record_break(old_break, new_break);
}

EXPORT void *sbrk(intptr_t increment) {
    void *old_break = REAL(sbrk)(increment);
    if (old_break != (void *)-1)
        record_break_change((uintptr_t)old_break, (uintptr_t)old_break + (uintptr_t)increment,
                            __builtin_return_address(0));
    return old_break;
}

EXPORT int brk(void *address) {
    uintptr_t old_break = (uintptr_t)REAL(sbrk)(0);
    int result = REAL(brk)(address);
    if (result == 0)
        record_break_change(old_break, (uintptr_t)REAL(sbrk)(0), __builtin_return_address(0));
    return result;
}
