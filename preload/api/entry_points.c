/* The C API on application threads: it writes records and controls the thread's sample rate. The
 * decoder keeps the state of spans and tasks. */
#include "preload/api/api.h"

#include "preload/sampler/sampler.h"
#include "runtime/elf/real_functions.h"

#include <string.h>

static thread_local struct caller {
    heaptap_task task;
    uint32_t pause_count, capture_count;
} caller;

static _Atomic heaptap_task last_task;
/* While nonzero, every task is sampled at rate 1: only the session knows which owns a capture. */
static _Atomic unsigned task_capture_count;
static _Atomic unsigned early_call_count;

static void record_misuse(struct thread_context *thread, enum misuse misuse) {
    struct record *record = thread_reserve_record(thread, RECORD_MISUSE, sizeof *record);
    if (!record)
        return;
    record->detail = misuse;
    thread_commit(thread, record);
}

void api_record_misuse(enum misuse misuse) {
    struct thread_context *thread = thread_enter();
    if (!thread)
        return;
    record_misuse(thread, misuse);
    thread_leave();
}

bool api_is_tracing(void) {
    if (tracer.state == TRACER_NEW && environ && thread_state.activity == THREAD_IDLE)
        tracer_start();
    if (tracer.state == TRACER_NEW)
        early_call_count++;
    return tracer.state != TRACER_OFF && tracer_owns_process();
}

void api_report_early_calls(void) {
    if (early_call_count > 0 && api_is_tracing())
        for (; early_call_count > 0; early_call_count--)
            api_record_misuse(MISUSE_BAD_STATE);
}

static inline struct thread_context *enter_api(void) {
    if (__builtin_expect(tracer.state == TRACER_NEW, 0) && !api_is_tracing())
        return nullptr;
    return thread_enter();
}

static void update_rate_override(void) {
    bool exact = caller.capture_count > 0 || (caller.task && task_capture_count > 0);
    uint64_t rate = caller.pause_count > 0 ? RATE_PAUSED : exact;
    if (rate != thread_state.rate_override)
        sampler_set_rate_override(rate);
}

void api_after_fork(void) {
    caller.capture_count = 0;
    task_capture_count = 0;
    update_rate_override();
}

/* --- Strings --- */

