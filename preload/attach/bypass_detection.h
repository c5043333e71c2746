/* Looks for ways in which a process that was attached can still allocate or free without a hook. */
#pragma once

/* A job for the reporter thread. It adds to detected_process_flags. */
void bypass_detection_run(void *unused);
