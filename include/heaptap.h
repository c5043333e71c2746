/* heaptap's optional API, for C99 and C++11 or later, with GCC or Clang. There is nothing to link:
 * unless libheaptap.so is preloaded, each call costs one branch, does nothing, and returns zero or
 * NULL.
 *
 * Any thread may call. Strings are copied, and truncated at 1,024 bytes. No call changes errno,
 * except where it says so. Misuse is ignored, and counted in the report. */
#ifndef HEAPTAP_H
#define HEAPTAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* 0 is no task. */
typedef uint64_t heaptap_task;
typedef struct heaptap_capture heaptap_capture;
typedef struct heaptap_reporter heaptap_reporter;

struct heaptap_totals {
    bool exact; /* false if nothing was measured, or events were lost */
    uint64_t allocated_bytes, allocated_count;
    uint64_t retained_bytes, retained_count; /* of those, not freed by the capture's end */
    uint64_t peak_bytes;                     /* 0 under a filter that depends on free times */
};

enum heaptap_event_kind {
    HEAPTAP_ALLOC,        /* id, size, weight_bytes, source; text: the innermost span, if any */
    HEAPTAP_FREE,         /* the same as its allocation */
    HEAPTAP_MARK,         /* text */
    HEAPTAP_SPAN_BEGIN,   /* text */
    HEAPTAP_SPAN_END,     /* text; number: nanoseconds, excluding nested spans */
    HEAPTAP_SNAPSHOT,     /* number */
    HEAPTAP_MISUSE,       /* text: what kind */
    HEAPTAP_THREAD_START, /* this and the next two: text, the thread's name */
    HEAPTAP_THREAD_NAME,
    HEAPTAP_THREAD_END,
    HEAPTAP_TASK_CREATE, /* this and the next four: id, text; number: its parent */
    HEAPTAP_TASK_RESUME,
    HEAPTAP_TASK_YIELD,
    HEAPTAP_TASK_BLOCK,
    HEAPTAP_TASK_FINISH,
    HEAPTAP_LOSS /* number: of events that this reporter will not see; passes every `only` */
};

enum heaptap_source { HEAPTAP_HEAP, HEAPTAP_CUSTOM, HEAPTAP_MMAP };

/* Valid only during the callback, as is `text`, which is never NULL. */
struct heaptap_event {
    enum heaptap_event_kind kind;
    uint32_t thread;  /* the kernel's id */
    uint64_t time_ns; /* since the process started, in steps of 100 us */
    heaptap_task task;
    const char *text;
    uint64_t id, number;
    uint64_t size, weight_bytes; /* of a sampled block, and the bytes that it represents */
    enum heaptap_source source;
};

typedef void heaptap_function(void *argument);
typedef void heaptap_callback(const struct heaptap_event *event, void *context);
typedef bool heaptap_predicate(const struct heaptap_event *event, void *context);

/* Not for direct use: what the library provides. Changing it requires a new symbol. */
struct heaptap_api {
    void (*span_begin)(const char *);
    void (*span_end)(void);
    void (*mark)(const char *);
    int (*snapshot)(void);
    void (*track_alloc)(const void *, size_t);
    void (*track_free)(const void *);
    void (*set_rate)(size_t);
    void (*pause)(void);
    void (*resume)(void);
    bool (*is_tracing)(void);
    heaptap_task (*task_create)(const char *, heaptap_task);
    heaptap_task (*task_current)(void);
    void (*task_resume)(heaptap_task);
    void (*task_yield)(void);
    void (*task_block)(void);
    void (*task_finish)(heaptap_task);
    heaptap_capture *(*capture_begin)(const char *);
    void (*capture_end)(heaptap_capture *);
    struct heaptap_totals (*capture_totals)(heaptap_capture *);
    size_t (*capture_text)(heaptap_capture *, char *, size_t);
    size_t (*capture_json)(heaptap_capture *, char *, size_t);
    bool (*capture_save)(heaptap_capture *, const char *);
    void (*capture_free)(heaptap_capture *);
    heaptap_reporter *(*reporter_new)(heaptap_callback *, void *);
    heaptap_reporter *(*reporter_print)(FILE *);
    heaptap_reporter *(*reporter_keep)(heaptap_predicate *, void *, heaptap_reporter *);
    heaptap_reporter *(*reporter_only)(enum heaptap_event_kind, enum heaptap_event_kind,
                                       heaptap_reporter *);
    heaptap_reporter *(*reporter_tee)(heaptap_reporter *, heaptap_reporter *);
    heaptap_reporter *(*reporter_delayed)(heaptap_reporter *);
    bool (*reporter_release)(heaptap_reporter *);
    void (*reporter_free)(heaptap_reporter *);
    heaptap_reporter *(*reporter_get)(void);
    heaptap_reporter *(*reporter_exchange)(heaptap_reporter *);
    bool (*reporter_flush)(void);
};

