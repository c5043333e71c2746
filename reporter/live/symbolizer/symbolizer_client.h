/* Function names inside the traced process, for filters that need them. libheaptap-names.so looks
 * them up on demand, on a helper thread, never on an application thread. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/model.h"

/* On a thread that glibc knows, which holds no mutex of heaptap's. Returns false if the module
 * cannot be loaded. */
bool symbolizer_client_start(struct error *error);

/* A model's resolver; NULL before symbolizer_client_start. Any thread may use it, under
 * run_with_oom_handler. It waits as long as the lookup makes progress. */
struct resolver *symbolizer_client_get_resolver(void);
/* The session's resolver, which also prefetches new call sites and reports failed lookups. */
struct resolver *symbolizer_client_get_session_resolver(void);

/* Opens the files of all loaded modules, before the application drops the permission to. */
void symbolizer_client_open_modules(void);
/* Call once, after registering the fork handler that initializes a child. */
void symbolizer_client_register_fork_handler(void);
void symbolizer_client_after_fork(void);
