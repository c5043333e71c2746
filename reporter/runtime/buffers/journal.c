#include "runtime/buffers/journal.h"

#include "runtime/base/arena.h"
#include "runtime/base/mutex.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"

#include <signal.h>
#include <sys/mman.h>

enum {
    /* Each extent doubles the pool's size, so this many exceed any machine's memory. */
    EXTENT_LIMIT = 24,
    /* free_list is the first segment's page number << FREE_LIST_COUNTER_BITS | a change counter,
     * which prevents the ABA problem. */
    FREE_LIST_COUNTER_BITS = 28,
    MIN_PAGE_SHIFT = 12,
    /* Free segments that a trim keeps, and the most that it releases. */
    SPARE_SEGMENT_COUNT = 16,
    MAX_TRIMMED_SEGMENTS = 16384,
};

struct extent_mapping {
    unsigned char *start;
    size_t bytes;
    bool is_file;
};

static struct journal_state {
    _Atomic(struct journal_header *) header; /* NULL until the pool is mapped */
    struct journal_header private_header;
    _Atomic bool is_durable;
    _Atomic uint64_t free_list, last_channel, file_bytes, mapped_bytes, resident_bytes[2];

    /* The length of the free list: now, and about the lowest since the last journal_trim. */
    _Atomic int64_t free_count, min_free_count;
    _Atomic bool has_replaced_page; /* see back_page */

    struct mutex growth_lock;
    /* A bit for each segment, by its offset in the pool, that is free and has no storage. */
    uint64_t *released_bits;
    size_t released_word_count, first_released_word;
    struct extent_mapping extents[EXTENT_LIMIT]; /* immutable below extent_count */
    _Atomic size_t extent_count;
    size_t used_bytes; /* of the last extent */
} journal = {.growth_lock = {RANK_JOURNAL}};

bool journal_is_started(void) {
    return journal.header != nullptr;
}

bool journal_is_durable(void) {
    return journal.is_durable;
}

struct journal_header *journal_get_header(void) {
    struct journal_header *header = journal.header;
    return header ? header : &journal.private_header;
}

void journal_invalidate(void) {
    journal.is_durable = false;
    journal_get_header()->magic[0] = 0;
}

void journal_count_lost_event(void) {
    journal_get_header()->lost_event_count++;
}

void journal_store_process_flags(void) {
    if (detected_process_flags)
        journal_get_header()->process_flags |= detected_process_flags;
}

uint64_t journal_get_mapped_bytes(void) {
    return journal.mapped_bytes;
}

void journal_set_file_size(uint64_t file_bytes) {
    journal.file_bytes = file_bytes;
}

uint64_t journal_get_resident_bytes(bool in_file) {
    return journal.resident_bytes[in_file];
}

/* --- Extents --- */

static const struct extent_mapping *find_extent(uintptr_t address) {
    for (size_t i = 0; i < journal.extent_count; i++)
        if (address - (uintptr_t)journal.extents[i].start < journal.extents[i].bytes)
            return &journal.extents[i];
    return nullptr;
}

bool journal_contains(uintptr_t address) {
    return find_extent(address) != nullptr;
}

static long map_anonymous(void *address, size_t bytes, int flags) {
    return RAW_SYSCALL(mmap, address, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK | flags, -1, 0);
}

static bool add_extent(long address, size_t bytes, bool is_file) {
    if (address < 0)
        return false;
    /* A child must never write to its parent's file. Read-ahead would fill the file's holes. */
    if (RAW_SYSCALL(madvise, address, bytes, MADV_DONTFORK) != 0 && is_file) {
        RAW_SYSCALL(munmap, address, bytes);
        return false;
    }
    if (is_file)
        RAW_SYSCALL(madvise, address, bytes, MADV_RANDOM);
    journal.extents[journal.extent_count] =
        (struct extent_mapping){(unsigned char *)address, bytes, is_file};
    journal.extent_count++;
    journal.mapped_bytes += bytes;
    journal.used_bytes = 0;
    return true;
}

/* Application threads have no descriptor of the file. With an old size of 0, mremap maps the file
 * again from the offset of the page given, here the last one that is mapped. */
