/* Fails the Nth allocation with a longjmp, as the library's arena does, for every N, and checks
 * that arrays and the model stay usable. tests.mk links this with --wrap for the two functions. */
#include "shared/core/model.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

enum { ENTRY_COUNT = 100 };

static jmp_buf oom_jump_buffer;
static size_t allocations_until_failure; /* 0 disables the failure */

void *__real_memory_allocate(size_t bytes);
void *__real_memory_resize(void *block, size_t bytes);

static void count_allocation(void) {
    if (allocations_until_failure && --allocations_until_failure == 0)
        longjmp(oom_jump_buffer, 1);
}

void *__wrap_memory_allocate(size_t bytes) {
    count_allocation();
    return __real_memory_allocate(bytes);
}

void *__wrap_memory_resize(void *block, size_t bytes) {
    count_allocation();
    return __real_memory_resize(block, bytes);
}

/* Returns whether `function` reached allocation number `failing_allocation`, counted from 1. */
static bool run_until_failure(void (*function)(void *), void *argument, size_t failing_allocation) {
    allocations_until_failure = failing_allocation;
    if (setjmp(oom_jump_buffer))
        return true;
    function(argument);
    allocations_until_failure = 0;
    return false;
}

static void append_page(void *bytes) {
    byte_array_append(bytes, (char[4096]){}, 4096);
}

static void failed_growth_leaves_an_array_unchanged(void **) {
    byte_array bytes = {};
    for (int round = 0; round < 2; round++) {
        byte_array before = bytes;
        assert_true(run_until_failure(append_page, &bytes, 1));
        assert_memory_equal(&bytes, &before, sizeof bytes);
        append_page(&bytes);
    }
    array_free(&bytes);
}

static void fill_model(void *model) {
    for (uint32_t i = 1; i <= ENTRY_COUNT; i++) {
        char text[4096]; /* some strings are long enough to get their own pool */
        snprintf(text, sizeof text, "%0*u", (int)i * 30, i);
        uint32_t name = model_intern_string(model, text);
        struct location locations[] = {{name}, {name, .line = i}};
        uint32_t module = model_intern_module(model, &(struct module){name});
        uint32_t frame = model_intern_code_frame(model, module, i);
        if (!((struct model *)model)->frames.items[frame].resolved)
            model_set_frame_locations(model, frame, locations, 2);
        uint32_t stack = model_intern_node(model, 0, frame);
        stack = model_intern_node(model, stack, model_intern_span_frame(model, name));
        stack = model_intern_node(model, stack, model_intern_named_frame(model, locations, 2));
        model_intern_context(model, &(struct allocation_context){1, stack});
    }
}

#define assert_same_table(actual, expected, table)                       \
    (assert_int_equal((actual)->table.count, (expected)->table.count),   \
     assert_memory_equal((actual)->table.items, (expected)->table.items, \
                         (expected)->table.count * sizeof *(expected)->table.items))

static void retry_after_any_failure_builds_the_same_model(void **) {
    struct model *expected = model_new();
    fill_model(expected);
    size_t failing_allocation = 1;
    for (bool failed = true; failed; failing_allocation++) {
        struct model *model = model_new();
        failed = run_until_failure(fill_model, model, failing_allocation);
        for (size_t i = 0; i < model->frames.count; i++) {
            const struct frame *frame = &model->frames.items[i];
            assert_true(frame->first_location + frame->location_count <= model->locations.count);
            assert_true(frame->resolved || frame->kind == FRAME_CODE);
        }
        fill_model(model);
        fill_model(model); /* adds duplicates if an entry is missing from its index */
        assert_int_equal(model->strings.count, expected->strings.count);
        assert_same_table(model, expected, modules);
        assert_same_table(model, expected, locations);
        assert_int_equal(model->frames.count, expected->frames.count);
        assert_same_table(model, expected, nodes);
        assert_same_table(model, expected, contexts);
        model_free(model);
    }
    assert_true(failing_allocation > 50);
    model_free(expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failed_growth_leaves_an_array_unchanged),
        cmocka_unit_test(retry_after_any_failure_builds_the_same_model)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
