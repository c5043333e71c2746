#include "tool/analysis/attribution/script_origin.h"

#include "shared/core/function_names.h"
#include "shared/pipeline/inline_frames.h"

#include <fnmatch.h>
#include <string.h>

static const char node_modules[] = "/node_modules/";

/* The first row that matches a frame decides. Code that no row matches is the user's own.
 * `path` and `function` are patterns of fnmatch, where `*` also matches a slash; NULL matches all.
 * The library is `name` or, with a `parent`, the directory or file that is `depth` levels below the
 * last `parent` in the path, up to its first dot. */
static const struct library_rule {
    enum language language; /* LANGUAGE_NONE selects native frames, by their module's path */
    enum script_origin_kind kind;
    const char *path, *function, *name, *parent;
    int depth;
} library_rules[] = {
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_DEPENDENCY, "*/site-packages/*", .parent = "/site-packages/"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_DEPENDENCY, "*/dist-packages/*", .parent = "/dist-packages/"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "*/lib/python3.*/*", .parent = "/lib/python3.", 1},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "*/lib64/python3.*/*", .parent = "/lib64/python3.", 1},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "*/python3*.zip/*", .parent = ".zip/"},
    /* With no name, so that an import is shown via the module that it imports. */
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "<frozen importlib._bootstrap*>"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "<frozen *>", .parent = "<frozen "},
    /* Generated methods: a dataclass's from 3.11 and in 3.10, a named tuple's, and attrs'. */
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "<string>", "__create_fn__.*"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "<string>", "__init__"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_RUNTIME, "<string>", "<lambda>"},
    {LANGUAGE_PYTHON, SCRIPT_ORIGIN_DEPENDENCY, "<attrs generated *>", .name = "attrs"},

    /* A Java frame has no path, so only well-known libraries are recognized, by their packages. */
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "java.util.zip.*", "java.util.zip"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "java.nio.*", "java.nio"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "java.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "javax.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "jdk.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "sun.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "com.sun.jna.*", "JNA"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "com.sun.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "kotlin.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_RUNTIME, .function = "scala.*"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "io.netty.*", "netty"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "org.rocksdb.*", "rocksdb"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "org.lwjgl.*", "lwjgl"},
    {LANGUAGE_JAVA, SCRIPT_ORIGIN_DEPENDENCY, .function = "com.github.luben.zstd.*", "zstd-jni"},

    {LANGUAGE_JAVASCRIPT, SCRIPT_ORIGIN_DEPENDENCY, "*/node_modules/*", .parent = node_modules},
    {LANGUAGE_JAVASCRIPT, SCRIPT_ORIGIN_RUNTIME, "node:internal/*"},
    {LANGUAGE_JAVASCRIPT, SCRIPT_ORIGIN_RUNTIME, "node:*", .parent = "node:"},
    {LANGUAGE_JAVASCRIPT, SCRIPT_ORIGIN_RUNTIME, ""}, /* builtins */

    {LANGUAGE_NONE, SCRIPT_ORIGIN_DEPENDENCY, "*/node_modules/*", .parent = node_modules},
    {LANGUAGE_NONE, SCRIPT_ORIGIN_DEPENDENCY, "*/site-packages/*", .parent = "/site-packages/"},
    {LANGUAGE_NONE, SCRIPT_ORIGIN_DEPENDENCY, "*/dist-packages/*", .parent = "/dist-packages/"},
    /* Other installed libraries. */
    {LANGUAGE_NONE, SCRIPT_ORIGIN_RUNTIME, "*/lib/*"},
    {LANGUAGE_NONE, SCRIPT_ORIGIN_RUNTIME, "*/lib64/*"},
};

static bool matches_pattern(const char *pattern, const char *text) {
    return !pattern || fnmatch(pattern, text, 0) == 0;
}

static uint32_t intern_library_name(struct model *model, const struct library_rule *rule,
                                    const char *path) {
    if (!rule->parent)
        return rule->name ? model_intern_string(model, rule->name) : 0;
    for (const char *found; (found = strstr(path, rule->parent));)
        path = found + strlen(rule->parent);
    for (int level = 0; level < rule->depth && strchr(path, '/'); level++)
        path = strchr(path, '/') + 1;
    if (rule->parent != node_modules)
        return model_intern_bytes(model, path, strcspn(path, "/.>"));
    /* The name of an npm package may have dots, and a scope: @scope/name. */
    size_t scope_length = path[0] == '@' && strchr(path, '/') ? strcspn(path, "/") + 1 : 0;
    return model_intern_bytes(model, path, scope_length + strcspn(path + scope_length, "/"));
}

static enum language get_language(const struct model *model, uint32_t frame) {
    return model_get_frame_language(&model->frames.items[frame]);
}

static const char *get_path(const struct model *model, uint32_t frame) {
    return model_get_string(model,
                            get_language(model, frame) == LANGUAGE_NONE
                                ? model->modules.items[model->frames.items[frame].module].path
                                : model_get_location(model, frame, 0).file);
}

static const char *get_function(const struct model *model, uint32_t frame) {
    return model_get_string(model, model_get_location(model, frame, 0).function);
}

