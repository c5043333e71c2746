/* `heaptap run`: traces a program and its children, then embeds symbols and prints a summary. */
#include "tool/cli/commands/symbolize.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/cli/framework/setting_options.h"
#include "tool/launcher/child.h"
#include "tool/launcher/descendants.h"
#include "tool/launcher/destination.h"
#include "tool/launcher/library.h"
#include "tool/launcher/program.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"
#include "tool/trace/recovery.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct run_state {
    struct invocation *invocation;
    const char *program;
    struct settings settings;
    struct destination destination;
    enum program_traceability traceability;
    struct child child;
};

static bool prepare_run(struct run_state *run, struct error *error) {
    char run_id[16];
    snprintf(run_id, sizeof run_id, "%u", 1 + arc4random_uniform(MAX_RUN_ID));
    setenv(RUN_ID_VARIABLE, run_id, 1);
    if (!invocation_read_settings(run->invocation, &run->settings, error))
        return false;
    struct error reason;
    run->traceability = program_check_traceability(run->invocation->operands, &reason);
    const char *output = getenv("HEAPTAP_OUTPUT");
    if ((run->traceability != PROGRAM_INCOMPATIBLE && !library_add_to_preload(error)) ||
        !destination_prepare(&run->destination, output && *output ? output : nullptr, run->program,
                             invocation_get_value(run->invocation, "overwrite") != nullptr, error))
        return false;
    setenv("HEAPTAP_OUTPUT", run->destination.setting, 1);
    if (run->traceability != PROGRAM_TRACEABLE)
        print_notice("%s runs untraced: %s", run->program, reason.text);
    return true;
}

static size_t count_being_written(const path_list *files) {
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++)
        count += trace_is_being_written(files->items[i]);
    return count;
}

static void merge_journals(struct run_state *run) {
    struct recovery_options options = {invocation_get_input_options(run->invocation).resolver,
                                       (uint32_t)run->child.pid, (uint32_t)getpid(),
                                       run->child.wait_status};
    const path_list *traces = &run->destination.traces;
    struct error error;
    for (size_t i = 0; i < traces->count; i++)
        if (!trace_merge_journal(traces->items[i], &options, &error))
            print_notice("%s", error.text);
}

static void embed_symbols(struct run_state *run, const path_list *files) {
    struct resolver *resolver = invocation_get_input_options(run->invocation).resolver;
    for (size_t i = 0; i < files->count; i++) {
        terminal_show_progress("Embedding symbols", (double)i / (double)files->count);
        struct error error;
        if (!trace_is_being_written(files->items[i]) &&
            !symbolize_file(files->items[i], resolver, &error))
            print_notice("%s", error.text);
    }
    terminal_show_progress("", 1);
}

static void explain_failed_start(const char *program, int error_number) {
    print_notice("cannot run %s: %s", program, strerror(error_number));
    if (error_number == ENOENT && strchr(program, '='))
        print_notice("environment variables must precede the command: %s heaptap run ...", program);
    else if (error_number == ENOENT && !strchr(program, '/') && access(program, X_OK) == 0)
        print_notice("did you mean ./%s?", program);
}

static void explain_no_trace(const struct run_state *run) {
    if (run->child.start_error)
        explain_failed_start(run->program, run->child.start_error);
    else if (run->destination.kind == DESTINATION_DEVICE)
        print_notice("the trace was written to %s", run->destination.path);
    else if (run->traceability != PROGRAM_TRACEABLE)
        print_notice("no trace was written, since %s cannot be traced", run->program);
    else if (run->settings.only[0])
        print_notice("no trace was written: no program was named %s", run->settings.only);
    else
        print_notice("no trace was written: %s exited before the library was initialized, or could "
                     "not load it",
                     run->program);
}

static void print_output_location(const struct run_state *run, size_t open_trace_count) {
    const struct destination *destination = &run->destination;
    const char *input = destination_get_input_path(destination);
    const char *location = input ? input : destination->path;
    if (destination->existing_path)
        print_notice("%s exists and was not overwritten; this run is in %s (see --overwrite)",
                     destination->existing_path, location);
    if (destination->traces.count > 1)
        print_notice("%zu traces are in %s", destination->traces.count, location);
    if (destination->unrelated_trace_count)
        print_notice("ignored %zu other traces matching %s that are not known to be from this run",
                     destination->unrelated_trace_count, destination->path);
    if (open_trace_count)
        print_notice("%zu still running and being traced; run 'heaptap symbolize' afterwards to "
                     "embed symbols",
                     open_trace_count);
    print_next_command("Next", "heaptap report", input ? input : destination->traces.items[0]);
}

static void finish_run(struct run_state *run) {
    struct destination *destination = &run->destination;
    /* Usually the OOM killer, which prints nothing to the terminal. */
    if (WIFSIGNALED(run->child.wait_status) && WTERMSIG(run->child.wait_status) == SIGKILL)
        print_notice("%s was killed by SIGKILL", run->program);
    char *entry = string_format("HEAPTAP_OUTPUT=%s", destination->setting);
    bool descendants_running = !run->child.start_error && descendants_wait_for_startup(entry);
    memory_free(entry);
    /* An untraced program, such as a container runtime, may pass on only some variables. */
    destination_collect(destination,
                        run->traceability == PROGRAM_TRACEABLE ? &run->settings : nullptr);
    merge_journals(run);
    size_t open_trace_count = count_being_written(&destination->traces);
    destination_consolidate(destination, !descendants_running && !open_trace_count);
    if (destination->traces.count == 0) {
        explain_no_trace(run);
        return;
    }
    embed_symbols(run, &destination->traces);
    embed_symbols(run, &destination->snapshots);
    if (run->traceability != PROGRAM_TRACEABLE)
        print_notice("this summary covers only the children of %s, which is itself untraced",
                     run->program);
    invocation_print_summary(run->invocation, destination->traces.items, destination->traces.count);
    print_output_location(run, open_trace_count);
}

static bool run_program(struct invocation *invocation, struct error *error) {
    struct run_state run = {.invocation = invocation, .program = invocation->operands[0]};
    if (!prepare_run(&run, error)) {
        destination_free(&run.destination);
        return false;
    }
    run.child = child_run(invocation->operands);
    finish_run(&run);
    destination_free(&run.destination);
    invocation->exit_status = child_propagate_status(&run.child);
    return true;
}

static const struct command run = {
    .name = "run",
    .order = 10,
    .operands = "[--] PROGRAM [ARGUMENT...]",
    .summary = "Trace a program and its children",
    .description = "Runs PROGRAM with the library preloaded, and forwards signals to it. When it "
                   "exits, heaptap embeds symbols in its traces, prints a summary on standard "
                   "error, and exits with the same status or signal.\n"
                   "One process produces one file. Several produce one directory, which every "
                   "command reads as a single input; if --output names a file, the directory gets "
                   "that name. Without --overwrite, a number is added to a name that exists, and "
                   "check and leaks exit with 2 on the earlier trace.\n"
                   "A static, setuid or 32-bit program cannot be traced. It still runs, and "
                   "heaptap explains why there is no trace.",
    .examples = {"heaptap run -- ./server --port 8080",
                 "heaptap run --rate 1 -o exact.htap -- ./unit-tests",
                 "heaptap run --mode live --interval 10m -o snapshots/ -- ./server",
                 "heaptap run --only cc1plus -- make -j2"},
    .options = {{"overwrite", 0, nullptr, "Delete the traces of an earlier run at --output"}},
    .groups = OPTIONS_SETTINGS | OPTIONS_SYMBOLS,
    .wraps_program = true,
    .run = run_program,
};
REGISTER(command, run);
