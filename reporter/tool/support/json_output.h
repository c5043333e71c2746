/* JSON on stdout. The functions that print a value also release it. */
#pragma once
#include "shared/core/model.h"

#include <jansson.h>

json_t *json_make_string(const struct model *model, uint32_t string_id);
/* Rounds `value` to a JSON integer; a value outside int64_t stays a real. */
json_t *json_make_integer(double value);

void json_output_print(json_t *value);

/* Streams an object whose last member, `key`, is a long array, one item per line. Building the
 * array as jansson values would take many times the memory of the profile. */
void json_output_begin_list(json_t *object, const char *key);
void json_output_print_item(json_t *item, size_t index);
void json_output_end_list(void);
