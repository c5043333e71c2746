/* Extracts selected members from a line that holds one JSON object, and validates the rest.
 *
 * jansson builds every value, and is as slow on a heap dump as Ruby's own parser. Most of a dump is
 * references and flags, which heaptap does not use. */
#pragma once
#include "shared/core/model.h"
#include "tool/import/line_reader.h"

/* Sets `values[i]` to the JSON source of `keys[i]`: a string with its quotes, a number or a
 * literal; empty if the key is absent or holds an array or object. An empty key ends `keys`.
 * Returns false unless `line` is one complete object, nested at most 63 deep. */
bool json_line_extract(struct text_range line, const struct text_range *keys,
                       struct text_range *values);
/* False unless `value` is a string. */
bool json_line_parse_string(struct model *model, struct text_range value, uint32_t *string_id);
/* False unless `value` is an integer from 0 to `limit`. */
bool json_line_parse_integer(struct text_range value, uint64_t limit, uint64_t *number);
