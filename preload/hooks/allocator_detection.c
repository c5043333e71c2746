#include "preload/hooks/allocator_detection.h"

#include "preload/allocators/allocator_exports.h"
#include "preload/builtin/builtin_allocator.h"
#include "preload/sampler/thread_context.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/model.h"

#include <string.h>

enum { HUGE_PAGE_BYTES = 2 << 20, GIGABYTE = 1 << 30, INSPECTED_SLOT_COUNT = 31 };

static const struct signature {
    char text[36];
    uint32_t flag;
} signatures[] = {
    {"<jemalloc>: ", PROCESS_UNTRACED_JEMALLOC},
    {"mimalloc: error: ", PROCESS_UNTRACED_MIMALLOC},
    {"TCMALLOC_RELEASE_RATE", PROCESS_UNTRACED_TCMALLOC},
    {"TCMALLOC_HPAA_CONTROL", PROCESS_UNTRACED_TCMALLOC},
    {"partition_alloc", PROCESS_UNTRACED_PARTITION_ALLOC},
    {"runtime: cannot allocate memory", PROCESS_UNTRACED_GO_HEAP},
};

/* The link maps of the modules that have been searched. A collision only repeats a search. */
static _Atomic uintptr_t inspected_modules[INSPECTED_SLOT_COUNT];

/* Few callers other than allocators map memory in these ways, which saves the rest the search. */
static bool is_arena_mapping(const struct mapping_call *call) {
    long length = call->arguments[1], protection = call->arguments[2], flags = call->arguments[3];
    if (call->number != SYS_mmap ||
        (flags & (MAP_ANONYMOUS | MAP_TYPE | MAP_STACK)) != (MAP_ANONYMOUS | MAP_PRIVATE))
        return false;
    /* Google's TCMalloc and PartitionAlloc reserve gigabytes. V8 and the JVM add MAP_NORESERVE. */
    if (protection == PROT_NONE)
        return !(flags & MAP_NORESERVE) && length % GIGABYTE == 0;
    /* jemalloc and mimalloc pass MAP_NORESERVE if the kernel overcommits. Otherwise they, like Go,
     * map multiples of a huge page. */
    return protection == (PROT_READ | PROT_WRITE) &&
           (flags & MAP_NORESERVE || length % HUGE_PAGE_BYTES == 0);
}

/* AddressSanitizer's memmem would report the padding between constants as an overflow. */
static typeof(memmem) *find_libc_memmem(void) {
    struct elf_image libc;
    typeof(memmem) *function = elf_image_find((uintptr_t)REAL(_Fork), &libc)
                                   ? elf_image_find_address(&libc, "memmem")
                                   : nullptr;
    return function ? function : memmem;
}

static void search_segment(const struct elf_image *image, const Elf64_Phdr *segment) {
    const unsigned char *start = (const unsigned char *)(image->map->l_addr + segment->p_vaddr);
    /* Some linkers put read-only data and unwind tables into the executable segment. */
    bool has_data = !(segment->p_flags & PF_X) ||
                    (uintptr_t)image->eh_frame_header - (uintptr_t)start < segment->p_filesz;
    if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_R | PF_W)) != PF_R || !has_data ||
        !is_address_readable((uintptr_t)start))
        return;
    uint32_t traced_flags = image->map == _r_debug.r_map ? builtin_allocator_get_traced_flags() : 0;
    typeof(memmem) *search = find_libc_memmem();
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (!(signatures[i].flag & traced_flags) &&
            search(start, segment->p_filesz, signatures[i].text, strlen(signatures[i].text)))
            detected_process_flags |= signatures[i].flag;
}

void allocator_detection_inspect_module(uintptr_t caller_ip) {
    struct elf_image image;
    if (tracer.state == TRACER_OFF || allocator_exports_contains(caller_ip) ||
        !elf_image_find(caller_ip, &image) || image.map == known_images.heaptap.map)
        return;
    uintptr_t key = (uintptr_t)image.map ^ (uintptr_t)image.eh_frame_header;
    if (atomic_exchange(&inspected_modules[key % INSPECTED_SLOT_COUNT], key) == key)
        return;
    for (unsigned i = 0; i < image.segment_count; i++)
        search_segment(&image, &image.segments[i]);
    thread_store_process_flags();
}

void allocator_detection_inspect_call(const struct mapping_call *call) {
    if (is_arena_mapping(call))
        allocator_detection_inspect_module(call->caller.ip);
}

/* CPython and Node.js contain allocators that they do not use for malloc. */
void allocator_detection_inspect_program(void) {
    struct elf_image image;
    if (!elf_image_find((uintptr_t)_r_debug.r_map->l_ld, &image) ||
        elf_image_find_symbol(&image, "Py_IsInitialized") ||
        elf_image_find_symbol(&image, "v8dbg_SmiTag"))
        return;
    for (unsigned i = 0; i < image.segment_count; i++)
        search_segment(&image, &image.segments[i]);
}
