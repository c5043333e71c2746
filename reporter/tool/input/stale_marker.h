/* If `heaptap run -o NAME` finds that NAME exists, it writes another file, and a script that then
 * reads NAME would get the earlier run. The hidden file .NAME.stale records this. It identifies
 * NAME by inode and modification time, so it has no effect once NAME is replaced. */
#pragma once
#include <limits.h>

/* Both ignore failures: the run must start regardless. */
void stale_marker_write(const char *path, const char *newer_path);
void stale_marker_remove(const char *path);
/* Returns whether `path` is stale, and stores the base name of the later run's output. */
bool stale_marker_read(const char *path, char newer_name[NAME_MAX + 1]);
