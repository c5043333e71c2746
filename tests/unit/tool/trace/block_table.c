/* The table with a window behaves like the library's table, for any pattern of ids. */
#include "tool/trace/block_table.h"

#include "tests/unit/shared/recorder/recorder_fixture.h"

#include <sys/param.h>

typedef ARRAY(struct block) block_list;

static void append_block(void *list, struct block *block) {
    array_push((block_list *)list, *block);
}

static void assert_blocks_equal(const struct block *actual, const struct block *expected) {
    assert_memory_equal(actual, expected, offsetof(struct block, context_id) + sizeof(uint32_t));
}

static void assert_tables_equal(struct block_table *table, struct live_block_table *reference) {
    block_list actual = {}, expected = {};
    block_table_for_each(table, append_block, &actual);
    live_blocks_for_each(reference, append_block, &expected);
    assert_int_equal(actual.count, expected.count);
    for (size_t i = 0; i < expected.count; i++) {
        struct block found;
        assert_blocks_equal(&actual.items[i], &expected.items[i]);
        assert_true(block_table_find(table, expected.items[i].id, &found));
        assert_blocks_equal(&found, &expected.items[i]);
    }
    array_free(&actual);
    array_free(&expected);
}

static void add_to_both(struct block_table *table, struct live_block_table *reference,
                        struct block block) {
    assert_int_equal(block_table_add(table, &block), live_blocks_add(reference, &block));
}

static void remove_from_both(struct block_table *table, struct live_block_table *reference,
                             uint64_t id) {
    struct block actual = {}, expected = {};
    assert_int_equal(block_table_remove(table, id, &actual),
                     live_blocks_remove(reference, id, &expected));
    assert_blocks_equal(&actual, &expected);
}

static void results_match_the_library_table(void **) {
    static const struct {
        uint64_t first_id, id_step, large_interval;
        bool has_window;
    } phases[] = {{4096, 1, UINT64_MAX, true},         {1ULL << 32, 3, 30000, true},
                  {1ULL << 33, 50000, UINT64_MAX},     {1ULL << 40, 1, UINT64_MAX, true},
                  {UINT64_MAX - 99999, 1, UINT64_MAX}, {4096, 1, UINT64_MAX}};
    struct block_table table;
    struct live_block_table reference;
    block_table_init(&table);
    live_blocks_init(&reference);
    uint64_t seed = 1;
    for (size_t phase = 0; phase < COUNT_OF(phases); phase++) {
        uint64_t first_id = phases[phase].first_id, id_step = phases[phase].id_step;
        size_t max_window_size = 0;
        for (uint64_t i = 0; i < 100000; i++) {
            uint64_t size = (i + 1) % phases[phase].large_interval ? i : 1ULL << 32;
            add_to_both(&table, &reference, (struct block){first_id + i * id_step, size, i, 0, 7});
            uint64_t earlier = random_below(&seed, 2) ? i - i % 4 : random_below(&seed, i + 1);
            if (i % 16 == 0) /* it may be live already */
                add_to_both(&table, &reference,
                            (struct block){first_id + earlier * id_step, 1, i, 0, 8});
            else
                remove_from_both(&table, &reference, first_id + earlier * id_step);
            max_window_size = i > 0 ? MAX(max_window_size, table.window_size) : 0;
        }
        assert_int_equal(max_window_size > 16384, phases[phase].has_window);
        assert_tables_equal(&table, &reference);
    }
    block_table_free(&table);
    live_blocks_free(&reference);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_match_the_library_table)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
