#include "live/resident/address_space.h"

#include "runtime/base/arena.h"
#include "runtime/elf/real_functions.h"
#include "runtime/glibc/thread_layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { LINE_BUFFER_BYTES = 8192, LINE_COST_NS = 700 };

/* Parses "start-end perms offset device inode name". */
static void add_region(address_regions *regions, char *line) {
    struct address_region region = {strtoull(line, &line, 16)};
    region.end = strtoull(line + (*line == '-'), &line, 16);
    if (strnlen(line, 5) < 5 || line[1] != 'r' || (line[2] != 'w' && line[3] == 'x'))
        return;
    bool is_shared = line[4] == 's', is_writable = line[2] == 'w';
    for (int field = 0; field < 4; field++)
        line = strchrnul(line + (*line != '\0'), ' ');
    const char *name = line + strspn(line, " ");
    region.kind = is_shared                                    ? REGION_KIND_OTHER
                  : *name == '/'                               ? REGION_KIND_FILE
                  : strcmp(name, "[stack]") == 0               ? REGION_KIND_STACK
                  : is_writable && strcmp(name, "[heap]") != 0 ? REGION_KIND_ANONYMOUS
                                                               : REGION_KIND_OTHER;
    region.is_private_data = is_writable && !is_shared && *name != '/';
    /* A mapping that grows between two reads is listed again. */
    if (regions->count > 0 && region.start < array_last(regions).end)
        region.start = array_last(regions).end;
    if (region.start < region.end)
        array_push(regions, region);
}

bool address_space_list_regions(struct page_reader *reader, int maps_fd, address_regions *regions) {
    char text[LINE_BUFFER_BYTES];
    regions->count = 0;
    for (size_t offset = 0, buffered_bytes = 0; page_reader_can_continue(reader);) {
        long length = RAW_SYSCALL(pread64, maps_fd, text + buffered_bytes,
                                  sizeof text - buffered_bytes, offset);
        if (length <= 0)
            return length == 0 && buffered_bytes == 0 && regions->count > 0;
        offset += (size_t)length;
        char *line = text, *end = text + buffered_bytes + length;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));
             line = newline + 1) {
            *newline = '\0';
            add_region(regions, line);
            reader->cost_ns += LINE_COST_NS;
        }
        memmove(text, line, buffered_bytes = (size_t)(end - line));
    }
    return false;
}

/* A thread's descriptor is at the end of its stack, or directly below the static TLS there. */
static bool is_thread_stack(struct page_reader *reader, const struct address_region *region) {
    uintptr_t words[MIN_PAGE_BYTES / sizeof(uintptr_t)];
    uintptr_t start = (region->end - glibc_get_tls_bytes_above() - sizeof words) & -sizeof *words;
    return start >= region->start &&
           glibc_contains_descriptor(
               words, page_reader_copy(reader, start, words, sizeof words) / sizeof *words, start);
}

struct address_query {
    uintptr_t address;
    bool is_found;
};

static void match_mapping(void *context, uintptr_t start, size_t bytes) {
    struct address_query *query = context;
    query->is_found |= query->address - start < bytes;
}

/* heaptap's own threads and the initial thread have control blocks outside any stack of glibc's. */
static bool is_program_stack(struct page_reader *reader, const struct address_region *region) {
    if (region->kind != REGION_KIND_ANONYMOUS || !is_thread_stack(reader, region))
        return region->kind == REGION_KIND_STACK;
    struct address_query query = {region->end - 1};
    arena_visit_mappings(match_mapping, &query);
    return !query.is_found &&
           known_images.initial_thread_pointer - region->start >= region->end - region->start;
}

void address_space_count_regions(struct page_reader *reader, const address_regions *regions,
                                 struct resident_summary *summary) {
    for (size_t i = 0; i < regions->count && page_reader_can_continue(reader); i++) {
        const struct address_region *region = &regions->items[i];
        /* The kernel may merge a module's zero-initialized data with the next mapping. */
        uintptr_t module_end = round_up_to_page(elf_image_find_end(region->start));
        uintptr_t end = module_end && module_end < region->end ? module_end : region->end;
        if (module_end && !elf_image_contains(&known_images.heaptap, region->start))
            summary->static_bytes += page_reader_count(reader, region->start, end, PAGE_ANONYMOUS);
        else if (!module_end && is_program_stack(reader, region))
            summary->stack_bytes += page_reader_count(reader, region->start, end, PAGE_ANONYMOUS);
    }
}

static bool is_heaptap_memory(uintptr_t address) {
    struct address_query query = {address};
    arena_visit_mappings(match_mapping, &query);
    return query.is_found || elf_image_contains(&known_images.heaptap, address);
}

static bool search_region(struct page_reader *reader, const struct address_region *region,
                          bool (*is_match)(uintptr_t value)) {
    enum { WORD_COUNT = 8192, SKIP_COST_NS = 5 };
    uintptr_t words[WORD_COUNT];
    for (uintptr_t address = region->start;
         address < region->end && page_reader_can_continue(reader);) {
        size_t bytes =
            page_reader_copy(reader, address, words, MIN(sizeof words, region->end - address));
        for (size_t i = 0; i < bytes / sizeof *words; i++)
            if (is_match(words[i]) && !is_heaptap_memory(address + i * sizeof *words) &&
                !elf_image_find_end(address + i * sizeof *words))
                return true;
        reader->cost_ns += SKIP_COST_NS + bytes / sizeof *words;
        address += bytes ? bytes : PAGE_BYTES;
    }
    return false;
}

bool address_space_search_heap(struct page_reader *reader, const address_regions *regions,
                               bool (*is_match)(uintptr_t value)) {
    for (const struct address_region *region = regions->items;
         region < regions->items + regions->count; region++)
        if (region->is_private_data && !is_program_stack(reader, region) &&
            search_region(reader, region, is_match))
            return true;
    return false;
}
