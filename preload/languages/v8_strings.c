#include "preload/languages/v8_strings.h"

/* --- Strings --- */

enum { MAX_STRING_STEPS = 4096 };

/* Returns the contiguous part of `string` that starts at `index`. It is empty if `*step_budget`
 * runs out, or if only a virtual call could provide the units. */
static struct script_text find_string_segment(struct v8_object string, size_t index,
                                              int *step_budget) {
    size_t length = SIZE_MAX;
    while (index < v8_read_string_length(string) && --*step_budget >= 0) {
        size_t remaining_count = v8_read_string_length(string) - index;
        length = length < remaining_count ? length : remaining_count;
        int tag = string.type & v8.string_representation_mask;
        if (tag == v8.cons_tag) {
            struct v8_object first = v8_read_field(string, v8.cons_first);
            bool is_in_first = index < v8_read_string_length(first);
            index -= is_in_first ? 0 : v8_read_string_length(first);
            string = is_in_first ? first : v8_read_field(string, v8.cons_second);
        } else if (tag == v8.sliced_tag) {
            index += (size_t)v8_load_smi(string.address, v8.sliced_offset);
            string = v8_read_field(string, v8.sliced_parent);
        } else if (tag == v8.thin_tag) {
            string = v8_read_field(string, v8.thin_actual);
        } else {
            uintptr_t units = string.address + (uintptr_t)v8.string_units;
            if (tag == v8.external_tag &&
                (string.type & V8_UNCACHED_EXTERNAL_TAG ||
                 !(units = v8_load_word(string.address, v8.external_resource + V8_WORD))))
                break;
            return string.type & v8.string_one_byte_tag
                       ? (struct script_text){(const uint8_t *)units + index, length, TEXT_LATIN1}
                       : (struct script_text){(const uint16_t *)units + index, length, TEXT_UTF16};
        }
    }
    return (struct script_text){};
}

struct script_text v8_read_first_segment(struct v8_object string) {
    int step_budget = MAX_STRING_STEPS;
    return find_string_segment(string, 0, &step_budget);
}

static inline uint16_t get_unit(const struct script_text *text, size_t index) {
    return text->encoding == TEXT_LATIN1 ? ((const uint8_t *)text->units)[index]
                                         : ((const uint16_t *)text->units)[index];
}

struct script_text v8_read_string(struct v8_object string, uint16_t buffer[V8_STRING_CAPACITY]) {
    enum { ELLIPSIS_LENGTH = 3, UNIT_LIMIT = V8_STRING_CAPACITY - ELLIPSIS_LENGTH };
    int step_budget = MAX_STRING_STEPS;
    size_t length = v8_read_string_length(string), count = 0;
    struct script_text segment = find_string_segment(string, 0, &step_budget);
    if (segment.length == length)
        return segment;
    for (; segment.length > 0 && count < UNIT_LIMIT;
         segment = find_string_segment(string, count, &step_budget))
        for (size_t i = 0; i < segment.length && count < UNIT_LIMIT; i++)
            buffer[count++] = get_unit(&segment, i);
    for (int i = count < length ? ELLIPSIS_LENGTH : 0; i > 0; i--)
        buffer[count++] = '.';
    return (struct script_text){buffer, count, TEXT_UTF16};
}

/* --- From a position to a line --- */

enum { LINE_CHECKPOINT_UNITS = 255 * 16 };

typedef uint8_t byte_vector __attribute__((vector_size(16)));
typedef uint16_t unit_vector __attribute__((vector_size(16)));

/* For units or vectors of them. A vector's lane is -1 where it holds. */
#define IS_ASCII_LINE_END(unit, next) (((unit) == '\n') | (((unit) == '\r') & ((next) != '\n')))
#define IS_LINE_END(unit, next) (IS_ASCII_LINE_END(unit, next) | (((unit) | 1) == 0x2029))

/* `end` is less than the length of `source`, and at most LINE_CHECKPOINT_UNITS after `start`. */
static uint32_t count_line_ends(const struct script_text *source, size_t start, size_t end) {
    enum { BYTE_LANES = sizeof(byte_vector), UNIT_LANES = BYTE_LANES / sizeof(uint16_t) };
    static_assert(LINE_CHECKPOINT_UNITS / BYTE_LANES <= UINT8_MAX);
    byte_vector bytes, next_bytes, byte_counts = {};
    unit_vector units, next_units, unit_counts = {};
    for (; source->encoding == TEXT_LATIN1 && end - start >= BYTE_LANES; start += BYTE_LANES) {
        memcpy(&bytes, (const uint8_t *)source->units + start, sizeof bytes);
        memcpy(&next_bytes, (const uint8_t *)source->units + start + 1, sizeof bytes);
        byte_counts -= (byte_vector)IS_ASCII_LINE_END(bytes, next_bytes);
    }
    for (; source->encoding == TEXT_UTF16 && end - start >= UNIT_LANES; start += UNIT_LANES) {
        memcpy(&units, (const uint16_t *)source->units + start, sizeof units);
        memcpy(&next_units, (const uint16_t *)source->units + start + 1, sizeof units);
        unit_counts -= (unit_vector)IS_LINE_END(units, next_units);
    }
    uint32_t count = 0;
    for (size_t lane = 0; lane < UNIT_LANES; lane++)
        count += unit_counts[lane] + byte_counts[lane] + byte_counts[UNIT_LANES + lane];
    for (; start < end; start++)
        count += IS_LINE_END(get_unit(source, start), get_unit(source, start + 1));
    return count;
}

/* A bundle can have megabytes, so the frame cache
 * also holds the line at each multiple of LINE_CHECKPOINT_UNITS. */
uint32_t v8_find_line(struct v8_object script, uint64_t script_key, int32_t offset) {
    struct script_text source = v8_read_first_segment(v8_read_field(script, v8.script_source));
    if (offset < 0 || (size_t)offset >= source.length)
        return 0;
    size_t start = (size_t)offset - (size_t)offset % LINE_CHECKPOINT_UNITS;
    uint32_t line = 0;
    while (start > 0 &&
           !(line = script_frames_find_cached(script_hash_words(script_key, start, 0))))
        start -= LINE_CHECKPOINT_UNITS;
    for (line += start == 0; (size_t)offset - start >= LINE_CHECKPOINT_UNITS;) {
        line += count_line_ends(&source, start, start + LINE_CHECKPOINT_UNITS);
        start += LINE_CHECKPOINT_UNITS;
        script_frames_cache(script_hash_words(script_key, start, 0), line);
    }
    int64_t result = line + count_line_ends(&source, start, (size_t)offset);
    if (v8_read_string_length(v8_read_field(script, V8_SCRIPT_SOURCE_URL)) == 0)
        result += v8_load_smi(script.address, V8_SCRIPT_LINE_OFFSET);
    return result > 0 ? (uint32_t)result : 0;
}
