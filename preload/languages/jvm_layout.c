#include "preload/languages/jvm_layout.h"

#include "shared/core/array.h"

#include <string.h>

enum { FIRST_VERSION = 17, LAST_VERSION = 25 };

/* The entries of gHotSpotVMStructs and gHotSpotVMTypes. Each table ends with a NULL `type`. */
struct field_entry {
    const char *type, *name, *value_type;
    int32_t is_static;
    uint64_t offset, address;
};

struct type_entry {
    const char *type, *superclass;
    int32_t traits[3];
    uint64_t bytes;
};

/* In the order of struct jvm_layout. With no pointers, it needs no relocation at startup. */
static const struct required_field {
    unsigned char first_version, last_version;
    char names[82];
} required_fields[] = {
#define DESCRIBE_FIELD(name, ...) {__VA_ARGS__},
    JVM_FIELDS(DESCRIBE_FIELD)};

struct jvm_layout jvm_layout;

static bool contains_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *found = words; (found = strstr(found, word)); found++)
        if ((found == words || found[-1] == ' ') && (found[length] == ' ' || !found[length]))
            return true;
    return false;
}

/* An untyped field is a pointer, or an array of which only the offset is used. */
static unsigned get_value_bytes(const char *type) {
    if (!type || !*type)
        return sizeof(void *);
    if (contains_word("int uint u4 jint uint32_t", type) || strcmp(type, "unsigned int") == 0)
        return 4;
    return contains_word("bool u1", type) ? 1 : contains_word("u2 uint16_t int16_t", type) ? 2 : 8;
}

static struct jvm_field *get_field(size_t index) {
    return (struct jvm_field *)((char *)&jvm_layout + index * sizeof(struct jvm_field));
}

static void store_field(const char *type, const char *name, struct jvm_field field) {
    char full_name[sizeof required_fields[0].names];
    if (strlen(type) + strlen("::") + strlen(name) >= sizeof full_name)
        return;
    memcpy(mempcpy(mempcpy(full_name, type, strlen(type)), "::", 2), name, strlen(name) + 1);
    for (size_t i = 0; i < COUNT_OF(required_fields); i++)
        if (contains_word(required_fields[i].names, full_name))
            *get_field(i) = field;
}

static uint64_t read_export(const struct elf_image *module, const char *name) {
    const uint64_t *value = elf_image_find_address(module, name);
    return value ? *value : 0;
}

static bool has_fields_of_version(unsigned version) {
    for (size_t i = 0; i < COUNT_OF(required_fields); i++)
        if (!get_field(i)->bytes && version >= required_fields[i].first_version &&
            version <= required_fields[i].last_version)
            return false;
    return true;
}

static bool is_flag_set(const char *name) {
    for (size_t i = 0; i < JVM_READ(0, flag_count); i++) {
        uintptr_t flag = JVM_READ(0, flags) + i * jvm_layout.flag.offset;
        const char *flag_name = (const char *)JVM_READ(flag, flag_name);
        if (flag_name && strcmp(flag_name, name) == 0)
            return *(const bool *)JVM_READ(flag, flag_value);
    }
    return false;
}

/* The JVM selects these before it generates any code. */
static void load_heap_flags(void) {
    jvm_layout.has_readable_heap =
        is_flag_set("UseG1GC") || is_flag_set("UseParallelGC") || is_flag_set("UseSerialGC");
    jvm_layout.compresses_references = is_flag_set("UseCompressedOops");
    jvm_layout.compresses_classes = is_flag_set("UseCompressedClassPointers");
    jvm_layout.has_compact_headers = is_flag_set("UseCompactObjectHeaders");
}

enum jvm_layout_status jvm_layout_load(const struct elf_image *module) {
    const struct field_entry *field = (const void *)read_export(module, "gHotSpotVMStructs");
    const struct type_entry *type = (const void *)read_export(module, "gHotSpotVMTypes");
    uint64_t field_stride = read_export(module, "gHotSpotVMStructEntryArrayStride");
    uint64_t type_stride = read_export(module, "gHotSpotVMTypeEntryArrayStride");
    if (!field || !type || field_stride != sizeof *field || type_stride != sizeof *type)
        return JVM_LAYOUT_UNKNOWN;
    /* The tables are read once, although the JVM may start much later than it is loaded. */
    for (; !jvm_layout.version && field->type && field->name; field++)
        store_field(field->type, field->name,
                    (struct jvm_field){field->is_static ? field->address : field->offset,
                                       get_value_bytes(field->value_type)});
    for (; !jvm_layout.version && type->type; type++)
        store_field(type->type, "", (struct jvm_field){type->bytes, 1});
    unsigned version = jvm_layout.version =
        jvm_layout.major_version.offset ? (unsigned)JVM_READ(0, major_version) : 0;
    if (version < FIRST_VERSION || version > LAST_VERSION || !has_fields_of_version(version))
        return JVM_LAYOUT_UNKNOWN;
    if (!JVM_READ(0, code_end))
        return JVM_LAYOUT_PENDING;
    if (has_fields_of_version(0))
        load_heap_flags();
    return JVM_LAYOUT_KNOWN;
}