static bool map_next_file_extent(size_t bytes) {
    const struct extent_mapping *last = &journal.extents[journal.extent_count - 1];
    if (!journal.is_durable || journal.mapped_bytes + bytes > journal.file_bytes)
        return false;
    long address = RAW_SYSCALL(mremap, last->start + last->bytes - PAGE_BYTES, 0,
                               PAGE_BYTES + bytes, MREMAP_MAYMOVE);
    if (address < 0)
        return false;
    RAW_SYSCALL(munmap, address, PAGE_BYTES);
    return add_extent(address + (long)PAGE_BYTES, bytes, true);
}

static bool grow_pool(void) {
    size_t bytes = journal.mapped_bytes;
    if (journal.extent_count == EXTENT_LIMIT)
        return false;
    if (map_next_file_extent(bytes))
        return true;
    if (!add_extent(map_anonymous(nullptr, bytes, 0), bytes, false))
        return false;
    journal_invalidate();
    return true;
}

/* Segments get their storage a page at a time. Where a page is larger than a segment, its first
 * segment is used first, and allocates the storage of all. */
static uint32_t get_backing_bytes(void) {
    return PAGE_BYTES < JOURNAL_SEGMENT_BYTES ? (uint32_t)PAGE_BYTES : JOURNAL_SEGMENT_BYTES;
}

/* Allocates storage for `page`. On a full disk, a store to a hole of the file raises SIGBUS, but a
 * system call that writes there fails with EFAULT. So rt_sigprocmask does the first write, which
 * clobbers 8 bytes. If it fails, the page is replaced with anonymous memory. */
static bool back_page(unsigned char *page) {
    bool is_file = find_extent((uintptr_t)page)->is_file;
    if (is_file && RAW_SYSCALL(rt_sigprocmask, SIG_SETMASK, nullptr, page, sizeof(uint64_t)) != 0) {
        if (map_anonymous(page, PAGE_BYTES, MAP_FIXED) < 0)
            return false;
        journal_invalidate();
        journal.has_replaced_page = true;
        is_file = false;
    }
    journal.resident_bytes[is_file] += get_backing_bytes();
    return true;
}

bool journal_start(int descriptor, uint64_t file_bytes, uint64_t process_uid) {
    const size_t bytes = JOURNAL_INITIAL_BYTES;
    journal.file_bytes = file_bytes;
    journal.is_durable =
        descriptor >= 0 && add_extent(RAW_SYSCALL(mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                                                  MAP_SHARED, descriptor, 0),
                                      bytes, true);
    if ((!journal.is_durable && !add_extent(map_anonymous(nullptr, bytes, 0), bytes, false)) ||
        !back_page(journal.extents[0].start))
        return journal.is_durable = false;
    struct journal_header *header = (struct journal_header *)journal.extents[0].start;
    memcpy(header->magic, JOURNAL_MAGIC, sizeof header->magic);
    header->process_uid = process_uid;
    header->lost_event_count = journal.private_header.lost_event_count;
    journal.used_bytes = JOURNAL_SEGMENT_BYTES;
    journal.header = header;
    journal_store_process_flags();
    return journal.is_durable;
}

void journal_after_fork(bool may_be_in_use) {
    for (size_t i = 0; may_be_in_use && i < journal.extent_count; i++)
        map_anonymous(journal.extents[i].start, journal.extents[i].bytes, MAP_FIXED_NOREPLACE);
    journal = (struct journal_state){.growth_lock = {RANK_JOURNAL}};
}

void journal_release(void) {
    journal.header = nullptr;
    for (size_t i = 0; i < journal.extent_count; i++)
        RAW_SYSCALL(munmap, journal.extents[i].start, journal.extents[i].bytes);
    if (journal.released_bits)
        arena_free(journal.released_bits, journal.released_word_count * sizeof(uint64_t));
    journal_after_fork(false);
}

/* --- Segments --- */

static struct journal_segment *get_list_head(uint64_t list) {
    return (struct journal_segment *)(list >> FREE_LIST_COUNTER_BITS << MIN_PAGE_SHIFT);
}

static uint64_t replace_list_head(uint64_t list, const struct journal_segment *head) {
    uint64_t counter = (list + 1) & ((1ULL << FREE_LIST_COUNTER_BITS) - 1);
    return (uintptr_t)head >> MIN_PAGE_SHIFT << FREE_LIST_COUNTER_BITS | counter;
}

