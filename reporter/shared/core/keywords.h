/* Matches user input against fixed keywords, independently of the locale. */
#pragma once
#include "shared/core/error.h"

#include <stddef.h>

#define WHITESPACE " \t\r\n"

/* Whether `value`, trimmed, is one of the space-separated `keywords`, ignoring case. */
bool keywords_contain(const char *keywords, const char *value);
/* Appends `prefix` and `choice` to the message, as entry `position` of a comma-separated list. */
void error_append_choice(struct error *error, size_t position, const char *prefix,
                         const char *choice);
