/* The internal interface of the C API. Its functions run on application threads; the events of
 * captures and API reporters are consumed on other threads, as their headers describe. */
#pragma once
#define HEAPTAP_LIBRARY
#include "heaptap.h"
#include "shared/core/error.h"
#include "shared/core/event.h"
#include "shared/decoder/record.h"

/* --- entry_points.c --- */

/* Call while holding no mutex of heaptap's. */
void api_record_misuse(enum misuse misuse);
/* Whether this process is traced. Starts tracing if that has not been attempted yet. */
bool api_is_tracing(void);
void heaptap_pause(void);
void heaptap_resume(void);
/* Reports the calls that were made before libc was initialized, and could only be counted. */
void api_report_early_calls(void);
/* In a forked child, on the thread that forked. */
void api_after_fork(void);

/* --- capture.c, api_reporters.c and dispatch.c. Each function records its own misuse. --- */

/* Whose allocations a capture counts: a task's, or if that is 0 a thread's. */
struct capture_owner {
    uint64_t task;
    uint32_t tid;
};

heaptap_capture *capture_begin(const char *filter, struct capture_owner owner);
/* Both return the capture's owner if it was open until now, and otherwise zeros. */
struct capture_owner capture_end(heaptap_capture *capture);
struct capture_owner capture_free(heaptap_capture *capture);
struct heaptap_totals capture_totals(heaptap_capture *capture);
size_t capture_text(heaptap_capture *capture, char *buffer, size_t size);
size_t capture_json(heaptap_capture *capture, char *buffer, size_t size);
bool capture_save(heaptap_capture *capture, const char *path);

heaptap_reporter *api_reporter_new_callback(heaptap_callback *callback, void *context);
heaptap_reporter *api_reporter_new_print(FILE *stream);
heaptap_reporter *api_reporter_new_keep(heaptap_predicate *predicate, void *context,
                                        heaptap_reporter *next);
heaptap_reporter *api_reporter_new_only(enum heaptap_event_kind first, enum heaptap_event_kind last,
                                        heaptap_reporter *next);
heaptap_reporter *api_reporter_new_tee(heaptap_reporter *first, heaptap_reporter *second);
heaptap_reporter *api_reporter_new_delayed(heaptap_reporter *next);
void api_reporter_free(heaptap_reporter *reporter);

heaptap_reporter *dispatch_get_reporter(void);
heaptap_reporter *dispatch_exchange_reporter(heaptap_reporter *reporter);
bool dispatch_flush(void);
bool dispatch_release_delayed(heaptap_reporter *delayed);
