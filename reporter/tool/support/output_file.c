#include "tool/support/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Such a path may resolve to a regular file that the shell opened, which must not be replaced. */
static bool is_descriptor_path(const char *path) {
    return strncmp(path, "/dev/fd/", 8) == 0 || strncmp(path, "/proc/", 6) == 0 ||
           strcmp(path, "/dev/stderr") == 0;
}

static FILE *open_stream(struct atomic_file *atomic, const char *path) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && !is_descriptor_path(path))
        return access(path, W_OK) == 0 && atomic_file_replace(atomic, path, &status)
                   ? atomic->stream
                   : nullptr;
    if (lstat(path, &status) == 0)
        return fopen(path, "ae");
    return errno == ENOENT && *path && atomic_file_create(atomic, AT_FDCWD, path, 0666)
               ? atomic->stream
               : nullptr;
}

bool output_file_open(struct output_file *output, const char *path, struct error *error) {
    *output = (struct output_file){stdout, path ? path : "-"};
    if (path && strcmp(path, "-") != 0 && strcmp(path, "/dev/stdout") != 0)
        output->stream = open_stream(&output->atomic, path);
    return output->stream || error_set(error, "cannot write %s: %s", output->path, strerror(errno));
}

bool output_file_close(struct output_file *output, bool succeeded, struct error *error) {
    bool written = !ferror(output->stream), is_stdout = output->stream == stdout;
    int cause = errno; /* of an earlier failed write */
    bool closed = output->atomic.stream
                      ? atomic_file_close(&output->atomic, succeeded)
                      : (is_stdout ? fflush(stdout) : fclose(output->stream)) == 0;
    cause = closed ? cause : errno;
    if (succeeded && !(written && closed))
        return error_set(error, "cannot write %s: %s", is_stdout ? "the output" : output->path,
                         strerror(cause ? cause : EIO));
    return succeeded;
}

void output_file_enlarge_buffer(FILE *out) {
    static char buffer[1 << 16];
    setvbuf(out, buffer, _IOFBF, sizeof buffer);
}
