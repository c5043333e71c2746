#include "tool/launcher/library.h"

#include "shared/core/array.h"
#include "tool/support/paths.h"

#include <errno.h>
#include <libdeflate.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIBRARY_NAME "libheaptap.so"

/* LD_PRELOAD has no quoting: it splits at spaces and colons, and expands $LIB and the like. */
static bool is_preloadable(const char *path) {
    return !strpbrk(path, " :$");
}

/* The library is beside the executable in a build tree, and in ../lib when installed. */
static bool find_library_directory(char directory[PATH_MAX], struct error *error) {
    static const char *const relative_paths[] = {".", "../lib"};
    char bin_directory[PATH_MAX];
    if (!realpath("/proc/self/exe", bin_directory))
        return error_set(error, "cannot find " LIBRARY_NAME ": /proc/self/exe: %s",
                         strerror(errno));
    *strrchr(bin_directory, '/') = '\0';
    bool found = false;
    for (size_t i = 0; !found && i < COUNT_OF(relative_paths); i++) {
        char *candidate = string_format("%s/%s", bin_directory, relative_paths[i]);
        char *library = string_format("%s/" LIBRARY_NAME, candidate);
        found = access(library, R_OK) == 0 && realpath(candidate, directory);
        memory_free(library);
        memory_free(candidate);
    }
    return found || error_set(error, LIBRARY_NAME " is neither in %s nor in %s/%s", bin_directory,
                              bin_directory, relative_paths[1]);
}

char *library_find(struct error *error) {
    char directory[PATH_MAX];
    return find_library_directory(directory, error) ? string_format("%s/" LIBRARY_NAME, directory)
                                                    : nullptr;
}

/* Returns a symbolic link to `directory` in `cache_directory`, or NULL. It is never removed, since
 * a daemon may exec long after we exit. Only our user may be able to write `cache_directory`, since
 * programs load code through the link. */
static char *create_link(const char *directory, const char *cache_directory) {
    struct stat status;
    if (*cache_directory != '/' || !is_preloadable(cache_directory) ||
        (mkdir(cache_directory, 0755) != 0 && errno != EEXIST) ||
        lstat(cache_directory, &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return nullptr;
    char *link = string_format("%s/%08x", cache_directory,
                               libdeflate_crc32(0, directory, strlen(directory)));
    char target[PATH_MAX];
    if ((symlink(directory, link) == 0 || errno == EEXIST) && realpath(link, target) &&
        strcmp(target, directory) == 0)
        return link;
    memory_free(link);
    return nullptr;
}

/* Returns a path to `directory` that is valid in LD_PRELOAD, or NULL. */
static char *get_preloadable_path(const char *directory) {
    if (is_preloadable(directory))
        return string_format("%s", directory);
    const char *home = getenv("HOME");
    char *cache_directories[] = {home ? string_format("%s/.cache/heaptap", home) : nullptr,
                                 string_format("/tmp/heaptap-%u", geteuid())};
    char *path = nullptr;
    for (size_t i = 0; i < COUNT_OF(cache_directories); i++) {
        if (!path && cache_directories[i])
            path = create_link(directory, cache_directories[i]);
        memory_free(cache_directories[i]);
    }
    return path;
}

bool library_add_to_preload(struct error *error) {
    char directory[PATH_MAX];
    if (!find_library_directory(directory, error))
        return false;
    char *path = get_preloadable_path(directory);
    if (!path)
        return error_set(error,
                         "LD_PRELOAD cannot contain the space, colon or $ in %s, and no symbolic "
                         "link to it could be created in ~/.cache or /tmp; move heaptap",
                         directory);
    const char *inherited = getenv("LD_PRELOAD");
    inherited = inherited ? inherited : "";
    char *list = string_format("%s/" LIBRARY_NAME "%s%s", path, *inherited ? ":" : "", inherited);
    setenv("LD_PRELOAD", list, 1);
    memory_free(list);
    memory_free(path);
    return true;
}
