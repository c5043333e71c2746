/* Call trees of random stacks agree with a naive rewriting of the same stacks as strings. */
#include "tool/analysis/call_tree/tree.h"
#include "tool/input/input.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { STACK_COUNT = 60, MAX_DEPTH = 9 };

/* A function is one letter, outermost first. */
struct sample {
    char stack[MAX_DEPTH + 1];
    int weight;
};

static struct inputs *open_random_input(struct sample *samples, unsigned *seed) {
    char path[] = "/tmp/heaptap-tree-XXXXXX";
    int descriptor = mkstemp(path);
    assert_true(descriptor >= 0);
    for (struct sample *sample = samples; sample < samples + STACK_COUNT; sample++) {
        *sample = (struct sample){.weight = 1 + rand_r(seed) % 1000};
        for (int i = 0, depth = 1 + rand_r(seed) % MAX_DEPTH; i < depth; i++)
            dprintf(descriptor, "%s%c", i ? ";" : "",
                    sample->stack[i] = (char)('a' + rand_r(seed) % 5));
        dprintf(descriptor, " %d\n", sample->weight);
    }
    close(descriptor);
    struct error error;
    struct inputs *inputs = inputs_open((char *[]){path}, 1, &(struct input_options){}, &error);
    unlink(path);
    assert_non_null(inputs);
    return inputs;
}

static void rewrite_stack(char *stack, bool hide_e, enum collapse collapse) {
    size_t length = 0;
    for (const char *name = stack; *name; name++) {
        bool repeats = collapse == COLLAPSE_ALL
                           ? memchr(stack, *name, length) != nullptr
                           : collapse == COLLAPSE_DIRECT && length && stack[length - 1] == *name;
        if (!repeats && !(hide_e && *name == 'e'))
            stack[length++] = *name;
    }
    stack[length] = '\0';
}

enum view { VIEW_TOP_DOWN, VIEW_INVERTED, VIEW_CALLERS, VIEW_CALLEES };

/* Writes to `path` the path of `stack` in `view`, with "b" as the focused function. Returns false
 * if the view excludes the stack. */
static bool get_view_path(enum view view, const char *stack, char *path) {
    const char *focus = strchr(stack, 'b');
    if (view >= VIEW_CALLERS && !focus)
        return false;
    const char *first = view == VIEW_CALLEES ? focus : stack;
    size_t length = view == VIEW_CALLERS ? (size_t)(focus - stack) + 1 : strlen(first);
    for (size_t i = 0; i < length; i++)
        path[i] = first[view == VIEW_INVERTED || view == VIEW_CALLERS ? length - 1 - i : i];
    path[length] = '\0';
    return true;
}

static void expect_view(struct tree *tree, enum view view, const struct sample *samples) {
    char current[MAX_DEPTH + 1] = "", previous[MAX_DEPTH + 1] = "", path[MAX_DEPTH + 1];
    size_t depth = 0, visited = 0;
    uint32_t node = 0;
    do {
        if (node) {
            current[depth - 1] = *model_get_string(tree->model, tree->nodes.items[node].name);
            current[depth] = '\0';
            assert_true(strcmp(previous, current) < 0);
            memcpy(previous, current, sizeof current);
        }
        int self = 0, total = 0;
        for (const struct sample *sample = samples; sample < samples + STACK_COUNT; sample++) {
            if (get_view_path(view, sample->stack, path) && strncmp(path, current, depth) == 0) {
                total += sample->weight;
                self += path[depth] ? 0 : sample->weight;
            }
        }
        assert_int_equal(tree->nodes.items[node].self.value, self);
        assert_int_equal(tree->nodes.items[node].total.value, total);
        visited++;
    } while ((node = tree_get_next_node(tree, node, true, &depth)));
    assert_int_equal(visited, tree->nodes.count);
    tree_free(tree);
}

static void expect_functions(const struct tree *tree, const struct sample *samples) {
    function_table table = tree_list_functions(tree);
    assert_in_range(table.count, 4, 5);
    for (size_t i = 0; i < table.count; i++) {
        int total = 0;
        for (const struct sample *sample = samples; sample < samples + STACK_COUNT; sample++)
            if (strstr(sample->stack, model_get_string(tree->model, table.items[i].name)))
                total += sample->weight;
        assert_int_equal(table.items[i].total.value, total);
    }
    array_free(&table);
}

static void trees_agree_with_strings(void **) {
    for (unsigned round = 0, seed = 1; round < 120; round++) {
        struct sample samples[STACK_COUNT];
        struct inputs *inputs = open_random_input(samples, &seed);
        struct query query;
        struct error error;
        query_init(&query);
        query.collapse = round % 3;
        assert_true(round % 2 == 0 || query_set_option(&query, "hide", "=e", &error));
        for (size_t i = 0; i < STACK_COUNT; i++)
            rewrite_stack(samples[i].stack, round % 2, query.collapse);

        struct profile *profile = inputs_build_profile(inputs, &query, &error);
        struct tree_options options = {&query, nullptr, round % 5 == 0, round % 7 == 0};
        struct tree *tree = tree_new(profile, &options);
        if (round % 7 == 0) {
            context_weights weights = weight_list_by_context(profile, query.metric);
            tree_set_weights(tree, profile, &(context_weights){}, &options);
            assert_int_equal(tree->nodes.items[0].total.value, 0);
            tree_set_weights(tree, profile, &weights, &options);
            array_free(&weights);
        }
        expect_functions(tree, samples);
        expect_view(tree_invert(tree, 0), VIEW_INVERTED, samples);
        expect_view(tree_build_callers(tree, "=b", 0), VIEW_CALLERS, samples);
        expect_view(tree_build_callees(tree, "=b"), VIEW_CALLEES, samples);
        expect_view(tree, VIEW_TOP_DOWN, samples);
        profile_free(profile);
        query_free(&query);
        inputs_close(inputs);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(trees_agree_with_strings)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
