/* JavaScript frames, read from the structures of V8 in Node.js.
 *
 * Each of V8's frames has a frame record. The word below it is a frame type or, in a function's
 * frame, a context that is followed by the function. The first of a sequence of such frames is
 * verified with reads that cannot fault. Everything that is read afterwards is reachable from the
 * stack, so it stays allocated, and moves only while this thread runs the garbage collector. During
 * a collection no object is read: another thread may not have finished copying it. */
#include "preload/languages/v8_functions.h"
#include "preload/unwind/frame_pointer.h"
#include "runtime/base/safe_memory.h"
#include "shared/core/model.h"

struct frame_header {
    int type;           /* 0 in a function's frame */
    uintptr_t function; /* what the frame runs or calls, or 0 */
    struct unwind_registers caller;
};

/* Returns false unless `registers` may be those of a complete frame of V8's. */
static bool read_frame_header(struct unwinder *unwinder, struct unwind_registers registers,
                              struct frame_header *header) {
    uintptr_t fp = registers.fp, marker;
    *header = (struct frame_header){.caller = registers};
    if (fp <= registers.sp || !frame_pointer_step(unwinder, &header->caller) ||
        !unwinder_read_word(unwinder, fp + (uintptr_t)v8.slot_context_or_type, &marker))
        return false;
    bool has_type = marker % 2 == 0 && marker / 2 - 1 < V8_FRAME_TYPE_LIMIT;
    if (!has_type && !v8_is_strong_pointer(marker))
        return false;
    int type = header->type = has_type ? (int)(marker / 2) : 0;
    uintptr_t slot = 0;
    if (type == 0 || type == v8.frame_continuation || type == v8.frame_catch_continuation)
        slot = fp + (uintptr_t)v8.slot_function;
    else if (type == v8.frame_builtin_exit)
        slot = fp + V8_SLOT_BUILTIN_TARGET;
    else if (type == v8.frame_api_call_exit || type == v8.frame_api_construct_exit)
        slot = fp + V8_SLOT_API_TARGET;
    return !slot ||
           (slot >= registers.sp && unwinder_read_word(unwinder, slot, &header->function) &&
            v8_is_strong_pointer(header->function));
}

/* Whether native code made the call that created the frame. */
static inline bool is_entry_frame(const struct frame_header *header) {
    return header->type == v8.frame_entry || header->type == v8.frame_construct_entry ||
           header->type == v8.frame_wasm_entry;
}

/* V8 collects garbage, or lets another thread do so, only in a callee of the assembly function
 * PushAllRegistersAndIterateStack. That has no exported symbol, but distinctive instructions. */
static bool is_collecting_garbage(const struct generated_frame *frame) {
    for (const struct walked_frame *callee = frame->unwinder->scratch;
         callee + 1 < frame->next_entry; callee++)
        if (callee[1].sp - callee->sp == ARCH_V8_COLLECTOR_FRAME_BYTES &&
            elf_image_contains(&v8.module, callee->ip) &&
            memcmp((const char *)callee->ip + ARCH_V8_COLLECTOR_CODE_OFFSET, ARCH_V8_COLLECTOR_CODE,
                   sizeof ARCH_V8_COLLECTOR_CODE - 1) == 0)
            return true;
    return false;
}

/* Whether the frame with `header`, whose callee is native code, is V8's: if it leads to a function,
 * to an entry frame, or through many frames with a type. */
static bool verify_first_frame(const struct generated_frame *frame, struct frame_header header,
                               bool is_collecting) {
    enum { SUFFICIENT_FRAME_COUNT = 8 };
    struct elf_image module;
    if (!elf_image_contains(&v8.module, frame->registers.ip) &&
        elf_image_find(frame->registers.ip, &module))
        return false;
    for (int count = 0; count < SUFFICIENT_FRAME_COUNT; count++) {
        if (is_entry_frame(&header))
            return count > 0;
        if (header.function && !is_collecting) {
            uintptr_t map = 0;
            int type = safe_memory_copy(&map, header.function - 1, sizeof map)
                           ? v8_read_unverified_map_type(map)
                           : V8_TYPE_NONE;
            return v8_is_function_type(type) || type == v8.type_template;
        }
        if (!read_frame_header(frame->unwinder, header.caller, &header))
            return false;
    }
    return true;
}

/* The state is the next frame pointer of a sequence, or 0, and IS_COLLECTING. During a collection,
 * one frame stands for each sequence. */
static bool step_frame(struct generated_frame *frame) {
    enum { IS_COLLECTING = 1 };
    struct frame_header header;
    if (!read_frame_header(frame->unwinder, frame->registers, &header))
        return false;
    uintptr_t *state = &frame->states[RUNTIME_V8];
    bool is_first = (*state & ~(uintptr_t)IS_COLLECTING) != frame->registers.fp;
    bool was_collecting = *state & IS_COLLECTING;
    bool is_collecting = was_collecting || (is_first && is_collecting_garbage(frame));
    if (is_first && !verify_first_frame(frame, header, is_collecting))
        return false;
    if (was_collecting) {
        if (is_first)
            v8_add_marker_frame(frame, "[unnamed]");
    } else if (is_collecting) {
        v8_add_marker_frame(frame, "(garbage collector)");
    } else if (header.function) {
        v8_add_function_frames(frame, v8_read_object(header.function), is_first);
    } else if (header.type == v8.frame_wasm) {
        v8_add_marker_frame(frame, "(WebAssembly)");
    }
    frame->is_omitted = true;
    frame->caller = header.caller;
    *state = (is_entry_frame(&header) ? 0 : header.caller.fp) | is_collecting;
    return true;
}

static bool attach_v8(const struct elf_image *module) {
    if (v8_layout_load(module))
        return true;
    language_runtimes_report(PROCESS_UNKNOWN_V8);
    return false;
}

const struct language_runtime v8_runtime = {RUNTIME_V8, "v8dbg_SmiTag", attach_v8,
                                            .step_frame = step_frame};
