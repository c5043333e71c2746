#include "preload/languages/v8_layout.h"

#include "runtime/base/safe_memory.h"
#include "shared/core/array.h"

static const char known_version_prefix[] = "14.6.";

struct v8_layout v8;

static bool load_constants(const struct elf_image *module) {
#define LIST_CONSTANT(field, symbol) {offsetof(struct v8_layout, field), "v8dbg_" symbol},
    /* No pointers, so that other programs do not pay for relocations. */
    static const struct {
        uint16_t offset;
        char symbol[80];
    } constants[] = {V8_EXPORTED_CONSTANTS(LIST_CONSTANT)};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        const int *value = elf_image_find_address(module, constants[i].symbol);
        if (!value)
            return false;
        memcpy((char *)&v8 + constants[i].offset, value, sizeof *value);
    }
    return true;
}

bool v8_layout_load(const struct elf_image *module) {
    /* v8::V8::GetVersion, which returns a constant. */
    const char *(*get_version)(void) = elf_image_find_address(module, "_ZN2v82V810GetVersionEv");
    v8.module = *module;
    return get_version &&
           strncmp(get_version(), known_version_prefix, strlen(known_version_prefix)) == 0 &&
           load_constants(module) && v8.pointer_bytes == V8_WORD;
}

int v8_read_unverified_map_type(uintptr_t map) {
    uint16_t type;
    return v8_is_strong_pointer(map) &&
                   safe_memory_copy(&type, map - 1 + (uintptr_t)v8.map_type, sizeof type)
               ? type
               : V8_TYPE_NONE;
}
