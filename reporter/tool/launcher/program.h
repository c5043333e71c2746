/* Determines from its executable file whether a program can be traced, before it starts. */
#pragma once
#include "shared/core/error.h"

enum program_traceability {
    PROGRAM_TRACEABLE,       /* no known obstacle */
    PROGRAM_IGNORES_PRELOAD, /* it ignores the library, but its children may not */
    PROGRAM_INCOMPATIBLE,    /* the library would break it, and must not be preloaded */
};

/* `arguments[0]` is searched for as execvp does, and #! lines are followed. Fills `reason` unless
 * the program is traceable. */
enum program_traceability program_check_traceability(char *const *arguments, struct error *reason);
