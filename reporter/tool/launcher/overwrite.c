#include "tool/launcher/overwrite.h"

#include "shared/decoder/journal_format.h"
#include "tool/input/input.h"
#include "tool/support/paths.h"
#include "tool/trace/reader.h"
#include "tool/trace/recovery.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An empty file counts as a trace: mktemp creates one, and so does a full disk. */
static bool check_removable(const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cannot read %s: %s", path, strerror(errno));
    unsigned char header[TRACE_HEADER_BYTES];
    size_t length = fread(header, 1, sizeof header, file);
    fclose(file);
    if (length > 0 && !trace_recognize(header, length))
        return error_set(error, "%s is not a trace; delete it, or choose another --output", path);
    return !trace_is_being_written(path) ||
           error_set(error, "a running process is still writing %s", path);
}

static bool remove_trace(const char *path, struct error *error) {
    if (unlink(path) != 0)
        return error_set(error, "cannot delete %s: %s", path, strerror(errno));
    char journal[PATH_MAX];
    if (journal_make_path(journal, path))
        unlink(journal);
    return true;
}

bool overwrite_remove_output(const char *output, struct error *error) {
    if (strchr(output, '%'))
        return error_set(error, "--overwrite: --output must be a file or directory, not a pattern");
    struct stat status;
    if (stat(output, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return true;
    bool is_directory = S_ISDIR(status.st_mode), succeeded = true;
    path_list paths = {};
    inputs_expand_path(output, &paths, &(struct error){});
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; succeeded && i < paths.count; i++)
            if (!is_directory || path_has_trace_suffix(paths.items[i]))
                succeeded = (pass == 0 ? check_removable : remove_trace)(paths.items[i], error);
    for (size_t i = 0; i < paths.count; i++)
        memory_free(paths.items[i]);
    array_free(&paths);
    /* A directory with the name of a trace was created by a run with several processes. */
    if (succeeded && is_directory && path_has_trace_suffix(output) && rmdir(output) != 0)
        succeeded = error_set(error, "cannot delete the directory %s: %s", output, strerror(errno));
    return succeeded || error_wrap(error, "--overwrite");
}
