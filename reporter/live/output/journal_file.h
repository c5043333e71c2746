/* The journal's file: created beside the trace, extended in advance, and removed when the
 * termination has been written. The calling rules of trace_file.h apply. */
#pragma once

/* Starts the journal's pool: in a file beside `trace_path` where a mapping of one is safe, and
 * otherwise, or if `trace_path` is NULL, in anonymous memory. */
void journal_file_create(const char *trace_path);
void journal_file_extend(void);
void journal_file_remove(void);
/* These open and close the file in the calling thread's descriptor table. */
void journal_file_reopen(void);
void journal_file_close(void);
void journal_file_after_fork(void);
