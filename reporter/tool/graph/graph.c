#include "tool/graph/graph.h"

#include <sys/mman.h>

const char *const root_kind_names[ROOT_KIND_COUNT] = {"global",    "thread-local", "stack",
                                                      "registers", "mapping",      "runtime"};

static const char *const incomplete_messages[INCOMPLETE_REASON_COUNT] = {
    [INCOMPLETE_UNFINISHED] =
        "the scan did not finish, or the file is truncated; take another snapshot",
    [INCOMPLETE_NO_MEMORY] = "cannot allocate the shadow map or scan tables; raise its limits",
    [INCOMPLETE_NO_PROC] = "cannot read /proc/self; mount /proc in its mount namespace",
    [INCOMPLETE_NO_FORK] = "cannot fork the scanner process; check its seccomp filter, "
                           "RLIMIT_NPROC and vm.overcommit_memory",
    [INCOMPLETE_NO_PTRACE] = "ptrace was refused, so its threads could not be stopped; run it "
                             "dumpable, without a debugger, and with ptrace allowed",
    [INCOMPLETE_NO_STOP] = "a thread did not stop before the timeout; take another snapshot",
    [INCOMPLETE_UNREADABLE] = "part of its memory could not be read; take another snapshot",
    [INCOMPLETE_SHARED] = "it has too much shared memory to copy; use the graph at its exit",
    [INCOMPLETE_UNSEEN_FREES] = "some of its calls to free bypass heaptap, as those of plugins "
                                "loaded with RTLD_DEEPBIND do; load them without that flag",
};

void *graph_allocate_table(size_t count, size_t item_bytes) {
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    size_t bytes = (count + 1) * item_bytes;
    char *table = memory_allocate(bytes);
    size_t unaligned_bytes = -(uintptr_t)table % HUGE_PAGE_BYTES;
    if (bytes >= unaligned_bytes + HUGE_PAGE_BYTES)
        madvise(table + unaligned_bytes, (bytes - unaligned_bytes) & -(size_t)HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
    return table;
}

void graph_free(struct graph *graph) {
    array_free(&graph->sizes);
    array_free(&graph->roots);
    array_free(&graph->first_edge);
    array_free(&graph->edges);
    array_free(&graph->samples);
    array_free(&graph->ambiguous_edges);
    array_free(&graph->ambiguous_root_targets);
    array_free(&graph->processes);
}

const char *graph_describe_incomplete_reason(enum incomplete_reason reason) {
    return incomplete_messages[reason];
}

bool graph_check_complete(const struct graph *graph, struct error *error) {
    const struct process *process = &graph->model->processes.items[graph->incomplete_process];
    return graph_is_complete(graph) ||
           error_set(error, "no complete pointer graph of %.100s (pid %u): %s",
                     model_get_string(graph->model, process->program), process->pid,
                     incomplete_messages[graph->incomplete_reason]);
}
