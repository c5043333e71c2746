#include "tool/import/import.h"

#include <string.h>

enum { PROGRESS_STEP_BYTES = 1 << 20 };

void import_begin(struct import *import, struct input_file *file, struct model *model,
                  uint32_t process, struct sink *sink) {
    *import = (struct import){.file = file, .model = model, .sink = sink, .process = process};
    const char *slash = strrchr(file->name, '/');
    model->processes.items[process].program =
        model_intern_string(model, slash ? slash + 1 : file->name);
    model->processes.items[process].rate_bytes = 1;
    for (uint32_t id = 1; id < model->threads.count; id++) {
        const struct thread *thread = &model->threads.items[id];
        if (thread->process == process && thread->tid <= UINT16_MAX) {
            array_extend(&import->threads, thread->tid + 1);
            import->threads.items[thread->tid] = id;
        }
    }
}

uint32_t import_get_thread(struct import *import, uint16_t tid) {
    array_extend(&import->threads, tid + 1);
    if (!import->threads.items[tid])
        import->threads.items[tid] = model_add_thread(
            import->model, &(struct thread){.process = import->process, .tid = tid});
    return import->threads.items[tid];
}

void import_report_progress(struct import *import, size_t offset) {
    if (offset < import->next_progress_offset || !import->file->progress)
        return;
    import->next_progress_offset = offset + PROGRESS_STEP_BYTES;
    import->file->progress(import->file, offset);
}

void import_end(struct import *import, uint64_t time_ns) {
    struct event end = {
        .kind = EVENT_END, .thread = import_get_thread(import, 0), .time_ns = time_ns};
    end.end.termination_reason = import->file->incomplete ? TERMINATION_NONE : TERMINATION_IMPORTED;
    sink_accept(import->sink, &end);
}

void import_free(struct import *import) {
    array_free(&import->threads);
}
