/* Derives the gem name from the path of a source file. */
#include "tool/analysis/attribution/gem.h"

#include <string.h>

/* Each rule returns the name's length, or 0 if it does not apply. */

static size_t match_installed_gem(const char *path, const char **name) {
    static const char marker[] = "/gems/";
    size_t length = 0;
    for (const char *found; (found = strstr(path, marker));) {
        path = found + strlen(marker);
        size_t component = strcspn(path, "/");
        if (component > 0) {
            *name = path;
            length = component;
        }
    }
    return length;
}

static size_t match_rubygems(const char *path, const char **name) {
    *name = "rubygems";
    return strstr(path, "/rubygems.") || strstr(path, "/rubygems/") ? strlen(*name) : 0;
}

static size_t match_ruby_2_library(const char *path, const char **name) {
    static const char marker[] = "ruby/2.";
    for (const char *found; (found = strstr(path, marker));) {
        path = found + strlen(marker);
        size_t version = strcspn(path, "/");
        if (version == 0 || path[version] != '/')
            continue;
        *name = path + version + 1;
        size_t length = strcspn(*name, "/.");
        if (length > 0)
            return length;
    }
    return 0;
}

static size_t match_application_directory(const char *path, const char **name) {
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1)
        if (slash > path && (strncmp(slash, "/bin", 4) == 0 || strncmp(slash, "/app", 4) == 0 ||
                             strncmp(slash, "/lib", 4) == 0)) {
            *name = path;
            return (size_t)(slash - path) + 4;
        }
    return 0;
}

uint32_t gem_find_name(struct model *model, uint32_t path) {
    static size_t (*const rules[])(const char *, const char **) = {
        match_installed_gem, match_rubygems, match_ruby_2_library, match_application_directory};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        const char *name = nullptr;
        size_t length = rules[i](model_get_string(model, path), &name);
        if (length > 0)
            return model_intern_bytes(model, name, length);
    }
    return model_intern_string(model, "other");
}
