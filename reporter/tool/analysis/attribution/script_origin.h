/* Decides whose code a frame of a mixed stack is, and names its library. */
#pragma once
#include "shared/core/model.h"

/* In order of preference as a site. */
enum script_origin_kind {
    SCRIPT_ORIGIN_OWN = 1,
    SCRIPT_ORIGIN_MAIN_PACKAGE, /* installed like a dependency, but started as the program */
    SCRIPT_ORIGIN_DEPENDENCY,
    SCRIPT_ORIGIN_RUNTIME,  /* the interpreter or its standard library */
    SCRIPT_ORIGIN_LAUNCHER, /* the script that starts a main package */
};

struct script_origin {
    enum script_origin_kind kind;
    uint32_t library; /* string id of a name such as "pandas", or 0 */
};

struct script_origins {
    struct model *model;
    ARRAY(struct script_origin) of_frame; /* zeroed until computed */
    bool *calls_scripts;                  /* by module */
    ARRAY(bool) is_main_package;          /* by the string id of a library */
};

struct script_origins script_origins_new(struct model *model);
void script_origins_free(struct script_origins *origins);
/* A native `frame` is classified by its module alone. */
struct script_origin script_origins_get(struct script_origins *origins, uint32_t frame);
