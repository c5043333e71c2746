/* HotSpot's generated code, and the names of the Java frames that run in it. The JVM frees neither
 * the code nor the methods of a frame that is on a stack, so they are read directly. */
#pragma once
#include "preload/unwind/language_runtime.h"

/* The words of an interpreted frame, relative to its frame pointer. */
enum {
    JVM_SLOT_CALLER_SP = -1,
    JVM_SLOT_METHOD = -3,
    JVM_SLOT_LOCALS = ARCH_JVM_SLOT_LOCALS,
    JVM_SLOT_BYTECODE = JVM_SLOT_LOCALS - 1,
};

bool jvm_code_is_interpreter(uintptr_t ip);
/* Returns the code blob that contains `ip`, or 0. */
uintptr_t jvm_code_find_blob(uintptr_t ip);
/* Whether the blob's name starts with `prefix`. */
bool jvm_code_has_name(uintptr_t blob, const char *prefix);
/* Whether the native method `blob` is the one that starts or resumes a virtual thread. */
bool jvm_code_is_continuation_entry(uintptr_t blob);
/* If `ip` is a deoptimization handler of the compiled method `blob`, returns the offset from the
 * frame's stack pointer at which its original return address is saved; otherwise -1. */
intptr_t jvm_code_find_original_ip_slot(uintptr_t blob, uintptr_t ip);

/* These add the Java frames of one native frame to `frame`, from the innermost outwards. */
void jvm_code_add_interpreted_frame(struct generated_frame *frame, uintptr_t method,
                                    uintptr_t bytecode_address);
void jvm_code_add_compiled_frames(struct generated_frame *frame, uintptr_t blob, uintptr_t ip);
/* Only the method that was compiled, with no line. */
void jvm_code_add_compiled_method(struct generated_frame *frame, uintptr_t blob);
