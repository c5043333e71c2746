#include "shared/core/keywords.h"

#include <stdio.h>
#include <string.h>

static int to_lowercase(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool keywords_contain(const char *keywords, const char *value) {
    value += strspn(value, WHITESPACE);
    size_t length = strcspn(value, WHITESPACE);
    if (value[length + strspn(value + length, WHITESPACE)])
        return false;
    for (size_t keyword_length; (keyword_length = strcspn(keywords, " ")) > 0;
         keywords += keyword_length + (keywords[keyword_length] == ' ')) {
        size_t match_length = 0;
        while (match_length < keyword_length &&
               to_lowercase(keywords[match_length]) == to_lowercase(value[match_length]))
            match_length++;
        if (match_length == keyword_length && keyword_length == length)
            return true;
    }
    return false;
}

void error_append_choice(struct error *error, size_t position, const char *prefix,
                         const char *choice) {
    size_t used = strlen(error->text);
    snprintf(error->text + used, sizeof error->text - used, "%s %s%s", position ? "," : "", prefix,
             choice);
}
