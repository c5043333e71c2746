/* Names the JavaScript functions that run in a frame of V8's. */
#pragma once
#include "preload/languages/v8_layout.h"
#include "preload/unwind/language_runtime.h"

/* Adds `function`, and the functions that are inlined into it at the frame's return address.
 * `calls_native`: the frame's callee is not V8's generated code. */
void v8_add_function_frames(struct generated_frame *frame, struct v8_object function,
                            bool calls_native);
/* Adds a frame that has only a name. */
void v8_add_marker_frame(struct generated_frame *frame, const char *name);
