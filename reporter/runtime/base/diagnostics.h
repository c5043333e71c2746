/* Tells the user why tracing failed, in a line on the application's stderr. */
#pragma once
#include "shared/core/error.h"

/* Notes which file stderr is. Nothing is printed once it is another, or while it would block. */
void diagnostics_start(void);
/* On an application thread. */
void diagnostics_print(const char *problem, const char *consequence);

/* On any thread; the reporter thread has no stderr. Each process prints each distinct diagnostic
 * once. The addresses of `problem`, `action` and `consequence` identify it: pass literals. */
void diagnostics_queue(const char *problem, const char *consequence);
/* `failure` is a negative errno. */
void diagnostics_queue_file_error(const char *action, const char *path, long failure,
                                  const char *consequence);
/* On an application thread. */
void diagnostics_print_queued(void);
/* Empties the queue without printing. Returns whether it stored a first entry in `problem`. */
bool diagnostics_take_queued(struct error *problem);
void diagnostics_after_fork(void);
