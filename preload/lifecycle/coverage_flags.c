#include "preload/lifecycle/coverage_flags.h"

#include "runtime/base/raw_syscall.h"
#include "shared/core/model.h"

#include <fcntl.h>
#include <sys/resource.h>

/* At startup, the private writable mappings are the static data. Returns 0 if they are unknown. */
static uint64_t read_data_bytes(void) {
    enum { DATA_FIELD_INDEX = 5 };
    char text[128];
    read_proc_path(AT_FDCWD, "/proc/self/statm", text, sizeof text);
    uint64_t page_count = 0;
    int field_index = 0;
    for (const char *next = text; *next; next++)
        if (*next == ' ')
            field_index++;
        else if (field_index == DATA_FIELD_INDEX)
            page_count = page_count * 10 + (uint64_t)(*next - '0');
    return page_count * PAGE_BYTES;
}

uint32_t coverage_flags_compute(const struct settings *settings) {
    uint32_t flags = settings->only[0] ? PROCESS_SELECTED_BY_NAME : 0;
    uint64_t data_bytes = read_data_bytes();
    struct rlimit stack = {RLIM_INFINITY};
    RAW_SYSCALL(prlimit64, 0, RLIMIT_STACK, nullptr, &stack);
    if (!data_bytes || stack.rlim_cur >> 48)
        return flags;
    uint32_t bit_width = 64 - (uint32_t)__builtin_clzll(data_bytes + stack.rlim_cur);
    return flags | bit_width << PROCESS_STATIC_SIZE_SHIFT;
}
