/* The changes and tests of tracer.state that every hook may need. */
#pragma once
#include "runtime/base/process_state.h"

/* preload/lifecycle implements these two. The first runs at the first
 * allocation or in the library's constructor. The second does nothing unless this process is a
 * child whose fork handlers have not run. */
void tracer_start(void);
void fork_detect_child(void);

/* From now on, hooks only forward. */
void tracer_stop(void);
/* Whether tracing is on and the caller is not a vfork child, which shares its parent's memory. */
bool tracer_owns_process(void);
