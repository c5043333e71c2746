/* mmap and related functions. glibc's allocator bypasses these hooks; another allocator's calls are
 * recognized by their return address. */
#include "preload/hooks/mmap.h"
#include "live/heap_scan/block_tracking.h"
#include "preload/allocators/allocator_exports.h"
#include "preload/builtin/builtin_allocator.h"
#include "preload/hooks/allocator_detection.h"
#include "preload/languages/pymalloc.h"
#include "preload/sampler/thread_context.h"
#include "runtime/base/signal_mask.h"
#include "runtime/elf/real_functions.h"

#include <stdarg.h>

uint64_t mapping_call_get_timestamp(void) {
    if (tracer.state != TRACER_RUNNING)
        return 0;
    uint64_t timestamp = read_timestamp();
    wait_for_next_timestamp(timestamp);
    return timestamp;
}

static void record_change(enum map_change change, long address, long length,
                          const struct mapping_call *call) {
    struct thread_context *thread = thread_enter();
    if (!thread)
        return;
    if (change == MAP_CHANGE_WRITABLE && thread_state.rate_override == RATE_PAUSED)
        change = MAP_CHANGE_RESERVED;
    bool removes = change == MAP_CHANGE_UNMAPPED || change == MAP_CHANGE_MADE_INACCESSIBLE;
    struct block_record *record =
        removes || change == MAP_CHANGE_RESERVED
            ? thread_reserve_record(thread, RECORD_MAP, sizeof *record)
            : thread_reserve_block_record(thread, RECORD_MAP, &call->caller);
    if (record) {
        record->head.detail = change;
        record->head.timestamp =
            removes && call->number != SYS_mmap ? call->stamp : record->head.timestamp;
        record->id_or_address = (uint64_t)address;
        record->size = round_up_to_page((size_t)length);
        thread_commit(thread, &record->head);
    }
    thread_leave();
}

static void record_call(const struct mapping_call *call, long result) {
    long address = call->arguments[0];
    long length = call->arguments[1];
    long protection = call->arguments[2];
    long flags = call->arguments[3];
    if (call->number == SYS_mmap && flags & MAP_ANONYMOUS) {
        record_change(protection & PROT_WRITE ? MAP_CHANGE_WRITABLE : MAP_CHANGE_RESERVED, result,
                      length, call);
    } else if (call->number == SYS_munmap || (call->number == SYS_mmap && flags & MAP_FIXED)) {
        record_change(MAP_CHANGE_UNMAPPED, address, length, call);
    } else if (call->number == SYS_mremap) {
        /* With MREMAP_DONTUNMAP the old range stays, but its pages go with the new one. */
        record_change(MAP_CHANGE_UNMAPPED, address, length, call);
        record_change(MAP_CHANGE_MOVED, result, call->arguments[2], call);
    } else if (call->number == SYS_mprotect && (protection & PROT_WRITE || !protection)) {
        record_change(protection ? MAP_CHANGE_MADE_WRITABLE : MAP_CHANGE_MADE_INACCESSIBLE, address,
                      length, call);
    }
}

static void update_shadow_map(const struct mapping_call *call, long result, bool by_allocator) {
    if (call->number == SYS_munmap || call->number == SYS_mremap)
        shadow_record_mapping((void *)call->arguments[0], (size_t)call->arguments[1], false);
    if (call->number == SYS_mmap || call->number == SYS_mremap)
        shadow_record_mapping((void *)result,
                              (size_t)call->arguments[call->number == SYS_mmap ? 1 : 2],
                              by_allocator);
}

void mapping_call_finish(const struct mapping_call *call, long result) {
    if (result == -1)
        return;
    bool by_allocator =
        allocator_exports_contains(call->caller.ip) || builtin_allocator_is_caller(call->caller.ip);
    bool is_python_arena = call->number == SYS_mmap &&
                           pymalloc_inspect_mapping(call->caller.ip, (size_t)call->arguments[1],
                                                    (int)call->arguments[3]);
    if (!is_python_arena)
        allocator_detection_inspect_call(call);
    /* An allocator may map its first arenas before the tracer starts. */
    if (tracer.graph_enabled || tracer.state == TRACER_NEW || tracer.state == TRACER_STARTING)
        update_shadow_map(call, result, by_allocator);
    if (by_allocator || is_python_arena || !call->stamp)
        return;
    /* Unlike malloc, these calls may be made in a signal handler, or aborted by one's siglongjmp.
     */
    signals_block();
    record_call(call, result);
    signals_unblock();
}

#define MAPPING_CALL(name, ...) \
    {SYS_##name, {__VA_ARGS__}, GET_CALLER_REGISTERS(), mapping_call_get_timestamp()}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
    struct mapping_call call = MAPPING_CALL(mmap, (long)address, (long)length, protection, flags);
    void *result = REAL(mmap)(address, length, protection, flags, file, offset);
    mapping_call_finish(&call, (long)result);
    return result;
}

[[gnu::alias("mmap")]] EXPORT void *mmap64(void *address, size_t length, int protection, int flags,
                                           int file, off_t offset);

EXPORT int munmap(void *address, size_t length) {
    struct mapping_call call = MAPPING_CALL(munmap, (long)address, (long)length);
    language_runtimes_before_free((uintptr_t)__builtin_return_address(0));
    int result = REAL(munmap)(address, length);
    mapping_call_finish(&call, result);
    return result;
}

EXPORT int mprotect(void *address, size_t length, int protection) {
    struct mapping_call call = MAPPING_CALL(mprotect, (long)address, (long)length, protection);
    int result = REAL(mprotect)(address, length, protection);
    mapping_call_finish(&call, result);
    return result;
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    void *target = va_arg(arguments, void *);
    va_end(arguments);
    struct mapping_call call =
        MAPPING_CALL(mremap, (long)address, (long)length, (long)new_length, flags);
    void *result = REAL(mremap)(address, length, new_length, flags, target);
    mapping_call_finish(&call, (long)result);
    return result;
}