#ifndef HEAPTAP_LIBRARY

/* The reference is weak, and goes through the global offset table: in a program that is not
 * position-independent, the linker would resolve an ordinary one to null permanently. */
static inline const struct heaptap_api *heaptap_api_(void) {
    const struct heaptap_api *api;
#if defined(__x86_64__) && defined(__LP64__) && defined(__linux__) && defined(__GNUC__)
    __asm__(".weak heaptap_api_1\n\t"
            "{movq heaptap_api_1@GOTPCREL(%%rip), %0|mov %0, [rip + heaptap_api_1@GOTPCREL]}"
            : "=r"(api));
#elif defined(__aarch64__) && defined(__LP64__) && defined(__linux__) && defined(__GNUC__)
    __asm__(".weak heaptap_api_1\n\t"
            "adrp %0, :got:heaptap_api_1\n\t"
            "ldr %0, [%0, :got_lo12:heaptap_api_1]"
            : "=r"(api));
#else
    api = NULL;
#endif
    return api;
}

#define HEAPTAP_THERE_ __builtin_expect(heaptap_api_() != NULL, 0)
#define HEAPTAP_DO_(call) (HEAPTAP_THERE_ ? heaptap_api_()->call : (void)0)
#define HEAPTAP_ASK_(call, untraced) (HEAPTAP_THERE_ ? heaptap_api_()->call : (untraced))

/* --- The process --- */

static inline bool heaptap_is_tracing(void) {
    return HEAPTAP_ASK_(is_tracing(), false);
}

/* Puts text on the timeline. Filters accept it wherever they accept a time. */
static inline void heaptap_mark(const char *text) {
    HEAPTAP_DO_(mark(text));
}

/* Writes a snapshot and waits for it. Returns its number, or 0 if there is none. */
static inline int heaptap_snapshot(void) {
    return HEAPTAP_ASK_(snapshot(), 0);
}

/* Sets the mean bytes between samples, from 1 to 2^40: at once on this thread, and on each other
 * after its next sample. Every sample keeps the weight that it was taken with. */
static inline void heaptap_set_rate(size_t bytes) {
    HEAPTAP_DO_(set_rate(bytes));
}

/* In between, what this thread allocates is not recorded; what it frees still is. Pauses nest. */
static inline void heaptap_pause(void) {
    HEAPTAP_DO_(pause());
}

static inline void heaptap_resume(void) {
    HEAPTAP_DO_(resume());
}

/* --- Custom allocators: blocks of source `custom`, sampled like any other --- */

static inline void heaptap_track_alloc(const void *block, size_t size) {
    HEAPTAP_DO_(track_alloc(block, size));
}

/* Keeps that function, even inlined, out of the block's stack. */
#define heaptap_track_alloc(block, size) \
    (HEAPTAP_THERE_ ? heaptap_api_()->track_alloc(block, size) : ((void)(block), (void)(size)))

/* Call it before `block` can be allocated again. */
static inline void heaptap_track_free(const void *block) {
    HEAPTAP_DO_(track_free(block));
}

/* --- Spans: named sections, nested up to 256 deep, of the current task or else the thread --- */

static inline void heaptap_span_begin(const char *name) {
    HEAPTAP_DO_(span_begin(name));
}

static inline void heaptap_span_end(void) {
    HEAPTAP_DO_(span_end());
}

