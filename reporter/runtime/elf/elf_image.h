/* A loaded module, read from its own memory, without the loader's lock. */
#pragma once
#include <link.h>
#include <stdint.h>

struct elf_image {
    const struct link_map *map;
    uintptr_t start, end;
    const unsigned char *eh_frame_header; /* may be NULL */
    const Elf64_Phdr *segments;
    unsigned segment_count; /* 0 if its headers are not mapped */
};

/* Finds the module that contains `address`. Returns false if there is none. */
bool elf_image_find(uintptr_t address, struct elf_image *image);
/* The end of that module, or 0. It reads nothing of the module, which may be unloaded meanwhile. */
uintptr_t elf_image_find_end(uintptr_t address);

static inline bool elf_image_contains(const struct elf_image *image, uintptr_t address) {
    return address - image->start < image->end - image->start;
}

/* Whether `address` is in one of the module's executable segments. */
bool elf_image_is_executable(const struct elf_image *image, uintptr_t address);
/* Whether the loader left `address` writable. */
bool elf_image_is_writable(const struct elf_image *image, uintptr_t address);
/* Returns the GNU build id and sets `*length`, or returns NULL. */
const unsigned char *elf_image_get_build_id(const struct elf_image *image, size_t *length);
/* The value of the dynamic section's entry `tag`, or 0. The second function relocates an address.
 */
uintptr_t elf_image_get_dynamic_value(const struct elf_image *image, Elf64_Sxword tag);
void *elf_image_get_dynamic_address(const struct elf_image *image, Elf64_Sxword tag);
/* Returns the exported function that contains the ELF virtual address `offset`, or NULL. It scans
 * the entire dynamic symbol table. */
const char *elf_image_find_function_name(const struct elf_image *image, uint64_t offset);
/* Visits the default version of each function that `image` exports. */
void elf_image_visit_functions(const struct elf_image *image,
                               void (*visit)(const char *name, uintptr_t address));
/* The default version of the function or variable `name` that `image` exports, or NULL. */
Elf64_Sym *elf_image_find_symbol(const struct elf_image *image, const char *name);
void *elf_image_find_address(const struct elf_image *image, const char *name);

/* The read-only page that consecutive patches have made writable. Initially zero. */
struct patch_window {
    uintptr_t page;
    int protection;
};

/* Stores `value` in `*word`, even if its page is read-only. Returns false if mprotect fails. */
bool elf_image_patch(const struct elf_image *image, struct patch_window *window, uintptr_t *word,
                     uintptr_t value);
/* Restores the page's protection. Call it before the module can be unloaded. */
void patch_window_close(struct patch_window *window);
