/* Loads libheaptap.so into a process, whether or not it can open the file. */
#pragma once
#include "tool/attach/thread/hijacked_thread.h"

/* `path` is that of libheaptap.so in our mount namespace. The buffer of `thread` must hold
 * PATH_MAX bytes. */
bool library_loader_load(struct hijacked_thread *thread, const char *path, uintptr_t *entry_point,
                         struct error *error);
