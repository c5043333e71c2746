#include "tool/analysis/attribution/frame_origin.h"

#include "shared/core/function_names.h"

#include <fnmatch.h>
#include <string.h>

/* All patterns are those of fnmatch, where `*` also matches a slash. */

/* clang-format off */
static const char *const runtime_modules[] = {
    /* C and C++ */
    "libc.so*", "libc-2.*", "ld-linux*", "ld-musl-*", "libpthread[-.]*", "libdl[-.]*", "libnss_*",
    "libgcc_s[-.]*", "libstdc++[-.]*", "libc++.so*", "libc++abi.so*",
    /* Rust, Fortran, Ada, D and OpenMP. A Python wheel adds a hash: libgomp-a34b3233.so.1. */
    "libstd-*", "libgfortran[-.]*", "libquadmath[-.]*", "libflang_rt*", "libifcore*",
    "libgnat[-.]*", "libgnarl[-.]*", "libgphobos.so*", "libgdruntime.so*", "libphobos2[-.]*",
    "libdruntime[-.]*", "libgomp[-.]*", "libomp[-.]*", "libiomp5[-.]*",
    /* Allocators */
    "libjemalloc*", "libtcmalloc*", "libmimalloc*", "libheaptap*"};

static const char *const runtime_files[] = {
    /* Headers and generic units of the system, the compiler, or a C++ package manager */
    "*/usr/include/*", "/usr/local/include/*", "*/include/c++/[0-9v]*", "*/lib/gcc/*/include*/*",
    "*/lib/clang/*/include/*", "*/adainclude/*", "*/vcpkg_installed/*/include/*",
    "*/.conan*/include/*",
    /* The sources of statically linked runtimes */
    "*/libstdc++-v3/*", "*/libcxx/include/*", "*/libcxx/src/*", "*/libgfortran/*", "*/libgomp/*",
    "*/libquadmath/*", "*/openmp/runtime/src/*", "*/libphobos/*", "*/gcc/ada/*",
    /* Rust's standard library, as rustup and distributions build it */
    "/rustc/*", "/rust/deps/*", "/usr/src/rustc-*", "*/rustlib/src/rust/*", "*/rustc-*-src/*",
    "library/std/src/*", "library/core/src/*", "library/alloc/src/*"};
/* clang-format on */

/* In a path that matches `pattern`, the package's directory is `depth` levels below `parent`. */
static const struct {
    const char *pattern, *parent;
    int depth;
} package_layouts[] = {
    {"*/registry/src/*/*-[0-9]*.[0-9]*/*", "/registry/src/", 1},
    {"*/git/checkouts/*-*/*/*", "/git/checkouts/", 0},
    {"/usr/share/cargo/registry/*/*", "/registry/", 0},
    {"*debian/cargo_registry/*/*", "/cargo_registry/", 0},
    {"*/vendor/*/src/*.rs", "/vendor/", 0},
};

