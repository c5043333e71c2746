/* A capture is a second recorder, which an event listener feeds with the events of one thread or
 * task, on the thread that drains the buffers. api.h declares the rest. */
#pragma once

/* A forked child has no captures. */
void captures_after_fork(void);
