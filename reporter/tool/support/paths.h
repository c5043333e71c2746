/* String and path helpers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Like asprintf, but never fails. The caller frees the result with memory_free. */
[[gnu::format(printf, 1, 2)]] char *string_format(const char *format, ...);
/* Returns the length of `text` without `suffix`, or its full length if it has no such suffix. */
size_t string_length_without_suffix(const char *text, const char *suffix);
bool path_is_directory(const char *path);
bool path_has_trace_suffix(const char *path);
/* Returns N for "X.snapshot-N.htap", or 0 for any other name. */
uint64_t path_parse_snapshot_number(const char *path);
/* Returns a copy of `path` if it does not exist. Otherwise inserts the lowest unused number before
 * ".htap", or appends it. The caller frees the result with memory_free. */
char *path_make_unique(const char *path);
/* Like mkdir -p. Sets errno on failure. */
bool path_make_directories(const char *path);
/* Like open, in the root directory `root_fd`, which not even a symbolic link can leave. */
int path_open_in_root(int root_fd, const char *path, int flags);
/* Returns the absolute path of `name` in the working directory. The caller frees it. */
char *path_make_absolute(const char *name);