static bool matches_any(const char *const *patterns, size_t count, const char *text) {
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

/* Returns the part of `path` that starts with its package's directory, or NULL if it has none. */
static const char *find_package_directory(const char *path) {
    for (size_t i = 0; i < COUNT_OF(package_layouts); i++) {
        const char *directory = strstr(path, package_layouts[i].parent);
        if (!directory || fnmatch(package_layouts[i].pattern, path, 0) != 0)
            continue;
        directory += strlen(package_layouts[i].parent);
        return package_layouts[i].depth ? strchr(directory, '/') + 1 : directory;
    }
    return nullptr;
}

/* For "shop-cli-1.2.0/src/main.rs" adds "shop", which also covers shop-core and shop_model. */
static void add_own_package(struct frame_origins *origins, const char *directory) {
    size_t length = 0;
    while (directory[length] && directory[length] != '/' &&
           !(directory[length] == '-' &&
             directory[length + 1 + strspn(directory + length + 1, "0123456789")] == '.'))
        length++;
    if (length > 4 && strchr("-_", directory[length - 4]) &&
        (memcmp(directory + length - 3, "cli", 3) == 0 ||
         memcmp(directory + length - 3, "bin", 3) == 0))
        length -= 4;
    uint32_t name = model_intern_bytes(origins->model, directory, length);
    for (size_t i = 0; i < origins->own_packages.count; i++)
        if (origins->own_packages.items[i] == name)
            return;
    if (name)
        array_push(&origins->own_packages, name);
}

static enum frame_origin classify_file(const struct frame_origins *origins, const char *path) {
    const char *directory = find_package_directory(path);
    for (size_t i = 0; directory && i < origins->own_packages.count; i++) {
        struct interned_string name = origins->model->strings.items[origins->own_packages.items[i]];
        if (strncmp(directory, name.bytes, name.length) == 0 &&
            strchr("-_/", directory[name.length]))
            return ORIGIN_APPLICATION;
    }
    return matches_any(runtime_files, COUNT_OF(runtime_files), path) ? ORIGIN_RUNTIME
           : directory                                               ? ORIGIN_DEPENDENCY
                                                                     : ORIGIN_APPLICATION;
}

static enum frame_origin get_file_origin(struct frame_origins *origins, uint32_t file) {
    array_extend(&origins->of_file, (size_t)file + 1);
    if (!origins->of_file.items[file])
        origins->of_file.items[file] =
            (unsigned char)classify_file(origins, model_get_string(origins->model, file));
    return origins->of_file.items[file];
}

/* Matches "shop::main", and its closures such as the body of an async main. */
static bool is_rust_main(const char *name) {
    const char *rest = strstr(name, "::");
    return rest && strncmp(rest, "::main", 6) == 0 && (!rest[6] || rest[6] == ':');
}

/* After `cargo install`, the program's own sources are in the registry too. Its package is the one
 * that has `main`; if no stack shows that or any other own code, the one named like the program. */
struct frame_origins frame_origins_new(struct model *model) {
    struct frame_origins origins = {model};
    bool has_own_rust_code = false;
    for (size_t i = 1; i < model->locations.count; i++) {
        struct location location = model->locations.items[i];
        struct interned_string file = model->strings.items[location.file];
        if (file.length < 3 || strcmp(file.bytes + file.length - 3, ".rs") != 0)
            continue;
        enum frame_origin origin = get_file_origin(&origins, location.file);
        has_own_rust_code |= origin == ORIGIN_APPLICATION;
        if (origin == ORIGIN_DEPENDENCY && is_rust_main(model_get_string(model, location.function)))
            add_own_package(&origins, find_package_directory(file.bytes));
    }
    if (!has_own_rust_code && origins.own_packages.count == 0)
        for (size_t i = 1; i < model->processes.count; i++)
            add_own_package(&origins, model_get_string(model, model->processes.items[i].program));
    array_free(&origins.of_file); /* computed without own_packages */
    return origins;
}

void frame_origins_free(struct frame_origins *origins) {
    array_free(&origins->own_packages);
    array_free(&origins->of_file);
    array_free(&origins->of_module);
}

enum frame_origin frame_origins_get(struct frame_origins *origins, const struct location *location,
                                    uint32_t module) {
    array_extend(&origins->of_module, (size_t)module + 1);
    unsigned char *of_module = &origins->of_module.items[module];
    if (!*of_module)
        *of_module = matches_any(runtime_modules, COUNT_OF(runtime_modules),
                                 path_get_basename(model_get_string(origins->model, module)))
                         ? ORIGIN_RUNTIME
                         : ORIGIN_APPLICATION;
    if (*of_module == ORIGIN_RUNTIME)
        return ORIGIN_RUNTIME;
    /* The line of an application's function can be in a library's macro. */
    if (location->definition_line && location->definition_file &&
        get_file_origin(origins, location->definition_file) == ORIGIN_APPLICATION)
        return ORIGIN_APPLICATION;
    return get_file_origin(origins, location->file);
}
