#include "preload/unwind/language_runtime.h"

#include "runtime/base/process_state.h"
#include "runtime/buffers/journal.h"
#include "runtime/code_map/call_sites.h"

struct language_runtimes language_runtimes;

void language_runtimes_inspect_module(const struct elf_image *module) {
    for (size_t i = 0; language_runtimes.table && language_runtimes.table[i]; i++) {
        const struct language_runtime *runtime = language_runtimes.table[i];
        struct attached_runtime *attached = &language_runtimes.attached[i];
        if (attached->runtime || !(tracer.settings.runtimes >> runtime->kind & 1) ||
            !(runtime->symbol ? elf_image_find_symbol(module, runtime->symbol) != nullptr
                              : module->map == _r_debug.r_map) ||
            !runtime->attach(module))
            continue;
        attached->module = *module;
        attached->runtime = runtime;
        if (runtime->list_frames)
            language_runtimes.interpreter = attached;
    }
}

void language_runtimes_remove_module(const struct link_map *map) {
    for (size_t i = 0; i < RUNTIME_COUNT; i++) {
        struct attached_runtime *attached = &language_runtimes.attached[i];
        if (attached->module.map != map)
            continue;
        attached->runtime = nullptr;
        if (language_runtimes.interpreter == attached)
            language_runtimes.interpreter = nullptr;
    }
}

static void inspect_loaded_modules(void *) {
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        struct elf_image module;
        if (elf_image_find((uintptr_t)map->l_ld, &module))
            language_runtimes_inspect_module(&module);
    }
}

void language_runtimes_start(const struct language_runtime *const *table) {
    language_runtimes.table = table;
    call_sites_run_locked(inspect_loaded_modules, nullptr);
}

bool language_runtimes_step_frame(struct generated_frame *frame) {
    for (size_t i = 0; i < RUNTIME_COUNT; i++) {
        const struct language_runtime *runtime = language_runtimes.attached[i].runtime;
        if (runtime && runtime->step_frame && runtime->step_frame(frame))
            return true;
    }
    return false;
}

void language_runtimes_after_fork(void) {
    for (size_t i = 0; i < RUNTIME_COUNT; i++) {
        const struct language_runtime *runtime = language_runtimes.attached[i].runtime;
        if (runtime && runtime->after_fork)
            runtime->after_fork();
    }
}

void language_runtimes_report(uint32_t process_flag) {
    detected_process_flags |= process_flag;
    journal_store_process_flags();
}
