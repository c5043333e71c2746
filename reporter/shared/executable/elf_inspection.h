/* What an ELF file's headers say about preloading a library into it. */
#pragma once
#include "shared/executable/executable.h"

#include <stdint.h>

/* An open file, and the part of it that was read last. */
struct file_window {
    syscall_function *invoke_syscall;
    long fd;
    uint64_t offset;
    size_t length;
    char bytes[1024];
};

/* Returns `length` bytes at `offset`, valid until the next call; NULL if they cannot be read. */
const char *file_window_read(struct file_window *file, uint64_t offset, size_t length);

struct elf_info {
    enum untraced_cause cause;
    bool is_loader; /* a dynamic loader itself, not a program */
    char loader_path[SCRIPT_LINE_BYTES];
};

/* `info` is left zeroed if the file is not valid ELF. */
void elf_inspect(struct file_window *file, struct elf_info *info);
/* Whether `text`, a file name or a list of them, names a sanitizer's shared runtime. */
bool elf_names_sanitizer(const char *text);
