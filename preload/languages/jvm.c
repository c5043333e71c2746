/* Steps through HotSpot's frames as its garbage collector does, and only when that could: while the
 * thread has an anchor, which is the stack and frame pointer of the Java frame that called native
 * code. Without one, as in a write barrier, a frame's size is unknown. */
#include "preload/languages/jvm_code.h"
#include "preload/languages/jvm_layout.h"
#include "preload/languages/jvm_virtual_thread.h"
#include "preload/unwind/frame_pointer.h"
#include "runtime/base/safe_memory.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/elf/real_functions.h"

#include <limits.h>
#include <pthread.h>

enum {
    WORD = sizeof(uintptr_t),
    /* What a stub may push between setting the anchor and its call. */
    MAX_PADDING_BYTES = 2 * WORD,
};

/* The values of a walk's state that are not the address of the next Java frame's anchor. */
enum { STATE_BEFORE_JAVA, STATE_IN_JAVA, STATE_AFTER_UPCALL };

static struct {
    struct elf_image module;
    _Atomic(enum jvm_layout_status) status;
    _Atomic unsigned thread_key_number; /* 1 + the pthread key of the JavaThread; 0 if unknown */
} jvm;

static bool attach_jvm(const struct elf_image *module) {
    jvm.module = *module;
    jvm_layout = (struct jvm_layout){};
    jvm.status = JVM_LAYOUT_PENDING;
    jvm.thread_key_number = 0;
    return true;
}

static void load_layout(void *) {
    if (jvm.status != JVM_LAYOUT_PENDING)
        return;
    jvm.status = jvm_layout_load(&jvm.module);
    if (jvm.status == JVM_LAYOUT_UNKNOWN)
        language_runtimes_report(PROCESS_UNKNOWN_JVM);
}

/* Its constructors fill the JVM's tables, and may be called from another runtime's code. */
static bool is_in_loader(const struct generated_frame *frame) {
    for (const struct walked_frame *callee = frame->unwinder->scratch; callee < frame->next_entry;
         callee++)
        if (elf_image_contains(&known_images.loader, callee->ip))
            return true;
    return false;
}

static bool is_java_thread(uintptr_t candidate, uintptr_t sp) {
    uintptr_t end, bytes;
    return safe_memory_copy(&end, candidate + jvm_layout.thread_stack_end.offset, WORD) &&
           safe_memory_copy(&bytes, candidate + jvm_layout.thread_stack_bytes.offset, WORD) &&
           end - sp < bytes && bytes < end && bytes <= UINT32_MAX;
}

/* HotSpot does not export the key, so it is the one whose value describes this stack. */
static uintptr_t find_java_thread(uintptr_t sp) {
    for (unsigned key = 0; !jvm.thread_key_number && key < PTHREAD_KEYS_MAX; key++) {
        uintptr_t candidate = (uintptr_t)pthread_getspecific(key);
        if (candidate && is_java_thread(candidate, sp))
            jvm.thread_key_number = key + 1;
    }
    return jvm.thread_key_number ? (uintptr_t)pthread_getspecific(jvm.thread_key_number - 1) : 0;
}

static bool read_slot(const struct generated_frame *frame, uintptr_t base, intptr_t index,
                      uintptr_t *value) {
    return unwinder_read_word(frame->unwinder, base + (uintptr_t)index * WORD, value);
}

/* For a frame that called native code. Returns whether the frames from here on are complete, and
 * corrects the stack pointer. */
static bool check_anchor(struct generated_frame *frame, uintptr_t blob) {
    uintptr_t anchor = frame->states[RUNTIME_JVM];
    if (anchor == STATE_BEFORE_JAVA) {
        uintptr_t thread = find_java_thread(frame->registers.sp);
        if (!thread)
            return false;
        anchor = thread + jvm_layout.thread_anchor.offset;
    }
    uintptr_t sp = JVM_READ(anchor, anchor_sp), fp = JVM_READ(anchor, anchor_fp);
    if (!blob)
        return sp != 0 && fp == frame->registers.fp;
    /* These set the anchor's frame pointer while they replace a compiled frame with interpreted
     * ones, whose methods are not yet stored. */
    if (sp - frame->registers.sp > MAX_PADDING_BYTES ||
        (fp && (jvm_code_has_name(blob, "Deoptimization") || jvm_code_has_name(blob, "Uncommon"))))
        return false;
    frame->registers.sp = sp;
    return true;
}

