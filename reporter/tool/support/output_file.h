/* The target of an --output option. A regular file is replaced atomically; pipes, devices and "-"
 * (stdout) are written directly. Only one may be open at a time. */
#pragma once
#include "shared/core/error.h"
#include "tool/support/atomic_file.h"

struct output_file {
    FILE *stream;
    const char *path;          /* as given */
    struct atomic_file atomic; /* its stream is NULL if the target is written directly */
};

/* A NULL `path` also means stdout. */
bool output_file_open(struct output_file *output, const char *path, struct error *error);
/* Commits the output if `succeeded` is set and every write succeeded; returns whether it did.
 * `error` is not modified if `succeeded` is false. */
bool output_file_close(struct output_file *output, bool succeeded, struct error *error);
/* Assigns a static 64 KiB buffer. Call it for one stream only, before the first write. */
void output_file_enlarge_buffer(FILE *out);
