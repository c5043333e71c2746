/* Uses the case-insensitive Damerau-Levenshtein distance: a transposition counts as one edit. */
#include "tool/cli/framework/suggestion.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

enum { MAX_NAME_LENGTH = 40 };

static int equal_ignoring_case(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t compute_edit_distance(const char *a, size_t a_length, const char *b,
                                    size_t b_length) {
    size_t cost[MAX_NAME_LENGTH + 1][MAX_NAME_LENGTH + 1] = {};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t min_cost = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            min_cost = MIN(min_cost, cost[i - 1][j - 1] + !equal_ignoring_case(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && equal_ignoring_case(a[i - 1], b[j - 2]) &&
                equal_ignoring_case(a[i - 2], b[j - 1]))
                min_cost = MIN(min_cost, cost[i - 2][j - 2] + 1);
            cost[i][j] = min_cost;
        }
    }
    return cost[a_length][b_length];
}

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate) {
    size_t input_length = strlen(suggestion->input);
    size_t length = strlen(candidate);
    if (input_length < 2 || input_length > MAX_NAME_LENGTH || length > MAX_NAME_LENGTH)
        return;
    size_t distance = compute_edit_distance(suggestion->input, input_length, candidate, length);
    if (strncasecmp(suggestion->input, candidate, MIN(input_length, length)) == 0)
        distance = MIN(distance, 1);
    size_t max_distance = input_length > 4 ? 2 : 1;
    if (distance <= max_distance && (!suggestion->best_match || distance < suggestion->distance)) {
        suggestion->best_match = candidate;
        suggestion->distance = distance;
    }
}
