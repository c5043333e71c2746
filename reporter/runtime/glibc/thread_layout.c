#include "runtime/glibc/thread_layout.h"

#include "runtime/arch/arch.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/array.h"

#include <dlfcn.h>
#include <pthread.h>

enum {
    /* Bits of `cancelhandling`, which libthread_db also reads. Unlike `tid`, `joinid` and
     * `joinstate`, they have the same meaning in every version. */
    EXITING_BIT = 0x10,
    TERMINATED_BIT = 0x20,
    /* Ends the traversal of a list that was being modified when the threads were stopped. */
    MAX_LIST_LENGTH = 256 * 1024,
    /* `specific[0]` points to `specific_1stblock`, which precedes it and has this size. */
    FIRST_KEYS_BYTES = 512,
    /* The constant `robust_head.futex_offset`, which is a few words before that block. */
    ROBUST_FUTEX_OFFSET = -32,
    ROBUST_DISTANCE_WORDS = 16,
    WORD = sizeof(uintptr_t),
};

/* Entry -1 holds the entry count, and entry 0 a generation number. */
struct dtv_entry {
    uintptr_t start, allocation; /* `allocation` is 0 for static TLS */
};

extern void *__libc_stack_end;

static struct {
    uintptr_t loader_data; /* _rtld_global; 0 if the layout is unknown */
    size_t tls_bytes_above;
    uint32_t descriptor_bytes, list_node_bytes;
    uint32_t list_offset, tid_offset, flags_offset, dtv_offset, keys_offset; /* in a descriptor */
    uint32_t used_list_offset, user_list_offset;                             /* in _rtld_global */
} layout;

/* The loader's function only reads its variables. */
size_t glibc_get_tls_bytes_above(void) {
    const Elf64_Sym *symbol =
        ARCH_HAS_TLS_ABOVE_THREAD_POINTER
            ? elf_image_find_symbol(&known_images.loader, "_dl_get_tls_static_info")
            : nullptr;
    size_t bytes = 0, alignment;
    if (symbol)
        ((void (*)(size_t *, size_t *))(known_images.loader.map->l_addr + symbol->st_value))(
            &bytes, &alignment);
    return bytes;
}

bool glibc_contains_descriptor(const uintptr_t *words, size_t word_count, uintptr_t address) {
    enum { KEYS_WORDS = FIRST_KEYS_BYTES / WORD };
    for (size_t keys = ROBUST_DISTANCE_WORDS; keys + KEYS_WORDS < word_count; keys++) {
        if (words[keys + KEYS_WORDS] != address + keys * WORD)
            continue;
        for (size_t i = keys - ROBUST_DISTANCE_WORDS; i < keys; i++)
            if (words[i] == (uintptr_t)ROBUST_FUTEX_OFFSET)
                return true;
    }
    return false;
}

void glibc_load_thread_layout(void) {
    /* A size is one word. A field is described by three: its bits, its count and its offset. */
    const struct {
        uint32_t *value;
        const char *name;
        size_t word_index;
    } symbols[] = {
        {&layout.descriptor_bytes, "_thread_db_sizeof_pthread", 0},
        {&layout.list_node_bytes, "_thread_db_sizeof_list_t", 0},
        {&layout.list_offset, "_thread_db_pthread_list", 2},
        {&layout.tid_offset, "_thread_db_pthread_tid", 2},
        {&layout.flags_offset, "_thread_db_pthread_cancelhandling", 2},
        {&layout.dtv_offset, "_thread_db_pthread_dtvp", 2},
        {&layout.keys_offset, "_thread_db_pthread_specific", 2},
        {&layout.used_list_offset, "_thread_db_rtld_global__dl_stack_used", 2},
        {&layout.user_list_offset, "_thread_db_rtld_global__dl_stack_user", 2},
    };
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        const uint32_t *words = dlsym(RTLD_DEFAULT, symbols[i].name);
        if (!words)
            return;
        *symbols[i].value = words[symbols[i].word_index];
    }
    layout.tls_bytes_above = glibc_get_tls_bytes_above();
    if (ARCH_HAS_TLS_ABOVE_THREAD_POINTER && !layout.tls_bytes_above)
        return;
    const uintptr_t *loader_data = dlsym(RTLD_DEFAULT, "__nptl_rtld_global");
    layout.loader_data = loader_data ? *loader_data : 0;
}

/* Tests only the first and the last word. */
static bool is_range_readable(uintptr_t start, size_t bytes) {
    return start % WORD == 0 && is_address_readable(start) &&
           is_address_readable(start + bytes - WORD);
}

