#include "runtime/code_map/modules.h"

#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/sample_map.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

enum { PIN_ID = 1, MAX_BUILD_ID_BYTES = 64 };

struct loaded_module {
    const struct link_map *map;
    uintptr_t start, end;
    uint32_t id;
    bool is_transient; /* its file is unlikely to exist when the trace is read */
};

static ARRAY(struct loaded_module) loaded_modules;
static char program_path[PATH_MAX];

/* An address inside the link map, in the same cell of the sample map, at which no block starts. */
static uintptr_t get_pin_address(const void *map) {
    return (uintptr_t)map | 4;
}

/* Reads a link of /proc, and removes the suffix that marks an unlinked file or a memfd. */
static bool read_link(const char *link, char path[PATH_MAX], bool *is_deleted) {
    static const char suffix[] = " (deleted)";
    long length = RAW_SYSCALL(readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    long stem_length = length - (long)strlen(suffix);
    *is_deleted =
        stem_length > 0 && stem_length < PATH_MAX && strcmp(path + stem_length, suffix) == 0;
    if (*is_deleted)
        path[stem_length] = '\0';
    return length > 0;
}

void modules_start(void) {
    /* With no AT_BASE the loader was run as the program, and /proc/self/exe is the loader. */
    if (!getauxval(AT_BASE) || !read_link("/proc/self/exe", program_path, &(bool){}))
        snprintf(program_path, sizeof program_path, "%s", (const char *)getauxval(AT_EXECFN));
}

/* The kernel lists a mapping under its exact range, so a split or merged segment is not found. */
static bool read_mapped_path(const struct elf_image *image, char path[PATH_MAX], bool *is_deleted) {
    for (unsigned i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type != PT_LOAD)
            continue;
        uintptr_t start = image->map->l_addr + segment->p_vaddr;
        char link[64];
        snprintf(link, sizeof link, "/proc/self/map_files/%lx-%lx", start & -(uintptr_t)PAGE_BYTES,
                 round_up_to_page(start + segment->p_filesz));
        if (read_link(link, path, is_deleted))
            return true;
    }
    return false;
}

static bool has_prefix(const char *path, const char *prefix) {
    return strncmp(path, prefix, strlen(prefix)) == 0;
}

/* Whether `path` depends on neither the working directory nor the descriptors at load time. */
static bool is_context_independent(const char *path) {
    return *path == '/' && !has_prefix(path, "/proc/") && !has_prefix(path, "/dev/fd/");
}

static const char *get_module_path(const struct elf_image *image, char buffer[PATH_MAX],
                                   bool *is_deleted) {
    *is_deleted = false;
    if (image->start == getauxval(AT_SYSINFO_EHDR))
        return "[vdso]";
    bool is_program = !*image->map->l_name;
    const char *name = is_program ? program_path : image->map->l_name;
    /* The loader's name is preferred: it is the soname, not the target of that symbolic link. */
    bool is_reliable = is_context_independent(name) && (!is_program || getauxval(AT_BASE));
    return read_mapped_path(image, buffer, is_deleted) && !is_reliable ? buffer : name;
}

/* Distinguishes deleted modules that have one name and no build id, as memfds often do. */
static uint32_t hash_image(const struct elf_image *image) {
    return hash_bytes(image->segments, image->segment_count * sizeof *image->segments) ^
           hash_bytes(elf_image_get_dynamic_address(image, DT_STRTAB),
                      elf_image_get_dynamic_value(image, DT_STRSZ));
}

