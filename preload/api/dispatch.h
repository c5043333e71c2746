/* Delivers events to the application's current API reporter. api.h declares the rest. */
#pragma once

/* A forked child has no reporter, and receives none of the pending events. */
void dispatch_after_fork(void);
