/* Tasks, as fibers that change threads. */
#pragma once
#include "support.h"

#include <ucontext.h>

enum { FIBERS = 4, FIBER_STEPS = 6, FIBER_STACK_BYTES = 256 * 1024 };

static struct fiber {
    ucontext_t context, scheduler;
    heaptap_task task;
    char stack[FIBER_STACK_BYTES];
} fibers[FIBERS];

static void fiber_body(int index) {
    struct fiber *fiber = &fibers[index];
    heaptap_span_begin(index % 2 ? "odd" : "even");
    heaptap_capture *capture = heaptap_capture_begin(NULL);
    for (int step = 1; step < FIBER_STEPS; step++) {
        CHECK(heaptap_task_current() == fiber->task);
        keep(1000 + (size_t)index);
        (step % 2 ? heaptap_task_yield : heaptap_task_block)();
        swapcontext(&fiber->context, &fiber->scheduler);
    }
    heaptap_capture_end(capture);
    CHECK_TRACED(heaptap_capture_totals(capture).allocated_bytes ==
                 (FIBER_STEPS - 1) * (1000 + (size_t)index));
    heaptap_capture_free(capture);
    heaptap_span_end();
    heaptap_task_finish(fiber->task);
}

static void *schedule(void *unused) {
    HEAPTAP_SPAN("scheduler");
    for (int i = 0; i < FIBERS; i++) {
        heaptap_task_resume(fibers[i].task);
        swapcontext(&fibers[i].scheduler, &fibers[i].context);
        CHECK(heaptap_task_current() == 0);
        keep(3);
    }
    return unused;
}

static void make_fiber(int index, heaptap_task parent) {
    struct fiber *fiber = &fibers[index];
    fiber->task = heaptap_task_create(index ? "worker" : "leader", parent);
    getcontext(&fiber->context);
    fiber->context.uc_stack.ss_sp = fiber->stack;
    fiber->context.uc_stack.ss_size = sizeof fiber->stack;
    fiber->context.uc_link = &fiber->scheduler;
    makecontext(&fiber->context, (void (*)(void))fiber_body, 1, index);
}

/* Each step of each fiber runs on another thread. */
static void tasks(void) {
    for (int i = 0; i < FIBERS; i++)
        make_fiber(i, fibers[0].task);
    for (int step = 0; step < FIBER_STEPS; step++)
        run_on_thread(schedule, NULL);
}
