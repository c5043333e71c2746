/* Returns the library to a state from which an attach can start another trace. The hooks stay
 * installed: the program may hold their addresses, and they keep track of its seccomp filters. */
#pragma once

/* On the reporter thread, once the trace is closed: stops sampling and the helper threads, and
 * frees the trace's memory. Sets tracer.is_detached, unless a thread stays inside a hook. */
void detach_stop_tracer(void);
/* On the attaching thread: resets what the exiting reporter thread could not. */
void detach_reset_modules(void);