/* `stackblock` and `stackblock_size` are not published. They are adjacent, and describe a block
 * that ends just above the descriptor and the static TLS. */
static void find_stack_block(struct glibc_thread *thread) {
    const uintptr_t *words = (const uintptr_t *)thread->descriptor;
    for (size_t i = layout.tid_offset / WORD + 1; i + 1 < layout.descriptor_bytes / WORD; i++) {
        uintptr_t start = words[i], bytes = words[i + 1];
        if (start > bytes && start < thread->descriptor &&
            start + bytes - thread->end <= PAGE_BYTES) {
            thread->stack_start = start;
            thread->end = start + bytes;
            return;
        }
    }
}

static bool read_descriptor(uintptr_t descriptor, struct glibc_thread *thread) {
    uintptr_t keys = descriptor + layout.keys_offset;
    if (!layout.loader_data || !is_range_readable(descriptor, layout.descriptor_bytes) ||
        *(const uintptr_t *)keys != keys - FIRST_KEYS_BYTES)
        return false;
    int flags = *(const int *)(descriptor + layout.flags_offset);
    uintptr_t descriptor_end = descriptor + layout.descriptor_bytes;
    *thread = (struct glibc_thread){.descriptor = descriptor,
                                    .descriptor_end = descriptor_end,
                                    .dtv_slot = descriptor + layout.dtv_offset,
                                    .end = descriptor_end + layout.tls_bytes_above,
                                    .tid = *(const int *)(descriptor + layout.tid_offset),
                                    .is_exiting = (flags & EXITING_BIT) != 0,
                                    .is_released = (flags & TERMINATED_BIT) != 0};
    find_stack_block(thread);
    return true;
}

bool glibc_read_thread(uintptr_t thread_pointer, struct glibc_thread *thread) {
    return read_descriptor(
        thread_pointer - (ARCH_HAS_TLS_ABOVE_THREAD_POINTER ? layout.descriptor_bytes : 0), thread);
}

uintptr_t glibc_find_static_tls(const struct glibc_thread *thread, uintptr_t min_address) {
    const struct dtv_entry *dtv = *(const struct dtv_entry *const *)thread->dtv_slot;
    uintptr_t start = thread->descriptor;
    if (!is_range_readable((uintptr_t)(dtv - 1), sizeof *dtv) || dtv[-1].start > UINT16_MAX ||
        !is_range_readable((uintptr_t)dtv, (dtv[-1].start + 1) * sizeof *dtv))
        return start;
    for (size_t i = 1; i <= dtv[-1].start; i++)
        if (!dtv[i].allocation && dtv[i].start >= min_address && dtv[i].start < start)
            start = dtv[i].start;
    return start;
}

void glibc_visit_threads(void (*visit)(void *context, const struct glibc_thread *), void *context) {
    /* _dl_stack_cache, the list of stacks kept for reuse, follows _dl_stack_user. */
    uint32_t head_offsets[] = {layout.used_list_offset,
                               layout.user_list_offset + layout.list_node_bytes};
    for (size_t i = 0; layout.loader_data && i < COUNT_OF(head_offsets); i++) {
        uintptr_t node = layout.loader_data + head_offsets[i];
        struct glibc_thread thread;
        /* A list is circular, and its head is not inside a descriptor. */
        for (size_t length = 0; length < MAX_LIST_LENGTH; length++) {
            node = *(const uintptr_t *)node;
            if (!read_descriptor(node - layout.list_offset, &thread))
                break;
            visit(context, &thread);
        }
    }
}

uintptr_t glibc_find_main_thread_pointer(void) {
    uintptr_t own_pointer = (uintptr_t)__builtin_thread_pointer();
    if (!layout.loader_data)
        return own_pointer;
    /* The main thread is the last node of _dl_stack_user, unless another thread forked. */
    const uintptr_t *head = (const uintptr_t *)(layout.loader_data + layout.user_list_offset);
    uintptr_t descriptor = head[1] - layout.list_offset;
    return head[1] != (uintptr_t)head && is_range_readable(descriptor, layout.descriptor_bytes) &&
                   *(const int *)(descriptor + layout.tid_offset) == RAW_SYSCALL(getpid)
               ? own_pointer + (descriptor - pthread_self())
               : own_pointer;
}

uintptr_t glibc_get_main_stack_end(void) {
    return (uintptr_t)__libc_stack_end;
}

const volatile unsigned *glibc_find_thread_count(void) {
    return dlsym(RTLD_DEFAULT, "__nptl_nthreads");
}