static uint32_t add_module(const struct elf_image *image, struct model *model, bool *is_transient) {
    char buffer[PATH_MAX];
    bool is_deleted;
    const char *path = get_module_path(image, buffer, &is_deleted);
    /* The JVM, PyInstaller and others extract libraries, and delete them at exit. */
    *is_transient = is_deleted || (*image->map->l_name &&
                                   (has_prefix(path, "/tmp/") || has_prefix(path, "/var/tmp/") ||
                                    has_prefix(path, "/dev/shm/")));
    struct module module = {.path = model_intern_string(model, path)};
    size_t length = 0;
    const unsigned char *build_id = elf_image_get_build_id(image, &length);
    struct stat file = {};
    if (build_id && length > 0 && length <= MAX_BUILD_ID_BYTES) {
        char hex[2 * MAX_BUILD_ID_BYTES + 1];
        for (size_t i = 0; i < length; i++)
            snprintf(hex + 2 * i, 3, "%02x", build_id[i]);
        module.build_id = model_intern_string(model, hex);
    } else if (is_deleted) {
        module.file_bytes = hash_image(image); /* a file now at `path` is another one */
    } else if (RAW_SYSCALL(newfstatat, AT_FDCWD, path, &file, 0) == 0) {
        module.file_bytes = (uint64_t)file.st_size;
        module.modified_ns =
            (uint64_t)file.st_mtim.tv_sec * SECOND_NS + (uint64_t)file.st_mtim.tv_nsec;
    }
    return model_intern_module(model, &module);
}

uint32_t modules_add_to_model(const struct elf_image *image, struct model *model) {
    return add_module(image, model, &(bool){});
}

static struct loaded_module *find_module(const void *map) {
    for (size_t i = 0; i < loaded_modules.count; i++)
        if (loaded_modules.items[i].map == map)
            return &loaded_modules.items[i];
    return nullptr;
}

bool modules_is_pinned(const struct elf_image *image) {
    return find_module(image->map) != nullptr;
}

static struct loaded_module pin_module(const struct elf_image *image, struct model *model) {
    const struct loaded_module *known = find_module(image->map);
    if (known)
        return *known;
    struct loaded_module module = {image->map, image->start, image->end};
    module.id = add_module(image, model, &module.is_transient);
    /* Without its pin, the module's call sites would outlive it. */
    sample_map_insert(&sampled_blocks, get_pin_address(image->map), PIN_ID);
    if (!sample_map_find(&sampled_blocks, get_pin_address(image->map)))
        arena_raise_oom();
    array_push(&loaded_modules, module);
    return module;
}

/* The frame stays unresolved, so that a filter does not take the mangled name as final. */
static void set_provisional_name(struct model *model, uint32_t frame, const char *name) {
    struct location location = {.function = model_intern_string(model, name),
                                .last_column = PROVISIONAL_COLUMN};
    model_set_frame_locations(model, frame, &location, 1);
    model->frames.items[frame].resolved = false;
}

uint32_t modules_intern_frame(const struct elf_image *image, uintptr_t address,
                              struct model *model) {
    struct loaded_module module = pin_module(image, model);
    uint64_t offset = address - image->map->l_addr;
    size_t previous_count = model->frames.count;
    uint32_t frame = model_intern_code_frame(model, module.id, offset);
    const char *name = module.is_transient && frame >= previous_count
                           ? elf_image_find_function_name(image, offset)
                           : nullptr;
    if (name)
        set_provisional_name(model, frame, name);
    return frame;
}

void modules_copy_frame_name(const struct model *source, const struct frame *frame,
                             struct model *target, uint32_t target_frame) {
    if (frame->location_count && !target->frames.items[target_frame].location_count)
        set_provisional_name(
            target, target_frame,
            model_get_string(source, source->locations.items[frame->first_location].function));
}

bool modules_unpin(const void *block) {
    return sample_map_remove(&sampled_blocks, get_pin_address(block)) == PIN_ID;
}

bool modules_remove(const void *block, uintptr_t *start, uintptr_t *end) {
    struct loaded_module *module = find_module(block);
    if (!module)
        return false;
    *start = module->start;
    *end = module->end;
    *module = loaded_modules.items[--loaded_modules.count];
    return true;
}

void modules_remove_all(void) {
    loaded_modules.count = 0;
}
