/* Decides from its module and source path whether code is the application's own. */
#pragma once
#include "shared/core/model.h"

enum frame_origin {
    ORIGIN_APPLICATION = 1,
    ORIGIN_DEPENDENCY, /* a package that Cargo downloaded */
    ORIGIN_RUNTIME,    /* a language runtime, a standard library or a system header */
};

struct frame_origins {
    struct model *model;
    ARRAY(uint32_t) own_packages;            /* string ids of package names */
    ARRAY(unsigned char) of_file, of_module; /* by string id; 0 until computed */
};

/* `model` must be symbolized. */
struct frame_origins frame_origins_new(struct model *model);
void frame_origins_free(struct frame_origins *origins);
/* `module` is the string id of its path. Without any path the result is ORIGIN_APPLICATION. */
enum frame_origin frame_origins_get(struct frame_origins *origins, const struct location *location,
                                    uint32_t module);