static void step_interpreted_frame(struct generated_frame *frame) {
    struct unwind_registers caller = frame->registers;
    uintptr_t fp = caller.fp, method, bytecode_address;
    if (fp <= caller.sp || !read_slot(frame, fp, JVM_SLOT_METHOD, &method) ||
        !read_slot(frame, fp, JVM_SLOT_BYTECODE, &bytecode_address))
        return;
    jvm_code_add_interpreted_frame(frame, method, bytecode_address);
    /* The stack pointer that the caller had before its arguments were moved. On aarch64, that of an
     * interpreted caller is below its unused operand slots, which this frame may occupy. */
    uintptr_t original_sp;
    if (!frame_pointer_step(frame->unwinder, &caller) ||
        !read_slot(frame, fp, JVM_SLOT_CALLER_SP, &original_sp))
        return;
    caller.sp = original_sp > caller.sp ? original_sp : caller.sp;
    frame->caller = caller;
}

/* The frame ends with a frame record, although the frame pointer may hold anything. */
static void step_fixed_size_frame(struct generated_frame *frame, uintptr_t blob) {
    uintptr_t ip = frame->registers.ip, sp = frame->registers.sp;
    int32_t frame_words = (int32_t)JVM_READ(blob, blob_frame_words);
    if (jvm_code_has_name(blob, "nmethod")) {
        intptr_t offset = jvm_code_find_original_ip_slot(blob, ip);
        if (offset >= 0 && !read_slot(frame, sp, offset / WORD, &ip))
            return;
        jvm_code_add_compiled_frames(frame, blob, ip);
    } else if (jvm_code_has_name(blob, "native nmethod")) {
        /* As in Java's own stack traces, a virtual thread has no frames of its carrier. */
        if ((frame->is_outermost = jvm_code_is_continuation_entry(blob)))
            return;
        jvm_code_add_compiled_method(frame, blob);
    }
    struct unwind_registers caller = {.fp = sp + (uintptr_t)(frame_words - 2) * WORD};
    if (frame_words >= 2 && frame_pointer_step(frame->unwinder, &caller))
        frame->caller = caller;
}

/* For the stubs through which native code calls Java. `next_state` says how to continue if that
 * code was itself called by Java. */
static void step_entry_frame(struct generated_frame *frame, uintptr_t next_state) {
    struct unwind_registers caller = frame->registers;
    if (caller.fp >= caller.sp && frame_pointer_step(frame->unwinder, &caller))
        frame->caller = caller;
    frame->states[RUNTIME_JVM] = next_state;
}

static void step_java_frame(struct generated_frame *frame) {
    uintptr_t ip = frame->registers.ip, wrapper;
    bool is_interpreted = jvm_code_is_interpreter(ip);
    uintptr_t blob = is_interpreted ? 0 : jvm_code_find_blob(ip);
    bool calls_java = frame->states[RUNTIME_JVM] == STATE_IN_JAVA;
    if ((!is_interpreted && !blob) ||
        (!calls_java && frame->states[RUNTIME_JVM] != STATE_AFTER_UPCALL &&
         !check_anchor(frame, blob)))
        return;
    frame->states[RUNTIME_JVM] = STATE_IN_JAVA;
    if (is_interpreted)
        step_interpreted_frame(frame);
    else if (JVM_READ(blob, blob_frame_words) - 1 < INT32_MAX)
        step_fixed_size_frame(frame, blob);
    else if (calls_java && ip == JVM_READ(0, call_stub_return) &&
             read_slot(frame, frame->registers.fp, ARCH_JVM_SLOT_CALL_WRAPPER, &wrapper))
        step_entry_frame(frame, wrapper + jvm_layout.wrapper_anchor.offset);
    else if (calls_java && (jvm_code_has_name(blob, "upcall") || jvm_code_has_name(blob, "Upcall")))
        step_entry_frame(frame, STATE_AFTER_UPCALL);
    else if (calls_java) /* the stub that copies a virtual thread's next frames to the stack */
        frame->is_outermost =
            jvm_virtual_thread_add_frames(frame, find_java_thread(frame->registers.sp));
}

static bool step_jvm_frame(struct generated_frame *frame) {
    if (jvm.status == JVM_LAYOUT_PENDING && !is_in_loader(frame))
        call_sites_run_locked(load_layout, nullptr);
    uintptr_t ip = frame->registers.ip;
    struct elf_image module;
    if (jvm.status != JVM_LAYOUT_KNOWN)
        return frame->truncates_stack =
                   jvm.status == JVM_LAYOUT_UNKNOWN && !elf_image_find(ip, &module);
    if (ip < JVM_READ(0, code_start) || ip >= JVM_READ(0, code_end))
        return false;
    step_java_frame(frame);
    frame->is_omitted = true;
    frame->truncates_stack = !frame->caller.ip;
    return true;
}

const struct language_runtime jvm_runtime = {RUNTIME_JVM, "gHotSpotVMStructs", attach_jvm,
                                             .step_frame = step_jvm_frame};
