/* Captures: nested, filtered, and beside a thread that allocates too. */
#pragma once
#include "support.h"

#include <errno.h>

static int stop_requested;

static void *allocate_until_stopped(void *unused) {
    while (!__atomic_load_n(&stop_requested, __ATOMIC_RELAXED))
        churn(5000, 100);
    return unused;
}

static void *free_block(void *block) {
    free(block);
    return NULL;
}

static void allocate_blocks(void *calls) {
    churn(10, 1000);
    keep(24);
    keep(2000);
    ++*(int *)calls;
}

static void check_totals(heaptap_capture *capture, uint64_t bytes, uint64_t count,
                         uint64_t retained_bytes, uint64_t retained_count) {
    struct heaptap_totals totals = heaptap_capture_totals(capture);
    CHECK(totals.exact == heaptap_is_tracing());
    CHECK_TRACED(totals.allocated_bytes == bytes && totals.allocated_count == count);
    CHECK_TRACED(totals.retained_bytes == retained_bytes);
    CHECK_TRACED(totals.retained_count == retained_count);
}

static void captures(void) {
    pthread_t background_thread = start_thread(allocate_until_stopped, NULL);
    void *earlier = malloc(1 << 20);
    int calls = 0;
    heaptap_capture *outer = heaptap_capture_begin(NULL);
    free(earlier);
    heaptap_capture *inner = heaptap_capture_run(NULL, allocate_blocks, &calls);
    free(last_block);
    heaptap_capture *large = heaptap_capture_run("--size 20..", allocate_blocks, &calls);
    heaptap_capture *named = heaptap_capture_run("--require churn", allocate_blocks, &calls);
    heaptap_capture_end(outer);
    keep(50);
    CHECK(calls == 3);
    check_totals(inner, 12024, 1002, 2024, 2);
    check_totals(large, 2024, 2, 2024, 2);
    check_totals(named, 10000, 1000, 0, 0);
    check_totals(outer, 3 * 12024, 3 * 1002, 3 * 2024 - 2000, 5);

    char line[512];
    CHECK(heaptap_capture_text(inner, line, sizeof line) == strlen(line));
    puts(line);
    CHECK(heaptap_capture_json(inner, NULL, 0) == heaptap_capture_json(inner, line, sizeof line));
    puts(line);
    CHECK(heaptap_capture_save(inner, "capture.htap") == heaptap_is_tracing());
    CHECK_TRACED(!heaptap_capture_save(outer, "capture.htap") && errno == EEXIST);

    heaptap_capture *cross_thread = heaptap_capture_begin("--size 777..777");
    run_on_thread(free_block, malloc(777));
    check_totals(cross_thread, 777, 1, 0, 0);
    heaptap_capture *all[] = {outer, inner, large, named, cross_thread};
    for (size_t i = 0; i < sizeof all / sizeof all[0]; i++)
        heaptap_capture_free(all[i]);
    __atomic_store_n(&stop_requested, 1, __ATOMIC_RELAXED);
    pthread_join(background_thread, NULL);
}