static void free_segment(struct journal_segment *segment) {
    segment->channel = 0;
    uint64_t list = journal.free_list;
    do
        segment->next = get_list_head(list);
    while (!atomic_compare_exchange_weak_explicit(&journal.free_list, &list,
                                                  replace_list_head(list, segment),
                                                  ORDER_FREE_SEGMENT, memory_order_relaxed));
    journal.free_count++;
}

static struct journal_segment *pop_free_segment(void) {
    for (uint64_t list = journal.free_list; get_list_head(list);) {
        struct journal_segment *segment = get_list_head(list);
        if (!atomic_compare_exchange_weak_explicit(&journal.free_list, &list,
                                                   replace_list_head(list, segment->next),
                                                   ORDER_REUSE_SEGMENT, ORDER_REUSE_SEGMENT))
            continue;
        int64_t count = --journal.free_count;
        if (count < journal.min_free_count)
            journal.min_free_count = count;
        return segment;
    }
    return nullptr;
}

/* Extent 0 starts at index 0, and each later one at the index that equals its length. */
static size_t get_segment_index(const struct journal_segment *segment) {
    const struct extent_mapping *extent = find_extent((uintptr_t)segment);
    size_t extent_offset = extent == journal.extents ? 0 : extent->bytes;
    return (extent_offset + (uintptr_t)segment - (uintptr_t)extent->start) / JOURNAL_SEGMENT_BYTES;
}

static struct journal_segment *get_segment(size_t index) {
    const struct extent_mapping *extent = journal.extents;
    size_t offset = index * JOURNAL_SEGMENT_BYTES;
    while (offset >= extent->bytes)
        offset -= extent++->bytes;
    return (struct journal_segment *)(extent->start + offset);
}

static bool back_segment(struct journal_segment *segment) {
    if (!back_page((unsigned char *)segment))
        return false;
    segment->channel = 0;
    atomic_signal_fence(memory_order_seq_cst);
    segment->backed_bytes = get_backing_bytes();
    return true;
}

static struct journal_segment *reuse_released_segment(void) {
    for (; journal.first_released_word < journal.released_word_count;
         journal.first_released_word++) {
        uint64_t *word = &journal.released_bits[journal.first_released_word];
        if (!*word)
            continue;
        struct journal_segment *segment =
            get_segment(journal.first_released_word * 64 + (size_t)__builtin_ctzll(*word));
        *word &= *word - 1;
        return segment;
    }
    return nullptr;
}

static struct journal_segment *take_unused_segment(void) {
    if (journal.used_bytes == journal.extents[journal.extent_count - 1].bytes && !grow_pool())
        return nullptr;
    unsigned char *start = journal.extents[journal.extent_count - 1].start + journal.used_bytes;
    journal.used_bytes += JOURNAL_SEGMENT_BYTES;
    return (struct journal_segment *)start;
}

static struct journal_segment *allocate_segment(void) {
    struct journal_segment *segment = pop_free_segment();
    if (segment || !journal_is_started())
        return segment;
    mutex_lock(&journal.growth_lock);
    segment = reuse_released_segment();
    segment = segment ? segment : take_unused_segment();
    mutex_unlock(&journal.growth_lock);
    /* The page fault may sleep, so it must not hold up the other threads that start. */
    return segment && back_segment(segment) ? segment : nullptr;
}

bool segment_make_writable(struct journal_segment *segment, const unsigned char *end,
                           unsigned char **limit) {
    for (; (*limit = (unsigned char *)segment + segment->backed_bytes) < end;
         segment->backed_bytes += get_backing_bytes())
        if (!back_page(*limit))
            return false;
    return true;
}

/* --- Trimming --- */

static bool has_bit(const uint64_t *bits, size_t index) {
    return bits[index / 64] >> index % 64 & 1;
}

/* Frees the storage of the consecutive segments in `bits` from `index` on, and returns the index
 * after them. Those that share a page with another segment keep their storage, as all do if
 * madvise fails, and are still reused. */
