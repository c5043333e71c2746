#include "tool/attach/process/stacks.h"

#include <string.h>

/* A larger inaccessible mapping is the reserved part of a heap. */
enum { MIN_FREE_BYTES = 24 * 1024, MAX_GUARD_BYTES = 1024 * 1024 };

/* It grows on demand. */
static bool is_main_stack(const struct target_mapping *mapping) {
    return mapping && strcmp(mapping->path, "[stack]") == 0;
}

static bool has_free_space(const struct target_mapping *mapping, uintptr_t sp) {
    return mapping && sp - mapping->start >= MIN_FREE_BYTES;
}

/* glibc places a thread's control block at the top of its stack. */
bool stack_is_native(const struct target *target, uintptr_t sp, uintptr_t thread_pointer) {
    const struct target_mapping *mapping = target_find_mapping(target, sp);
    return is_main_stack(mapping) ||
           (has_free_space(mapping, sp) && sp < thread_pointer && thread_pointer < mapping->end);
}

bool stack_is_guarded(const struct target *target, uintptr_t sp) {
    const struct target_mapping *mapping = target_find_mapping(target, sp);
    if (is_main_stack(mapping))
        return true;
    const struct target_mapping *guard =
        has_free_space(mapping, sp) ? target_find_mapping(target, mapping->start - 1) : nullptr;
    return guard && !guard->inode && strcmp(guard->permissions, "---p") == 0 &&
           guard->end - guard->start <= MAX_GUARD_BYTES;
}