[[gnu::noinline, gnu::cold]] static size_t truncate_text(struct thread_context *thread,
                                                         const char *text) {
    record_misuse(thread, MISUSE_LONG_NAME);
    size_t length = API_TEXT_LIMIT;
    while (length > API_TEXT_LIMIT - 3 && (text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

/* A record of `head_bytes`, followed by the text. */
static inline void *reserve_text_record(struct thread_context *thread, enum record_kind kind,
                                        size_t head_bytes, const char *text) {
    if (__builtin_expect(!text, 0)) {
        record_misuse(thread, MISUSE_NULL);
        text = "(null)";
    }
    size_t length = strnlen(text, API_TEXT_LIMIT + 1);
    if (length > API_TEXT_LIMIT)
        length = truncate_text(thread, text);
    struct record *record = thread_reserve_record(thread, kind, head_bytes + length);
    if (record) {
        record->text_length = (uint16_t)length;
        /* Hiding the bound keeps the compiler from `rep movs`, which is slow to start. */
        __asm__("" : "+r"(length));
        memcpy((char *)record + head_bytes, text, length);
    }
    return record;
}

static inline void record_text(enum record_kind kind, const char *text) {
    struct thread_context *thread = enter_api();
    if (!thread)
        return;
    struct record *record = reserve_text_record(thread, kind, sizeof(struct text_record), text);
    if (record)
        thread_commit(thread, record);
    thread_leave();
}

/* The simpler functions are also exported by name, for languages that cannot use the header. */

EXPORT void heaptap_span_begin(const char *name) {
    record_text(RECORD_SPAN_BEGIN, name);
}

EXPORT void heaptap_span_end(void) {
    struct thread_context *thread = enter_api();
    if (!thread)
        return;
    struct record *record = thread_reserve_record(thread, RECORD_SPAN_END, sizeof *record);
    if (record)
        thread_commit(thread, record);
    thread_leave();
}

EXPORT void heaptap_mark(const char *text) {
    record_text(RECORD_MARK, text);
}

/* --- The process --- */

EXPORT int heaptap_snapshot(void) {
    return api_is_tracing() ? (int)reporter_write_snapshot() : 0;
}

EXPORT void heaptap_set_rate(size_t bytes) {
    if (!api_is_tracing())
        return;
    if (bytes < 1 || bytes > RATE_LIMIT_BYTES) {
        api_record_misuse(MISUSE_BAD_STATE);
        return;
    }
    tracer.rate_bytes = bytes;
    sampler_set_rate_override(thread_state.rate_override);
}

static bool is_running(void) {
    return tracer.state == TRACER_RUNNING || api_is_tracing();
}

EXPORT void heaptap_pause(void) {
    caller.pause_count++;
    if (is_running())
        update_rate_override();
}

EXPORT void heaptap_resume(void) {
    if (caller.pause_count > 0)
        caller.pause_count--;
    else
        api_record_misuse(MISUSE_UNMATCHED_END);
    if (is_running())
        update_rate_override();
}

/* --- Custom allocators --- */

EXPORT void heaptap_track_alloc(const void *block, size_t size) {
    struct thread_context *thread = enter_api();
    if (!thread)
        return;
    /* Set late, so that a program with no such blocks never touches the map. */
    if (!custom_blocks.dense)
        custom_blocks.dense = true;
    if (!block)
        record_misuse(thread, MISUSE_NULL);
    else if (size > PTRDIFF_MAX)
        record_misuse(thread, MISUSE_BAD_STATE);
    else
        sampler_track_custom_block(thread, &custom_blocks, (uintptr_t)block, size,
                                   &GET_CALLER_REGISTERS());
    thread_leave();
}

EXPORT void heaptap_track_free(const void *block) {
    struct thread_context *thread = enter_api();
    if (!thread)
        return;
    uint64_t id = block ? sample_map_remove(&custom_blocks, (uintptr_t)block) : 0;
    if (id >= FIRST_SAMPLE_ID)
        thread_record_value(thread, RECORD_FREE, id);
    else if (id == 0)
        record_misuse(thread, block ? MISUSE_UNTRACKED_BLOCK : MISUSE_NULL);
    thread_leave();
}

/* --- Tasks --- */

static bool record_task(enum task_transition transition, heaptap_task id, heaptap_task parent,
                        const char *name) {
    struct thread_context *thread = enter_api();
    if (!thread)
        return false;
    /* The timestamp must be read after the synchronization that passed the task to this thread. */
    arch_serialize_timestamp();
    struct task_record *record = reserve_text_record(thread, RECORD_TASK, sizeof *record, name);
    if (record) {
        record->head.detail = transition;
        record->id = id;
        record->parent_id = parent;
        thread_commit(thread, &record->head);
    }
    thread_leave();
    return true;
}

static heaptap_task task_create(const char *name, heaptap_task parent) {
    heaptap_task task = ++last_task;
    return record_task(TASK_CREATE, task, parent, name) ? task : 0;
}

static heaptap_task task_current(void) {
    return caller.task;
}

static void record_transition(enum task_transition transition, heaptap_task task,
                              heaptap_task current) {
    if (!record_task(transition, task, 0, ""))
        return;
    caller.task = current;
    update_rate_override();
}

static void task_resume(heaptap_task task) {
    record_transition(TASK_RESUME, task, task <= last_task ? task : 0);
}

static void task_yield(void) {
    record_transition(TASK_YIELD, caller.task, 0);
}

static void task_block(void) {
    record_transition(TASK_BLOCK, caller.task, 0);
}

static void task_finish(heaptap_task task) {
    record_transition(TASK_FINISH, task, task == caller.task ? 0 : caller.task);
}

/* --- Captures --- */

static heaptap_capture *begin_capture(const char *filter) {
    struct thread_context *thread = api_is_tracing() ? enter_api() : nullptr;
    if (!thread)
        return nullptr;
    thread_leave();
    heaptap_capture *capture =
        capture_begin(filter, (struct capture_owner){caller.task, thread->buffer.tid});
    if (capture && caller.task)
        task_capture_count++;
    else if (capture)
        caller.capture_count++;
    update_rate_override();
    return capture;
}

static void handle_capture_closed(struct capture_owner owner) {
    if (!owner.tid)
        return;
    if (owner.task)
        task_capture_count--;
    else if (caller.capture_count > 0 && owner.tid == thread_state.thread->buffer.tid)
        caller.capture_count--;
    else
        api_record_misuse(MISUSE_BAD_STATE);
    update_rate_override();
}

static void end_capture(heaptap_capture *capture) {
    handle_capture_closed(capture_end(capture));
}

static void free_capture(heaptap_capture *capture) {
    if (capture)
        handle_capture_closed(capture_free(capture));
}

EXPORT const struct heaptap_api heaptap_api_1 = {
    .span_begin = heaptap_span_begin,
    .span_end = heaptap_span_end,
    .mark = heaptap_mark,
    .snapshot = heaptap_snapshot,
    .track_alloc = heaptap_track_alloc,
    .track_free = heaptap_track_free,
    .set_rate = heaptap_set_rate,
    .pause = heaptap_pause,
    .resume = heaptap_resume,
    .is_tracing = api_is_tracing,
    .task_create = task_create,
    .task_current = task_current,
    .task_resume = task_resume,
    .task_yield = task_yield,
    .task_block = task_block,
    .task_finish = task_finish,
    .capture_begin = begin_capture,
    .capture_end = end_capture,
    .capture_totals = capture_totals,
    .capture_text = capture_text,
    .capture_json = capture_json,
    .capture_save = capture_save,
    .capture_free = free_capture,
    .reporter_new = api_reporter_new_callback,
    .reporter_print = api_reporter_new_print,
    .reporter_keep = api_reporter_new_keep,
    .reporter_only = api_reporter_new_only,
    .reporter_tee = api_reporter_new_tee,
    .reporter_delayed = api_reporter_new_delayed,
    .reporter_release = dispatch_release_delayed,
    .reporter_free = api_reporter_free,
    .reporter_get = dispatch_get_reporter,
    .reporter_exchange = dispatch_exchange_reporter,
    .reporter_flush = dispatch_flush,
};
