/* Ruby's two kinds of dump are both lists of objects, with no stacks and no times. This turns
 * each into a block whose stack is one frame, named "FILE:LINE". */
#pragma once
#include "tool/import/import.h"

enum {
    RUBY_CAPABILITIES =
        CAPABILITY_COUNTS | CAPABILITY_SIZES | CAPABILITY_EVENTS | CAPABILITY_CLASSES,
    /* In the gem's dumps, an object is an extension value that holds an array of its fields. */
    RUBY_EXTENSION_TYPE = 1,
    RUBY_FIELD_COUNT = 6,
};

/* The gem's names for an unknown class and an unknown file. */
#define RUBY_UNKNOWN_CLASS "unknown"
#define RUBY_UNKNOWN_FILE "(unknown)"

struct ruby_object {
    uint32_t class_name, file; /* string ids; 0 if unknown */
    uint32_t line;
    uint32_t value; /* as in struct allocation_context */
    uint64_t size_bytes;
    bool retained;
};

struct ruby_site {
    uint32_t file, line, stack;
};

/* Zero-initialize it, then call import_begin on `import`. */
struct ruby_objects {
    struct import import;
    uint64_t count;

    /* Private. */
    ARRAY(struct ruby_site) sites;
    struct hash_index site_index;
};

void ruby_objects_add(struct ruby_objects *objects, const struct ruby_object *object);
void ruby_objects_free(struct ruby_objects *objects);
