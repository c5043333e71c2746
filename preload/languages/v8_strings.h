/* V8's strings, and the lines of a script's source. */
#pragma once
#include "preload/languages/v8_layout.h"
#include "preload/unwind/script_frames.h"

enum { V8_STRING_CAPACITY = 1024 };

/* 0 if the object is not a string. */
static inline size_t v8_read_string_length(struct v8_object string) {
    return string.type < v8.type_first_nonstring ? v8_load_uint32(string.address, v8.string_length)
                                                 : 0;
}

/* The contiguous units at the start of `string`. */
struct script_text v8_read_first_segment(struct v8_object string);
/* A string that is not contiguous is copied to `buffer`. "..." replaces what cannot be copied. */
struct script_text v8_read_string(struct v8_object string, uint16_t buffer[V8_STRING_CAPACITY]);
/* Returns the line of `offset` in `script`, or 0. `script_key` is a hash that identifies it. */
uint32_t v8_find_line(struct v8_object script, uint64_t script_key, int32_t offset);
