#include "shared/cgroup/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_BYTES = 8192 };
/* Version 1 reports the absence of a limit as a number near 2^63. */
constexpr uint64_t UNLIMITED_BYTES = 1ULL << 62;

/* By `is_version_1`. */
static const struct file_names {
    char limit[24], usage[24], active_cache_key[24], inactive_cache_key[24];
} file_names[2] = {
    {"memory.max", "memory.current", "\nactive_file ", "\ninactive_file "},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "\ntotal_active_file ",
     "\ntotal_inactive_file "},
};

/* The position of the process in the hierarchy that has the memory controller. */
struct cgroup_location {
    bool is_version_1;
    char path[PATH_MAX];      /* from /proc/self/cgroup; empty until found */
    char directory[PATH_MAX]; /* empty until a mount is found */
    size_t mount_point_length;
};

/* Calls `parse` for each line that is shorter than TEXT_BYTES. */
static void parse_lines(const struct cgroup *cgroup, const char *path,
                        void (*parse)(struct cgroup_location *, char *line),
                        struct cgroup_location *location) {
    char text[TEXT_BYTES];
    bool is_in_long_line = false;
    for (size_t offset = 0, length; (length = cgroup->read_file(path, offset, text, TEXT_BYTES));) {
        char *line = text;
        for (char *end; (end = memchr(line, '\n', length - (size_t)(line - text)));
             line = end + 1) {
            *end = '\0';
            if (!is_in_long_line)
                parse(location, line);
            is_in_long_line = false;
        }
        is_in_long_line = line == text;
        offset += is_in_long_line ? length : (size_t)(line - text);
    }
}

/* Terminates the field at `*cursor`, and advances `*cursor` to the next one. */
static char *take_field(char **cursor, char separator) {
    char *field = *cursor, *end = strchrnul(field, separator);
    *cursor = *end ? end + 1 : end;
    *end = '\0';
    return field;
}

static bool lists_memory_controller(char *list) {
    while (*list)
        if (strcmp(take_field(&list, ','), "memory") == 0)
            return true;
    return false;
}

/* "ID:CONTROLLERS:PATH". On a system with both versions, version 1 has the controller. */
static void parse_membership(struct cgroup_location *location, char *line) {
    take_field(&line, ':');
    char *controllers = take_field(&line, ':');
    bool is_version_2 = !*controllers;
    if (*line == '/' && !location->is_version_1 &&
        (is_version_2 || lists_memory_controller(controllers))) {
        location->is_version_1 = !is_version_2;
        snprintf(location->path, sizeof location->path, "%s", line);
    }
}

/* mountinfo writes a space, tab, newline or backslash as \ooo. Returns `path`. */
static char *unescape_path(char *path) {
    char *output = path;
    for (const char *input = path; *input; output++) {
        bool is_escape = *input == '\\' && strspn(input + 1, "01234567") >= 3;
        *output =
            (char)(is_escape ? (input[1] & 3) << 6 | (input[2] & 7) << 3 | (input[3] & 7) : *input);
        input += is_escape ? 4 : 1;
    }
    *output = '\0';
    return path;
}

/* "ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE OPTIONS". ROOT is the cgroup that
 * MOUNT_POINT shows: in a container without a cgroup namespace, the container's own. */
static void parse_mount(struct cgroup_location *location, char *line) {
    char *tail = strstr(line, " - ");
    if (!tail)
        return;
    tail += strlen(" - ");
    const char *type = take_field(&tail, ' ');
    take_field(&tail, ' ');
    if (location->is_version_1 ? strcmp(type, "cgroup") != 0 || !lists_memory_controller(tail)
                               : strcmp(type, "cgroup2") != 0)
        return;
    for (int i = 0; i < 3; i++)
        take_field(&line, ' ');
    const char *root = unescape_path(take_field(&line, ' '));
    const char *mount_point = unescape_path(take_field(&line, ' '));
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(location->path, root, root_length) != 0)
        return;
    const char *rest = location->path + root_length;
    if ((*rest && *rest != '/') || strlen(mount_point) + strlen(rest) >= PATH_MAX)
        return;
    stpcpy(stpcpy(location->directory, mount_point), strcmp(rest, "/") == 0 ? "" : rest);
    location->mount_point_length = strlen(mount_point);
}

/* Returns the number after `key` in `text`, or 0. */
static uint64_t parse_value(const char *text, const char *key) {
    const char *match = strstr(text, key);
    return match ? strtoull(match + strlen(key), nullptr, 10) : 0;
}

/* Stores a newline and the file's content in `text`, so that every key follows a newline. */
static const char *read_text(const struct cgroup *cgroup, const char *directory, const char *name,
                             char text[TEXT_BYTES]) {
    char path[PATH_MAX + sizeof file_names->limit + 1];
    stpcpy(stpcpy(stpcpy(path, directory), "/"), name);
    text[0] = '\n';
    text[1 + cgroup->read_file(path, 0, text + 1, TEXT_BYTES - 2)] = '\0';
    return text;
}

void cgroup_find_limit(struct cgroup *cgroup) {
    struct cgroup_location location = {};
    parse_lines(cgroup, "/proc/self/cgroup", parse_membership, &location);
    if (location.path[0])
        parse_lines(cgroup, "/proc/self/mountinfo", parse_mount, &location);
    if (!location.directory[0])
        return;
    cgroup->is_version_1 = location.is_version_1;
    const char *name = file_names[cgroup->is_version_1].limit;
    uint64_t lowest_bytes = UNLIMITED_BYTES;
    for (char text[TEXT_BYTES];;) {
        uint64_t bytes = parse_value(read_text(cgroup, location.directory, name, text), "\n");
        /* Of equal limits, the ancestor's is reached first. */
        if (bytes && bytes <= lowest_bytes) {
            lowest_bytes = bytes;
            strcpy(cgroup->directory, location.directory);
        }
        char *slash = strrchr(location.directory + location.mount_point_length, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    cgroup->limit_bytes = lowest_bytes < UNLIMITED_BYTES ? lowest_bytes : 0;
}

uint64_t cgroup_read_usage(const struct cgroup *cgroup) {
    if (!cgroup->limit_bytes)
        return 0;
    const struct file_names *names = &file_names[cgroup->is_version_1];
    char text[TEXT_BYTES];
    uint64_t usage_bytes =
        parse_value(read_text(cgroup, cgroup->directory, names->usage, text), "\n");
    read_text(cgroup, cgroup->directory, "memory.stat", text);
    uint64_t cache_bytes =
        parse_value(text, names->active_cache_key) + parse_value(text, names->inactive_cache_key);
    return usage_bytes > cache_bytes ? usage_bytes - cache_bytes : 0;
}
