#include "tool/support/paths.h"

#include "shared/core/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char trace_suffix[] = ".htap";

char *string_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(nullptr, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = memory_allocate(bytes);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

bool path_is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

size_t string_length_without_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    bool has_suffix = length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
    return has_suffix ? length - suffix_length : length;
}

bool path_has_trace_suffix(const char *path) {
    return path[string_length_without_suffix(path, trace_suffix)] != '\0';
}

uint64_t path_parse_snapshot_number(const char *path) {
    static const char marker[] = ".snapshot-";
    const char *digits = nullptr;
    for (const char *cursor = basename(path); (cursor = strstr(cursor, marker));)
        digits = cursor += strlen(marker);
    return digits && path_has_trace_suffix(path) ? strtoull(digits, nullptr, 10) : 0;
}

char *path_make_unique(const char *path) {
    int stem_length = (int)string_length_without_suffix(path, trace_suffix);
    char *name = string_format("%s", path);
    struct stat status;
    for (unsigned number = 1; lstat(name, &status) == 0; number++) {
        memory_free(name);
        name = string_format("%.*s.%u%s", stem_length, path, number, path + stem_length);
    }
    return name;
}

bool path_make_directories(const char *path) {
    char *copy = string_format("%s/", path);
    bool created = true;
    for (char *slash = copy; created && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        created = mkdir(copy, 0777) == 0 || errno == EEXIST;
        *slash = '/';
    }
    memory_free(copy);
    return created;
}

int path_open_in_root(int root_fd, const char *path, int flags) {
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);
}

char *path_make_absolute(const char *name) {
    char *directory = getcwd(nullptr, 0);
    char *path = string_format("%s/%s", directory ? directory + (directory[1] == '\0') : ".", name);
    free(directory);
    return path;
}
