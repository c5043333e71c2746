/* Reporters: combined, exchanged, slow, and at the end of the process. */
#pragma once
#include "support.h"

#include <sched.h>

struct event_counts {
    uint64_t counts[HEAPTAP_LOSS + 1], total, bytes;
    pthread_t thread;
    char text[32];
    int is_replaced;
};

static void count(const struct heaptap_event *event, void *context) {
    struct event_counts *counts = (struct event_counts *)context;
    CHECK(!__atomic_load_n(&counts->is_replaced, __ATOMIC_RELAXED));
    counts->counts[event->kind]++;
    counts->total++;
    counts->bytes += event->kind == HEAPTAP_ALLOC ? event->size : 0;
    counts->thread = pthread_self();
    char *copy = strdup(event->text);
    snprintf(counts->text, sizeof counts->text, "%s", copy);
    free(copy);
}

static bool is_large(const struct heaptap_event *event, void *min_size) {
    return event->kind == HEAPTAP_ALLOC && event->size >= *(size_t *)min_size;
}

static void emit_all_event_kinds(void *unused) {
    (void)unused;
    heaptap_task task = heaptap_task_create("job", 0);
    heaptap_task_resume(task);
    heaptap_span_begin("step");
    churn(10, 5);
    keep(900);
    heaptap_span_end();
    heaptap_task_finish(task);
    heaptap_mark("over");
}

static void reporters(void) {
    static struct event_counts blocks, user, threads, large, late;
    size_t min_size = 100;
    heaptap_reporter *filters[] = {
        heaptap_reporter_only_allocations(heaptap_reporter_new(count, &blocks)),
        heaptap_reporter_only_user(heaptap_reporter_new(count, &user)),
        heaptap_reporter_only_threads(heaptap_reporter_new(count, &threads)),
        heaptap_reporter_keep(is_large, &min_size, heaptap_reporter_new(count, &large)),
        heaptap_reporter_delayed(heaptap_reporter_new(count, &late))};
    heaptap_reporter *all = heaptap_reporter_print(stdout);
    for (size_t i = 0; i < sizeof filters / sizeof filters[0]; i++)
        all = heaptap_reporter_tee(all, filters[i]);
    heaptap_mark("before");
    heaptap_reporter_with(all, emit_all_event_kinds, NULL);
    heaptap_mark("after");
    CHECK(!heaptap_reporter_get());
    CHECK_TRACED(blocks.total == 11 && blocks.counts[HEAPTAP_FREE] == 5 && blocks.bytes == 950);
    CHECK_TRACED(!pthread_equal(blocks.thread, pthread_self()));
    CHECK_TRACED(user.total == 3 && strcmp(user.text, "over") == 0);
    CHECK_TRACED(threads.total == 3 && threads.counts[HEAPTAP_TASK_FINISH] == 1);
    CHECK_TRACED(large.total == 1 && strcmp(large.text, "step") == 0);
    CHECK(late.total == 0);
    CHECK(heaptap_reporter_release(filters[4]) == heaptap_is_tracing());
    CHECK_TRACED(late.total == 17 && strcmp(late.text, "over") == 0);
    heaptap_reporter_free(all);

    heaptap_reporter_set(filters[1]);
    CHECK(heaptap_reporter_get() == filters[1]);
    heaptap_mark("flushed");
    CHECK_TRACED(heaptap_reporter_flush() && strcmp(user.text, "flushed") == 0);
    CHECK(heaptap_reporter_exchange(heaptap_reporter_only_user(heaptap_reporter_print(stdout))) ==
          filters[1]);
    heaptap_mark("at exit");
}

enum { LOAD_THREADS = 3, LOAD_BLOCKS = 100000, LOAD_BYTES = 333, EXCHANGE_LIMIT = 2000 };
static int finished_thread_count;

static void *generate_load(void *unused) {
    churn(LOAD_BYTES, LOAD_BLOCKS);
    __atomic_fetch_add(&finished_thread_count, 1, __ATOMIC_RELAXED);
    return unused;
}

static void count_load(const struct heaptap_event *event, void *counts) {
    if (event->size == LOAD_BYTES || event->kind == HEAPTAP_LOSS)
        count(event, counts);
}

/* Every event goes to exactly one reporter, and none to one that was exchanged. */
static void exchanges(void) {
    static struct event_counts reporter_counts[EXCHANGE_LIMIT];
    heaptap_reporter_set(heaptap_reporter_new(count_load, &reporter_counts[0]));
    pthread_t threads[LOAD_THREADS];
    for (int i = 0; i < LOAD_THREADS; i++)
        threads[i] = start_thread(generate_load, NULL);
    int used = 1;
    for (; used < EXCHANGE_LIMIT &&
           (used < 20 || __atomic_load_n(&finished_thread_count, __ATOMIC_RELAXED) < LOAD_THREADS);
         used++) {
        heaptap_reporter_free(
            heaptap_reporter_exchange(heaptap_reporter_new(count_load, &reporter_counts[used])));
        __atomic_store_n(&reporter_counts[used - 1].is_replaced, 1, __ATOMIC_RELAXED);
    }
    for (int i = 0; i < LOAD_THREADS; i++)
        pthread_join(threads[i], NULL);
    heaptap_reporter_set(NULL);
    uint64_t event_count = 0;
    for (int i = 0; i < used; i++)
        event_count += reporter_counts[i].total;
    CHECK_TRACED(event_count == 2ULL * LOAD_THREADS * LOAD_BLOCKS);
}

