/* Locates libheaptap.so and adds it to LD_PRELOAD. */
#pragma once
#include "shared/core/error.h"

/* Prepends the library installed with this executable to LD_PRELOAD, for child processes. */
bool library_add_to_preload(struct error *error);
/* Returns that library's absolute path, which the caller frees, or NULL. */
char *library_find(struct error *error);