static inline void heaptap_span_leave_(const int *guard) {
    (void)guard;
    heaptap_span_end();
}

#define HEAPTAP_JOIN_(first, second) first##second
#define HEAPTAP_GUARD_(number) HEAPTAP_JOIN_(heaptap_guard_, number)

/* A span from here to the end of the enclosing block, however that is left, except by longjmp. */
#define HEAPTAP_SPAN(name)                              \
    __extension__ const int HEAPTAP_GUARD_(__COUNTER__) \
        __attribute__((cleanup(heaptap_span_leave_), unused)) = (heaptap_span_begin(name), 0)

/* --- Tasks: coroutines, whose allocations, spans and captures follow them between threads --- */

/* `parent` may be 0. */
static inline heaptap_task heaptap_task_create(const char *name, heaptap_task parent) {
    return HEAPTAP_ASK_(task_create(name, parent), 0);
}

static inline heaptap_task heaptap_task_current(void) {
    return HEAPTAP_ASK_(task_current(), 0);
}

/* This thread runs the task from now on; one that it was running yields. */
static inline void heaptap_task_resume(heaptap_task task) {
    HEAPTAP_DO_(task_resume(task));
}

/* The current task stops: runnable, or blocked. Call it before any thread may resume it. */
static inline void heaptap_task_yield(void) {
    HEAPTAP_DO_(task_yield());
}

static inline void heaptap_task_block(void) {
    HEAPTAP_DO_(task_block());
}

/* For the current task, or one that is not running. Its open spans end. */
static inline void heaptap_task_finish(heaptap_task task) {
    HEAPTAP_DO_(task_finish(task));
}

/* --- Captures: exactly what the current task, or else this thread, allocates in an interval --- */

/* `filter` is written as HEAPTAP_FILTER is, or NULL. If invalid, prints an error and returns NULL.
 */
static inline heaptap_capture *heaptap_capture_begin(const char *filter) {
    return HEAPTAP_ASK_(capture_begin(filter), NULL);
}

/* On the thread that began it, unless a task did. */
static inline void heaptap_capture_end(heaptap_capture *capture) {
    HEAPTAP_DO_(capture_end(capture));
}

static inline void heaptap_capture_leave_(heaptap_capture *const *capture) {
    if (*capture)
        heaptap_capture_end(*capture);
}

/* Begins, calls `function`, traced or not, and ends. */
static inline heaptap_capture *heaptap_capture_run(const char *filter, heaptap_function *function,
                                                   void *argument) {
    heaptap_capture *const capture __attribute__((cleanup(heaptap_capture_leave_))) =
        heaptap_capture_begin(filter);
    if (function)
        function(argument);
    return capture;
}

/* This and the next three also work before the end, for the interval so far. */
static inline struct heaptap_totals heaptap_capture_totals(heaptap_capture *capture) {
    const struct heaptap_totals none = {false, 0, 0, 0, 0, 0};
    return HEAPTAP_ASK_(capture_totals(capture), none);
}

static inline size_t heaptap_no_text_(char *buffer, size_t size) {
    if (buffer && size > 0)
        *buffer = '\0';
    return 0;
}

/* The totals as one line. They write and return as snprintf does; 512 bytes are always enough. */
static inline size_t heaptap_capture_text(heaptap_capture *capture, char *buffer, size_t size) {
    return HEAPTAP_ASK_(capture_text(capture, buffer, size), heaptap_no_text_(buffer, size));
}

static inline size_t heaptap_capture_json(heaptap_capture *capture, char *buffer, size_t size) {
    return HEAPTAP_ASK_(capture_json(capture, buffer, size), heaptap_no_text_(buffer, size));
}

/* Writes `capture` with its stacks to a new trace file. When traced, a failure sets errno. */
static inline bool heaptap_capture_save(heaptap_capture *capture, const char *path) {
    return HEAPTAP_ASK_(capture_save(capture, path), false);
}

/* Also ends `capture`. NULL is allowed. */
static inline void heaptap_capture_free(heaptap_capture *capture) {
    HEAPTAP_DO_(capture_free(capture));
}

