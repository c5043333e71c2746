/* `heaptap symbolize`: embeds symbols in traces, so that they no longer need the binaries. */
#include "tool/cli/commands/symbolize.h"

#include "shared/core/units.h"
#include "tool/cli/framework/command.h"
#include "tool/control/response_file.h"
#include "tool/graph/decoder.h"
#include "tool/support/terminal.h"
#include "tool/symbols/symbolizer.h"
#include "tool/trace/embedded_symbols.h"
#include "tool/trace/recovery.h"

#include <fcntl.h>
#include <sys/stat.h>

static bool embed_symbols(const char *path, struct resolver *resolver,
                          struct symbol_embedding *result, struct error *error) {
    *result = (struct symbol_embedding){.add_frames = graph_intern_global_frames};
    return trace_merge_journal(path, &(struct recovery_options){resolver}, error) &&
           trace_embed_symbols(path, resolver, result, error);
}

bool symbolize_file(const char *path, struct resolver *resolver, struct error *error) {
    struct symbol_embedding result;
    return embed_symbols(path, resolver, &result, error);
}

void symbolize_process_file(const char *path, bool is_copy, pid_t pid, struct resolver *resolver) {
    char process_path[32];
    snprintf(process_path, sizeof process_path, "/proc/%d", pid);
    struct stat status, process;
    if (stat(path, &status) != 0 || stat(process_path, &process) != 0 ||
        (!is_copy && status.st_uid != process.st_uid))
        return;
    if (response_file_is_from_container(pid))
        symbolizer_search_process_root(resolver, pid);
    symbolizer_search_mapped_files(resolver, pid);
    struct error error;
    if (symbolize_file(path, resolver, &error))
        utimensat(AT_FDCWD, path, (struct timespec[]){status.st_atim, status.st_mtim},
                  AT_SYMLINK_NOFOLLOW);
    else
        print_notice("cannot embed symbols: %s", error.text);
}

static void print_result(const char *path, const struct symbol_embedding *result) {
    if (result->code_frames == 0)
        print_notice("%s: no frames to symbolize", path);
    else
        print_notice("%s: %s of %s frames have symbols%s", path,
                     format_count((double)result->resolved_after).text,
                     format_count((double)result->code_frames).text,
                     result->resolved_after < result->code_frames
                         ? "; the rest need their debug files (--debug-dir)"
                         : "");
}

/* A failure in one file does not stop the others. */
static bool run_symbolize(struct invocation *invocation, struct error *error) {
    struct resolver *resolver = invocation_get_input_options(invocation).resolver;
    path_list paths = {};
    bool succeeded = true;
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (!inputs_expand_path(invocation->operands[i], &paths, error)) {
            print_notice("%s", error->text);
            succeeded = false;
        }
    for (size_t i = 0; i < paths.count; i++) {
        terminal_show_progress("Embedding symbols", (double)i / (double)paths.count);
        struct symbol_embedding result;
        if (embed_symbols(paths.items[i], resolver, &result, error)) {
            print_result(paths.items[i], &result);
        } else {
            print_notice("%s", error->text);
            succeeded = false;
        }
        memory_free(paths.items[i]);
    }
    terminal_show_progress("", 1);
    array_free(&paths);
    error->text[0] = '\0';
    if (succeeded && invocation->operand_count == 1)
        print_next_command("Next", "heaptap report", invocation->operands[0]);
    return succeeded;
}

static const struct command symbolize = {
    .name = "symbolize",
    .order = 120,
    .operands = "FILE...",
    .summary = "Embed symbols, so that a trace can be read on any machine",
    .description =
        "Resolves the function, file and line of each frame, and stores them in the trace, which "
        "then needs neither the binaries nor their debug files. A FILE may be a directory of "
        "traces.\n"
        "Symbols come only from the build that was traced. Run it again with --debug-dir to add "
        "missing ones. A trace that is still being written is not modified.",
    .examples = {"heaptap symbolize heaptap.server.4242.htap",
                 "heaptap symbolize --debug-dir ./debug traces/"},
    .groups = OPTIONS_SYMBOLS,
    .run = run_symbolize,
};
REGISTER(command, symbolize);
