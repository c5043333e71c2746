/* The entry point of libheaptap-names.so, and its implementation of memory.h. */
#include "shared/core/symbolizer_module.h"

#include "shared/pipeline/id_remapper.h"
#include "tool/symbols/symbolizer.h"

#include <elfutils/libdw.h>
#include <libiberty/libiberty.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>

enum module_status { MODULE_UNSEARCHED, MODULE_FOUND, MODULE_MISSING };

static struct {
    struct resolver *symbolizer;
    struct model *model; /* accumulates the frames of all requests */
    ARRAY(enum module_status) module_statuses;
    ARRAY(uint32_t) frames, unresolved;
    bool may_open, out_of_memory;
    jmp_buf oom_jump_buffer;
} state;

/* --- Allocation failure must not terminate the traced process, as it does the command. --- */

[[gnu::noreturn]] static void jump_on_oom(void) {
    longjmp(state.oom_jump_buffer, 1);
}

void *memory_resize(void *block, size_t bytes) {
    void *resized = realloc(block, bytes ? bytes : 1);
    if (!resized)
        jump_on_oom();
    return resized;
}

void *memory_allocate(size_t bytes) {
    void *block = calloc(1, bytes ? bytes : 1);
    if (!block)
        jump_on_oom();
    return block;
}

void memory_free(void *block) {
    free(block);
}

/* These replace libiberty's, which its D demangler uses and which call exit. */
void *xmalloc(size_t bytes) {
    return memory_resize(nullptr, bytes);
}

void *xrealloc(void *block, size_t bytes) {
    return memory_resize(block, bytes);
}

Dwarf *__real_dwarf_begin_elf(Elf *elf, Dwarf_Cmd command, Elf_Scn *group);

/* Replaces libdw's function through --wrap: libdw's default out-of-memory handler calls exit. */
Dwarf *__wrap_dwarf_begin_elf(Elf *elf, Dwarf_Cmd command, Elf_Scn *group) {
    Dwarf *dwarf = __real_dwarf_begin_elf(elf, command, group);
    if (dwarf)
        dwarf_new_oom_handler(dwarf, jump_on_oom);
    /* Compressed sections are now decompressed, so the file's pages need not stay resident. */
    size_t bytes = 0;
    char *file = elf_rawfile(elf, &bytes);
    madvise(file, bytes, MADV_PAGEOUT);
    return dwarf;
}

/* --- Symbolization --- */

static void mark_module_missing(void *) {
    uint32_t module = state.model->frames.items[state.unresolved.items[0]].module;
    state.module_statuses.items[module] = MODULE_MISSING;
}

static void symbolize_module(uint32_t module) {
    struct model *model = state.model;
    state.unresolved.count = 0;
    for (size_t i = 1; i < state.frames.count; i++) {
        const struct frame *frame = &model->frames.items[state.frames.items[i]];
        if (frame->module == module && !frame->resolved)
            array_push(&state.unresolved, state.frames.items[i]);
    }
    enum module_status *status = &state.module_statuses.items[module];
    if (state.unresolved.count == 0 || *status == MODULE_MISSING ||
        (*status == MODULE_UNSEARCHED && !state.may_open))
        return;
    *status = MODULE_FOUND;
    state.symbolizer->resolve(state.symbolizer, model, state.unresolved.items,
                              state.unresolved.count);
    for (size_t i = 0; i < state.unresolved.count && *status == MODULE_FOUND; i++)
        if (!model->frames.items[state.unresolved.items[i]].resolved)
            model_set_frame_locations(model, state.unresolved.items[i], nullptr, 0);
}

static void symbolize_request(const struct model *request) {
    if (!state.model) {
        state.model = model_new();
        state.symbolizer = symbolizer_new(&(struct symbolizer_options){
            .report_missing = mark_module_missing, .may_open = &state.may_open});
    }
    struct id_remapper remapper = {request, state.model};
    state.frames.count = 0;
    for (uint32_t frame = 0; frame < request->frames.count; frame++)
        array_push(&state.frames, remap_frame(&remapper, frame));
    remapper_free(&remapper);
    array_extend(&state.module_statuses, state.model->modules.count);
    for (uint32_t module = 1; module < state.model->modules.count; module++)
        symbolize_module(module);
}

[[gnu::visibility("default")]] symbolizer_entry_point heaptap_names_look_up;

bool heaptap_names_look_up(const struct model *request, bool may_open,
                           struct symbolizer_response *response) {
    if (state.out_of_memory)
        return false;
    if (setjmp(state.oom_jump_buffer)) {
        state.out_of_memory = true;
        return false;
    }
    state.may_open = may_open;
    symbolize_request(request);
    *response = (struct symbolizer_response){state.model, state.frames.items};
    return true;
}