static struct script_origin classify_frame(const struct script_origins *origins, uint32_t frame) {
    struct model *model = origins->model;
    const char *path = get_path(model, frame);
    for (const struct library_rule *rule = library_rules;
         rule < library_rules + COUNT_OF(library_rules); rule++)
        if (rule->language == get_language(model, frame) && matches_pattern(rule->path, path) &&
            matches_pattern(rule->function, get_function(model, frame)))
            return (struct script_origin){rule->kind, intern_library_name(model, rule, path)};
    uint32_t module = model->frames.items[frame].module;
    bool is_interpreter =
        module && (origins->calls_scripts[module] || module_is_interpreter(model, module));
    return (struct script_origin){is_interpreter ? SCRIPT_ORIGIN_RUNTIME : SCRIPT_ORIGIN_OWN};
}

static bool is_main_package(const struct script_origins *origins, uint32_t library) {
    return library < origins->is_main_package.count && origins->is_main_package.items[library];
}

struct script_origin script_origins_get(struct script_origins *origins, uint32_t frame) {
    array_extend(&origins->of_frame, (size_t)frame + 1);
    if (!origins->of_frame.items[frame].kind)
        origins->of_frame.items[frame] = classify_frame(origins, frame);
    struct script_origin origin = origins->of_frame.items[frame];
    if (origin.kind == SCRIPT_ORIGIN_DEPENDENCY && is_main_package(origins, origin.library))
        origin.kind = SCRIPT_ORIGIN_MAIN_PACKAGE;
    return origin;
}

/* --- Python applications that are installed as packages --- */

/* Whether `frame` is the script PREFIX/bin/NAME that an installer wrote for a package in PREFIX/lib
 * or PREFIX/share. PREFIX may be spelled in two ways, so only its last component is compared. */
static bool is_launcher(const struct model *model, uint32_t frame, const char *package_path) {
    const char *path = get_path(model, frame), *name = path_get_basename(path);
    const char *function = get_function(model, frame);
    if ((strcmp(function, "<module>") != 0 &&
         strcmp(function, "importlib_load_entry_point") != 0) ||
        strchr(name, '.') || name - path < (ptrdiff_t)strlen("/bin/"))
        return false;
    const char *end = name - strlen("bin/"), *start = end - 1;
    if (strncmp(start, "/bin/", strlen("/bin/")) != 0)
        return false;
    while (start > path && start[-1] != '/')
        start--;
    size_t length = (size_t)(end - start);
    for (const char *slash = package_path; (slash = strchr(slash, '/'));)
        if (strncmp(++slash, start, length) == 0 &&
            (strncmp(slash + length, "lib", strlen("lib")) == 0 ||
             strncmp(slash + length, "share/", strlen("share/")) == 0))
            return true;
    return false;
}

/* What is known about the script frames of a stack. */
struct call_path {
    uint32_t caller; /* the innermost frame outside the runtime, or 0 */
    bool is_by_name; /* since that frame, a module is being run or imported by its name */
};

static bool loads_module_by_name(const struct model *model, uint32_t frame) {
    const char *function = get_function(model, frame);
    return strcmp(function, "_run_module_as_main") == 0 || strcmp(function, "import_module") == 0;
}

/* `frame` is a dependency's. Its package is a main package if a launcher or `python -m` starts it,
 * or if a main package imports it by name, as a server does with its application. */
static void inspect_dependency_call(struct script_origins *origins, struct call_path path,
                                    uint32_t frame, uint32_t library) {
    enum script_origin_kind caller_kind = script_origins_get(origins, path.caller).kind;
    bool is_started = !path.caller || caller_kind == SCRIPT_ORIGIN_MAIN_PACKAGE;
    if (path.caller && is_launcher(origins->model, path.caller, get_path(origins->model, frame)))
        origins->of_frame.items[path.caller].kind = SCRIPT_ORIGIN_LAUNCHER;
    else if (!is_started || !path.is_by_name)
        return;
    array_extend(&origins->is_main_package, (size_t)library + 1);
    origins->is_main_package.items[library] = true;
}

static void find_main_packages(struct script_origins *origins) {
    const struct model *model = origins->model;
    struct call_path *paths = memory_allocate(model->nodes.count * sizeof *paths);
    for (size_t stack = 1; stack < model->nodes.count; stack++) {
        struct node node = model->nodes.items[stack];
        struct call_path *path = &paths[stack];
        *path = paths[node.parent];
        if (get_language(model, node.frame) != LANGUAGE_PYTHON)
            continue;
        struct script_origin origin = script_origins_get(origins, node.frame);
        if (origin.kind == SCRIPT_ORIGIN_RUNTIME) {
            path->is_by_name |= loads_module_by_name(model, node.frame);
            continue;
        }
        if (origin.kind == SCRIPT_ORIGIN_DEPENDENCY || origin.kind == SCRIPT_ORIGIN_MAIN_PACKAGE)
            inspect_dependency_call(origins, *path, node.frame, origin.library);
        *path = (struct call_path){node.frame};
    }
    memory_free(paths);
}

struct script_origins script_origins_new(struct model *model) {
    struct script_origins origins = {
        model, .calls_scripts = memory_allocate(model->modules.count * sizeof(bool))};
    for (size_t stack = 1; model->languages && stack < model->nodes.count; stack++) {
        struct node node = model->nodes.items[stack];
        uint32_t caller = model->nodes.items[node.parent].frame;
        if (get_language(model, node.frame) != LANGUAGE_NONE)
            origins.calls_scripts[model->frames.items[caller].module] = true;
    }
    if (model->languages & 1U << LANGUAGE_PYTHON)
        find_main_packages(&origins);
    return origins;
}

void script_origins_free(struct script_origins *origins) {
    array_free(&origins->of_frame);
    memory_free(origins->calls_scripts);
    array_free(&origins->is_main_package);
}
