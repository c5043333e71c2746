/* Classifies a function by its name: as an allocator, a wrapper of one, or part of a runtime.
 * frame_origin.h does so by module and source path. */
#pragma once

struct frame_class {
    /* The name suggests allocation. If it is runtime code, so are its callees that are unsymbolized
     * or whose names also suggest allocation. */
    bool allocator;
    /* 0 for application code; ALWAYS_RUNTIME; or, for a wrapper candidate, the number of distinct
     * callers from which it counts as runtime code. */
    unsigned char caller_threshold;
};
enum { ALWAYS_RUNTIME = 255, MAX_CALLER_THRESHOLD = 4 };

/* `name` is a result of function_name_shorten, and may be empty. If the function `has_file`, its
 * path decides whether it is in a standard library, and its namespace does not. */
struct frame_class frame_classify(const char *name, bool has_file);