/* --- Reporters: the program's own view of the events, in order, on a thread of heaptap's ---
 *
 * A reporter may allocate, which is not recorded, and may call this API. One that falls a million
 * events behind loses events, and gets HEAPTAP_LOSS. Waiting for one ends after 10 s, or after 2 s
 * in which it consumes no event. */

static inline heaptap_reporter *heaptap_reporter_new(heaptap_callback *callback, void *context) {
    return HEAPTAP_ASK_(reporter_new(callback, context), NULL);
}

/* Prints as `heaptap dump` does. */
static inline heaptap_reporter *heaptap_reporter_print(FILE *stream) {
    return HEAPTAP_ASK_(reporter_print(stream), NULL);
}

/* Combinators, up to 64 deep. They use the reporters that they are given, and do not own them. */
static inline heaptap_reporter *heaptap_reporter_keep(heaptap_predicate *predicate, void *context,
                                                      heaptap_reporter *next) {
    return HEAPTAP_ASK_(reporter_keep(predicate, context, next), NULL);
}

/* Allocations and frees. */
static inline heaptap_reporter *heaptap_reporter_only_allocations(heaptap_reporter *next) {
    return HEAPTAP_ASK_(reporter_only(HEAPTAP_ALLOC, HEAPTAP_FREE, next), NULL);
}

/* Marks, spans, snapshots and misuse. */
static inline heaptap_reporter *heaptap_reporter_only_user(heaptap_reporter *next) {
    return HEAPTAP_ASK_(reporter_only(HEAPTAP_MARK, HEAPTAP_MISUSE, next), NULL);
}

/* Threads and tasks. */
static inline heaptap_reporter *heaptap_reporter_only_threads(heaptap_reporter *next) {
    return HEAPTAP_ASK_(reporter_only(HEAPTAP_THREAD_START, HEAPTAP_TASK_FINISH, next), NULL);
}

static inline heaptap_reporter *heaptap_reporter_tee(heaptap_reporter *first,
                                                     heaptap_reporter *second) {
    return HEAPTAP_ASK_(reporter_tee(first, second), NULL);
}

/* Buffers up to a million events until heaptap_reporter_release. */
static inline heaptap_reporter *heaptap_reporter_delayed(heaptap_reporter *next) {
    return HEAPTAP_ASK_(reporter_delayed(next), NULL);
}

/* Delivers the events that `delayed` has buffered, and waits for that. Buffering continues. */
static inline bool heaptap_reporter_release(heaptap_reporter *delayed) {
    return HEAPTAP_ASK_(reporter_release(delayed), false);
}

/* Not while it is current, or a combinator uses it. NULL is allowed. */
static inline void heaptap_reporter_free(heaptap_reporter *reporter) {
    HEAPTAP_DO_(reporter_free(reporter));
}

/* The process has one current reporter, or NULL: at the start, after exit and in a forked child. */
static inline heaptap_reporter *heaptap_reporter_get(void) {
    return HEAPTAP_ASK_(reporter_get(), NULL);
}

/* Returns the previous reporter once it has received every earlier event; it gets no more. */
static inline heaptap_reporter *heaptap_reporter_exchange(heaptap_reporter *reporter) {
    return HEAPTAP_ASK_(reporter_exchange(reporter), NULL);
}

static inline void heaptap_reporter_set(heaptap_reporter *reporter) {
    (void)heaptap_reporter_exchange(reporter);
}

static inline void heaptap_reporter_restore_(heaptap_reporter *const *reporter) {
    heaptap_reporter_set(*reporter);
}

/* Makes `reporter` current for one call of `function`, which is called traced or not. */
static inline void heaptap_reporter_with(heaptap_reporter *reporter, heaptap_function *function,
                                         void *argument) {
    heaptap_reporter *const old __attribute__((cleanup(heaptap_reporter_restore_), unused)) =
        heaptap_reporter_exchange(reporter);
    if (function)
        function(argument);
}

/* Waits until the current reporter has had every event so far. */
static inline bool heaptap_reporter_flush(void) {
    return HEAPTAP_ASK_(reporter_flush(), false);
}

#endif

#ifdef __cplusplus
}
#endif

#endif