static size_t release_segments(const uint64_t *bits, size_t index, size_t segment_count) {
    struct journal_segment *first = get_segment(index), *end = first;
    const struct extent_mapping *extent = find_extent((uintptr_t)first);
    for (; index < segment_count && has_bit(bits, index) && find_extent((uintptr_t)end) == extent;
         index++, end++) {
        journal.resident_bytes[extent->is_file] -= end->backed_bytes;
        end->backed_bytes = 0;
    }
    uintptr_t first_page = round_up_to_page((uintptr_t)first);
    uintptr_t end_of_pages = (uintptr_t)end & -PAGE_BYTES;
    if (first_page < end_of_pages)
        RAW_SYSCALL(madvise, first_page, end_of_pages - first_page,
                    extent->is_file ? MADV_REMOVE : MADV_DONTNEED);
    return index;
}

/* Takes ownership of `bits`, which is at least as long as journal.released_bits. */
static void publish_released_segments(uint64_t *bits, size_t word_count) {
    mutex_lock(&journal.growth_lock);
    for (size_t i = 0; i < journal.released_word_count; i++)
        bits[i] |= journal.released_bits[i];
    if (journal.released_bits)
        arena_free(journal.released_bits, journal.released_word_count * sizeof *bits);
    journal.released_bits = bits;
    journal.released_word_count = word_count;
    journal.first_released_word = 0;
    mutex_unlock(&journal.growth_lock);
}

void journal_trim(void) {
    int64_t count =
        atomic_exchange(&journal.min_free_count, journal.free_count) - SPARE_SEGMENT_COUNT;
    size_t segment_count = journal.mapped_bytes / JOURNAL_SEGMENT_BYTES;
    uint64_t *bits = count >= SPARE_SEGMENT_COUNT && !journal.has_replaced_page
                         ? arena_allocate(segment_count / 8)
                         : nullptr;
    if (!bits)
        return;
    count = count < MAX_TRIMMED_SEGMENTS ? count : MAX_TRIMMED_SEGMENTS;
    for (struct journal_segment *segment; count-- > 0 && (segment = pop_free_segment());) {
        size_t index = get_segment_index(segment);
        if (index < segment_count)
            bits[index / 64] |= 1ULL << index % 64;
        else
            free_segment(segment); /* the pool has grown meanwhile */
    }
    for (size_t index = 0; index < segment_count;)
        index = has_bit(bits, index) ? release_segments(bits, index, segment_count) : index + 1;
    publish_released_segments(bits, segment_count / 64);
}

/* --- Channels --- */

uint64_t channel_get_length(const struct channel *channel) {
    const struct journal_segment *newest = channel->newest;
    return newest ? newest->position + (uint64_t)(newest->end - newest->data)
                  : channel->start_position;
}

bool channel_add_segment(struct channel *channel) {
    struct journal_segment *segment = allocate_segment();
    if (!segment)
        return false;
    segment->position = channel_get_length(channel);
    segment->end = segment->begin = segment->data;
    segment->next = nullptr;
    /* Stored last, so that recovery never finds the segment with its previous contents. */
    segment->channel = channel->id;
    struct journal_segment *previous = channel->newest;
    if (previous)
        previous->next = segment;
    else
        channel->oldest = segment;
    atomic_store_explicit(&channel->newest, segment, ORDER_ADD_SEGMENT);
    return true;
}

bool channel_open(struct channel *channel, bool is_ring) {
    *channel = (struct channel){++journal.last_channel | (is_ring ? JOURNAL_RING_CHANNEL : 0)};
    return channel_add_segment(channel);
}

bool channel_append(struct channel *channel, const void *bytes, size_t length) {
    while (length > 0) {
        struct journal_segment *segment = channel->newest;
        unsigned char *end = segment->end, *limit;
        size_t capacity = (size_t)(segment->data + sizeof segment->data - end);
        size_t count = length < capacity ? length : capacity;
        if (count == 0 ? !channel_add_segment(channel)
                       : !segment_make_writable(segment, end + count, &limit))
            return false;
        segment->end = mempcpy(end, bytes, count);
        bytes = (const unsigned char *)bytes + count;
        length -= count;
    }
    return true;
}

uint32_t channel_release(struct channel *channel, uint64_t position) {
    uint32_t count = 0;
    for (struct journal_segment *next;
         channel->oldest != channel->newest && (next = channel->oldest->next)->position <= position;
         count++) {
        free_segment(channel->oldest);
        channel->oldest = next;
    }
    return count;
}

void channel_close(struct channel *channel) {
    if (!channel->newest)
        return;
    channel_release(channel, UINT64_MAX);
    free_segment(channel->newest);
    *channel = (struct channel){};
}
