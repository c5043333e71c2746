/* Creates and writes heaptap's files in the traced process. Failures are negative errnos. */
#pragma once
#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* At startup: saves the working directory, the base of a relative HEAPTAP_OUTPUT. */
void file_save_initial_directory(void);
/* Opens this process's trace at HEAPTAP_OUTPUT: a new file, or an existing pipe or device. `path`
 * receives the absolute path, also on failure. */
long file_create_trace(char path[PATH_MAX]);
/* The same for another process. A relative `pattern` starts from `directory`. */
struct trace_name_fields {
    const char *pattern, *directory, *program, *hostname;
    uint32_t pid;
    uint64_t start_ns;
};
long file_create_named_trace(char path[PATH_MAX], const struct trace_name_fields *fields);
/* Whether a trace cannot be created at `pattern`; false if that is unknown. A relative `pattern`
 * starts from `directory_fd`. `access_flags` is AT_EACCESS, or 0 to test the real ids. */
bool file_is_output_unwritable(int directory_fd, const char *pattern, int access_flags);
/* The same for a forked child of this process. */
bool file_is_fork_output_unwritable(void);
/* The path of the record of a process tree's removed traces. False if it is too long. */
bool file_format_removed_path(char path[PATH_MAX], uint32_t tree_hash);
/* Creates a file of mode 0600. Fails if `path` exists, also as a symbolic link. */
long file_create(const char *path);
/* `path` with `infix` before its ".htap"; false if that is too long. */
bool file_insert_infix(char result[PATH_MAX], const char *path, const char *infix);

/* Writes until `length` or an error, and stores the byte count in `written`. FILE_APPEND needs the
 * file position to be `offset`; it uses only write, which pipes and strict sandboxes allow. */
enum file_write_mode { FILE_APPEND, FILE_AT_OFFSET };
long file_write(int descriptor, enum file_write_mode mode, const void *bytes, size_t length,
                uint64_t offset, size_t *written);
/* Returns RLIMIT_FSIZE. A write to a regular file at or past it raises SIGXFSZ. */
uint64_t file_get_size_limit(void);