static void call_api_from_reporter(const struct heaptap_event *event, void *block) {
    if (event->kind != HEAPTAP_MARK)
        return;
    CHECK(strcmp(event->text, "first") == 0);
    free(block);
    keep(90000);
    heaptap_mark("from the reporter");
    CHECK(heaptap_snapshot() == 1);
    CHECK(!heaptap_reporter_flush());
    heaptap_capture_free(heaptap_capture_begin(NULL));
    heaptap_reporter_set(NULL);
}

static void reentrancy(void) {
    keep(4000);
    heaptap_reporter_set(heaptap_reporter_new(call_api_from_reporter, last_block));
    heaptap_mark("first");
    heaptap_mark("second");
    heaptap_reporter_flush();
    CHECK(!heaptap_reporter_get());
}

static pthread_mutex_t reporter_mutex = PTHREAD_MUTEX_INITIALIZER;

static void count_under_mutex(const struct heaptap_event *event, void *counts) {
    pthread_mutex_lock(&reporter_mutex);
    pthread_mutex_unlock(&reporter_mutex);
    count(event, counts);
    if (event->kind == HEAPTAP_LOSS)
        ((struct event_counts *)counts)->bytes += event->number;
}

/* A reporter that waits for the program blocks neither it nor the trace, and gets HEAPTAP_LOSS. */
static void blocked(void) {
    static struct event_counts lagging, abandoned;
    heaptap_mark("started");
    heaptap_reporter_set(heaptap_reporter_new(count_under_mutex, &lagging));
    pthread_mutex_lock(&reporter_mutex);
    for (int i = 0; i < 600000; i++) {
        HEAPTAP_SPAN("many");
    }
    CHECK_TRACED(heaptap_snapshot() == 1);
    pthread_mutex_unlock(&reporter_mutex);
    heaptap_reporter_set(heaptap_reporter_new(count_under_mutex, &abandoned));
    CHECK_TRACED(lagging.counts[HEAPTAP_LOSS] > 0 &&
                 lagging.total - lagging.counts[HEAPTAP_LOSS] + lagging.bytes == 1200001);

    pthread_mutex_lock(&reporter_mutex);
    heaptap_mark("taken");
    heaptap_mark("never delivered");
    heaptap_reporter_set(NULL);
    pthread_mutex_unlock(&reporter_mutex);
    heaptap_reporter_flush();
    sleep_ms(50);
    CHECK(abandoned.total <= 1);
}

static void *outlive_main(void *unused) {
    sleep_ms(getpid() %
             40); /* the exit may fall anywhere between two polls of the process monitor */
    heaptap_mark("last thread");
    return unused;
}

static void print_goodbye(void) {
    keep(64);
    puts("goodbye");
}

static void last_thread(void) {
    CHECK(atexit(print_goodbye) == 0);
    heaptap_reporter_set(heaptap_reporter_only_user(heaptap_reporter_print(stdout)));
    pthread_detach(start_thread(outlive_main, NULL));
    pthread_exit(NULL);
}

static int is_reporter_busy;

static void count_with_delay(const struct heaptap_event *event, void *counts) {
    count(event, counts);
    if (strcmp(event->text, "slow") == 0)
        __atomic_store_n(&is_reporter_busy, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&is_reporter_busy, __ATOMIC_RELAXED))
        sleep_ms(1);
}

/* The kernel refuses this to a process with other threads. */
static void single_threaded(void) {
    static struct event_counts counts;
    heaptap_reporter_set(
        heaptap_reporter_only_user(heaptap_reporter_new(count_with_delay, &counts)));
    heaptap_mark("before");
    CHECK(unshare(CLONE_VM) == 0);
    heaptap_mark("after");
    CHECK_TRACED(heaptap_reporter_flush() && counts.total == 2);

    /* A reporter that is too busy to stop continues afterwards. */
    heaptap_mark("slow");
    while (heaptap_is_tracing() && !__atomic_load_n(&is_reporter_busy, __ATOMIC_RELAXED))
        sleep_ms(1);
    unshare(CLONE_VM);
    __atomic_store_n(&is_reporter_busy, 0, __ATOMIC_RELAXED);
    heaptap_mark("later");
    CHECK_TRACED(heaptap_reporter_flush() && counts.total == 4);
}
