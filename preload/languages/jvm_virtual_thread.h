/* When a virtual thread resumes, HotSpot copies only its innermost frames to the native stack. The
 * others stay in the Java heap, in a list of stack chunks. */
#pragma once
#include "preload/unwind/language_runtime.h"

/* Adds those frames of the virtual thread that the JavaThread `thread` is running. Returns false if
 * some are missing, because a garbage collector may have been moving them. */
bool jvm_virtual_thread_add_frames(struct generated_frame *frame, uintptr_t thread);
