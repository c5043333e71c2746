/* Spans and marks, also across a compaction of the tables and a fork. */
#pragma once
#include "support.h"

#include <sys/wait.h>

static void parse(bool early) {
    HEAPTAP_SPAN("parse");
    keep(100);
    if (early)
        return;
    keep(10);
}

static void spans(void) {
    char name[16];
    for (int i = 0; i < 1000; i++) {
        strcpy(name, "request");
        heaptap_span_begin(name);
        strcpy(name, "overwritten");
        parse(i % 2);
        keep(7);
        heaptap_span_end();
    }
    keep(1);
}

static void span_time(void) {
    HEAPTAP_SPAN("outer");
    sleep_ms(50);
    HEAPTAP_SPAN("inner");
    sleep_ms(100);
}

static void marks(void) {
    keep(1000);
    heaptap_mark("loaded");
    keep(200);
    CHECK(heaptap_snapshot() == (heaptap_is_tracing() ? 1 : 0));
    heaptap_mark("done");
    keep(30);
}

/* Enough marks that live mode moves to a new model while the span and the capture are open. */
static void compaction(void) {
    HEAPTAP_SPAN("lasting");
    heaptap_capture *capture = heaptap_capture_begin(NULL);
    for (int round = 0; round < 4; round++) {
        keep(500);
        for (int i = 0; i < 20000; i++)
            heaptap_mark("tick");
        sleep_ms(160);
    }
    CHECK_TRACED(heaptap_capture_totals(capture).retained_bytes == 2000);
    heaptap_capture_free(capture);
}

static void forks(void) {
    HEAPTAP_SPAN("parent");
    heaptap_reporter *reporter = heaptap_reporter_print(stderr);
    heaptap_reporter *quiet = heaptap_reporter_delayed(reporter);
    heaptap_reporter_set(quiet);
    pid_t child = fork();
    if (child == 0) {
        CHECK(!heaptap_reporter_get());
        heaptap_capture *capture = heaptap_capture_begin("--require keep");
        keep(4321);
        CHECK_TRACED(heaptap_capture_totals(capture).retained_bytes == 4321);
        return;
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
