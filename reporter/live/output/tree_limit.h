/* Keeps the traces of a process tree within HEAPTAP_MAX_SIZE. A tree is a process and those that it
 * forks, or all processes with one HEAPTAP_RUN_ID. No process is in charge: whichever notices that
 * the tree has written enough lists its files, removes the oldest of those that have ended, and
 * divides the rest of the limit among the running processes. */
#pragma once
#include "shared/encoding/format.h"

/* The calling rules of trace_file.h apply to these. */

/* Encodes the member chunk of this process's trace. `totals` is NULL until the process ends. */
void tree_limit_encode_member(const struct member_totals *totals,
                              unsigned char chunk[MEMBER_CHUNK_BYTES]);
/* Call after writing to the trace. Updates session.size_limit_bytes. */
void tree_limit_enforce(bool is_terminating);

/* On the thread that forks. */
void tree_limit_before_fork(void);
void tree_limit_after_fork(void);
/* After a detach: leaves the tree, so that the next trace is the root of a new one. */
void tree_limit_release(void);
