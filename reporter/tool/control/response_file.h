/* Makes the trace that a process has named in a response readable in our mount namespace. */
#pragma once
#include "tool/control/remote.h"

/* Returns the path in `response` if we can read the file by it and `directory` is NULL. Otherwise
 * returns that of a copy in `directory`, or in the working directory. The caller frees it. */
char *response_file_locate(const struct remote_response *response, const char *directory,
                           struct error *error);
/* Whether the path in `response` is a FIFO or a device, which has no trace to read back. */
bool response_file_is_stream(const struct remote_response *response);
/* Whether the binaries of `pid` are reachable only while it runs. */
bool response_file_is_from_container(pid_t pid);
/* A script gets the exact bytes; a terminal gets no untrusted control characters. */
void response_file_print_path(const char *path);
