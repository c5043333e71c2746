/* The content of a regular file, a pipe or stdin in memory, decompressed if it is gzip. */
#pragma once
#include "shared/core/error.h"

#include <stddef.h>
#include <stdint.h>

enum file_storage { STORAGE_HEAP, STORAGE_FILE_MAPPING, STORAGE_ANONYMOUS_MAPPING };

struct loaded_file {
    const unsigned char *bytes;
    size_t length;
    enum file_storage storage;
    uint64_t device, inode; /* 0 unless it is a regular file */
    bool is_locked;         /* it is a trace that a process is still writing */
    bool gzipped;
    bool truncated; /* the gzip stream is truncated or corrupt; `bytes` is its valid prefix */
};

/* "-" is stdin. If `recognize` rejects the start of a long stream, the rest is not read. An error
 * names the cause, but not the file. */
bool loaded_file_open(struct loaded_file *file, const char *path,
                      bool (*recognize)(const unsigned char *bytes, size_t length),
                      struct error *error);
void loaded_file_close(struct loaded_file *file);
/* Drops the resident pages before `position`, in large steps; they stay readable. `released` is the
 * caller's state, initially the offset at which it starts to read. */
void loaded_file_release(const struct loaded_file *file, size_t *released, size_t position);
