#include "preload/unwind/script_frames.h"

#include "preload/unwind/language_runtime.h"
#include "runtime/code_map/call_sites.h"
#include "shared/core/event.h"

#include <string.h>

enum {
    CACHE_SLOT_COUNT = 1 << 14,
    ID_MASK = (1 << 24) - 1,
    TEXT_CAPACITY_BYTES = 4 * SCRIPT_TEXT_LIMIT + sizeof "...",
};

/* The low bits of a key select two adjacent slots. A slot has the key's high 40 bits and an id. */
static _Atomic uint64_t cache_slots[CACHE_SLOT_COUNT];

/* --- Hashing --- */

HOT_PATH_INLINE uint64_t script_hash_words(uint64_t hash, uint64_t first, uint64_t second) {
    __uint128_t product =
        (__uint128_t)(first ^ 0xe7037ed1a0b428dbULL) * (second ^ hash ^ 0xa0761d6478bd642fULL);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static inline uint64_t load_bytes(const unsigned char *bytes, size_t length) {
    uint64_t value = 0;
    memcpy(&value, bytes, length);
    return value;
}

/* The last loads overlap the earlier ones, so that nothing past the end is read. */
uint64_t script_hash_bytes(uint64_t hash, const void *bytes, size_t length) {
    const unsigned char *next = bytes;
    hash = script_hash_words(hash, length, 0);
    if (length == 0)
        return hash;
    const unsigned char *end = next + length;
    if (length < 4)
        return script_hash_words(hash, next[0] | next[length / 2] << 8 | end[-1] << 16, 0);
    if (length < 8)
        return script_hash_words(hash, load_bytes(next, 4) | load_bytes(end - 4, 4) << 32, 0);
    for (; end - next > 16; next += 16)
        hash = script_hash_words(hash, load_bytes(next, 8), load_bytes(next + 8, 8));
    return script_hash_words(hash, load_bytes(length < 16 ? next : end - 16, 8),
                             load_bytes(end - 8, 8));
}

static size_t count_stored_units(const struct script_text *text) {
    return text->length < SCRIPT_TEXT_LIMIT ? text->length : SCRIPT_TEXT_LIMIT;
}

HOT_PATH_INLINE uint64_t script_hash_text(uint64_t hash, const struct script_text *text) {
    unsigned unit_shift = text->encoding > TEXT_LATIN1 ? text->encoding - TEXT_LATIN1 : 0;
    return script_hash_bytes(hash ^ (uint64_t)text->encoding << 32, text->units,
                             count_stored_units(text) << unit_shift);
}

/* --- The cache --- */

HOT_PATH_INLINE uint32_t script_frames_find_cached(uint64_t key) {
    for (size_t way = 0; way < 2; way++) {
        uint64_t slot =
            atomic_load_explicit(&cache_slots[key % CACHE_SLOT_COUNT ^ way], memory_order_acquire);
        if ((slot ^ key) <= ID_MASK)
            return slot & ID_MASK;
    }
    return CALL_SITE_NONE;
}

void script_frames_cache(uint64_t key, uint32_t call_site) {
    size_t index = key % CACHE_SLOT_COUNT;
    if (call_site == CALL_SITE_NONE || call_site > ID_MASK)
        return;
    uint64_t evicted = atomic_exchange(&cache_slots[index], (key & ~(uint64_t)ID_MASK) | call_site);
    if (evicted)
        cache_slots[index ^ 1] = evicted;
}

/* --- Interning --- */

static char *append_utf8(char *output, uint32_t code_point) {
    if (code_point > 0 && code_point <= 0x7f) {
        *output = (char)code_point;
        return output + 1;
    }
    /* Python stores a file name's undecodable bytes as these lone surrogates. */
    if (code_point >= 0xdc80 && code_point <= 0xdcff) {
        *output = (char)code_point;
        return output + 1;
    }
    if (code_point == 0 || code_point > 0x10ffff || code_point >> 11 == 0xd800 >> 11)
        code_point = 0xfffd;
    unsigned trailing_count = (code_point > 0x7f) + (code_point > 0x7ff) + (code_point > 0xffff);
    *output++ =
        (char)((trailing_count ? 0xff80U >> trailing_count : 0) | code_point >> 6 * trailing_count);
    while (trailing_count-- > 0)
        *output++ = (char)(0x80 | (code_point >> 6 * trailing_count & 0x3f));
    return output;
}

/* Returns the code point at `*index`, and advances that. */
static uint32_t read_code_point(const struct script_text *text, size_t *index) {
    size_t first = (*index)++;
    if (text->encoding == TEXT_LATIN1)
        return ((const uint8_t *)text->units)[first];
    if (text->encoding == TEXT_UTF32)
        return ((const uint32_t *)text->units)[first];
    const uint16_t *units = (const uint16_t *)text->units + first;
    if (units[0] >> 10 != 0xd800 >> 10 || *index == count_stored_units(text) ||
        units[1] >> 10 != 0xdc00 >> 10)
        return units[0];
    ++*index;
    return 0x10000 + ((units[0] & 0x3ffU) << 10 | (units[1] & 0x3ffU));
}

static struct interned_string convert_to_utf8(const struct script_text *text,
                                              char buffer[TEXT_CAPACITY_BYTES]) {
    size_t unit_count = count_stored_units(text);
    char *end = buffer;
    if (text->encoding == TEXT_UTF8 && unit_count > 0)
        end = mempcpy(buffer, text->units, unit_count);
    else
        for (size_t index = 0; index < unit_count;)
            end = append_utf8(end, read_code_point(text, &index));
    if (unit_count < text->length)
        end = mempcpy(end, "...", strlen("..."));
    return (struct interned_string){buffer, (uint32_t)(end - buffer)};
}

struct intern_request {
    const struct script_frame *frame;
    uint32_t call_site;
};

static void intern_frame(void *argument) {
    struct intern_request *request = argument;
    const struct script_frame *frame = request->frame;
    char function[TEXT_CAPACITY_BYTES], file[TEXT_CAPACITY_BYTES];
    request->call_site = call_sites_intern_script(
        &(struct script_call_site){frame->language, convert_to_utf8(&frame->function, function),
                                   convert_to_utf8(&frame->file, file), frame->line});
    if (request->call_site != CALL_SITE_NONE)
        return;
    language_runtimes_report(PROCESS_SCRIPT_NAME_LIMIT);
    request->call_site = call_sites_intern_unnamed(frame->language);
}

uint32_t script_frames_intern(const struct script_frame *frame) {
    uint64_t key = script_hash_words(frame->language, frame->line, 0);
    key = script_hash_text(script_hash_text(key, &frame->function), &frame->file);
    struct intern_request request = {frame, script_frames_find_cached(key)};
    if (request.call_site == CALL_SITE_NONE) {
        call_sites_run_locked(intern_frame, &request);
        script_frames_cache(key, request.call_site);
    }
    return request.call_site;
}
