/* HEAPTAP_SNAPSHOT_AT: polls memory usage, more often as it approaches a threshold. On the reporter
 * thread, and only if there is a threshold. A forked child inherits which ones were reached. */
#pragma once
#include <stdint.h>

void snapshot_trigger_open(void);
/* Returns whether a threshold was newly reached. Stores the time until the next call. */
bool snapshot_trigger_poll(uint64_t *delay_ns);
/* Discards the baseline and the thresholds that were reached, for a new attachment. */
void snapshot_trigger_reset(void);
