/* Snapshots and the control page. The calling rules of trace_file.h apply. */
#pragma once
#include "internal/control_protocol.h"

/* Private memory until snapshot_share_control_page. */
extern struct control_page *const control;

/* On the reporter thread, while CONTROL_DESCRIPTOR is unused. */
void snapshot_share_control_page(void);
/* Responds to the command's pending request, if there is one. */
void snapshot_handle_control_request(void);

/* Writes a snapshot beside the trace. Returns its number, or queues a diagnostic and returns 0. */
unsigned snapshot_write_next(void);
enum snapshot_cause { SNAPSHOT_PERIODIC, SNAPSHOT_THRESHOLD, SNAPSHOT_CAUSE_COUNT };
/* Also deletes the oldest snapshot with that `cause` if there are more than HEAPTAP_KEEP. */
void snapshot_write_recurring(enum snapshot_cause cause);
void snapshot_after_fork(void);
/* After a detach: frees its memory. The control page stays shared. */
void snapshot_release(void);
