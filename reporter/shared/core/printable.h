/* UTF-8 decoding, and the escaping of characters that must not reach a terminal. */
#pragma once
#include "shared/core/array.h"

#include <stdint.h>

/* The length of the well-formed UTF-8 character at `bytes`, or 0. `available` is at least 1. */
size_t decode_utf8_character(const unsigned char *bytes, size_t available, uint32_t *code_point);
/* Appends valid UTF-8, with bad bytes and control characters (C1 and direction overrides too)
 * written as \xNN or \uNNNN. */
void printable_append(byte_array *out, const char *bytes, size_t length);
