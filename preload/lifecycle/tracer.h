/* Starts tracing, and tells whether this process is traced. */
#pragma once
#include "preload/sampler/tracer_state.h"

/* Starts a trace with tracer.settings. `pre_attach_bytes` is as in struct process. */
bool tracer_start_reporter(uint64_t pre_attach_bytes, struct error *error);
/* Starts sampling: the last step of startup, of an attach, and of a child's fork handlers. */
void tracer_restart(void);
/* Whether `list`, a value of HEAPTAP_ONLY, has the base name `name`. */
bool tracer_is_program_listed(const char *name, const char *list);
