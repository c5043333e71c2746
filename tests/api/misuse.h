/* Invalid calls, and valid calls at an invalid time. */
#pragma once
#include "reporters.h"
#include "sampling.h"

#include <errno.h>

static void misuse(void) {
    static char huge[1 << 20];
    memset(huge, 'x', sizeof huge - 1);
    errno = EDOM;

    heaptap_span_end(); /* 3 unmatched ends */
    heaptap_resume();
    heaptap_task_yield();

    heaptap_span_begin(NULL); /* 7 null arguments */
    heaptap_span_end();
    heaptap_mark(NULL);
    heaptap_track_alloc(NULL, 1);
    heaptap_track_free(NULL);
    heaptap_capture_end(NULL);
    CHECK(!heaptap_reporter_new(NULL, NULL));
    CHECK(!heaptap_reporter_tee(NULL, NULL));

    heaptap_track_free(huge); /* 2 untracked blocks */
    heaptap_track_free(pool_allocate(0));
    heaptap_track_free(pool[0]);

    heaptap_mark(huge); /* 2 long names */
    heaptap_task task = heaptap_task_create(huge, 0);

    heaptap_task_finish(task); /* 10 in a bad state */
    heaptap_task_finish(task);
    heaptap_task_resume(task + 100);
    heaptap_set_rate(0);
    heaptap_capture *capture = heaptap_capture_begin(NULL);
    heaptap_capture_free(capture);
    CHECK(!heaptap_capture_totals(capture).exact);
    CHECK(!heaptap_capture_begin("--size big"));
    heaptap_reporter *inner = heaptap_reporter_new(count, NULL);
    heaptap_reporter *outer = heaptap_reporter_only_user(inner);
    heaptap_reporter_free(inner);
    CHECK(!heaptap_reporter_release(outer));
    heaptap_reporter_free(outer);
    heaptap_reporter_set(outer);
    for (int i = 0; i < 258; i++)
        heaptap_span_begin("deep");
    for (int i = 0; i < 258; i++)
        heaptap_span_end();
    CHECK(errno == EDOM);
    keep(11);
}

/* Before libc is ready, and after the trace has ended. */
static bool tests_early_calls;

static void call_everything(void) {
    heaptap_span_begin("edge");
    heaptap_span_end();
    heaptap_mark("edge");
    heaptap_task_finish(heaptap_task_create("edge", 0));
    heaptap_capture_free(heaptap_capture_begin(NULL));
    heaptap_reporter_set(NULL);
    heaptap_track_free(pool_allocate(0));
}

static void before_start(int count, char **arguments, char **environment) {
    (void)environment;
    tests_early_calls = count > 1 && strcmp(arguments[1], "edges") == 0;
    if (tests_early_calls)
        call_everything();
}
__attribute__((section(".preinit_array"), used)) static void (*run_first)(int, char **,
                                                                          char **) = before_start;

/* Streams are flushed after all exit handlers. */
static ssize_t after_exit(void *unused, const char *bytes, size_t length) {
    (void)unused;
    call_everything();
    CHECK(heaptap_snapshot() == 0);
    return write(STDOUT_FILENO, bytes, length);
}

static void edges(void) {
    cookie_io_functions_t functions = {NULL, after_exit, NULL, NULL};
    fputs("survived\n", fopencookie(NULL, "w", functions));
}
