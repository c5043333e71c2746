/* `heaptap dump`: every event, one per line, as text or JSON. */
#include "shared/encoding/dump_line.h"
#include "tool/cli/framework/command.h"
#include "tool/report/report.h"
#include "tool/support/escape.h"
#include "tool/support/output_file.h"
#include "tool/support/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct dumper {
    struct sink sink;
    struct dump_writer writer;
    bool saw_block;
};

static void append_json_string(byte_array *line, const struct interned_string *text) {
    char *literal = escape_to_json_source(text->bytes, text->length);
    byte_array_append(line, literal, strlen(literal));
    free(literal);
}

static void dump_event(struct sink *sink, const struct event *event) {
    struct dumper *dumper = (struct dumper *)sink;
    dumper->saw_block |= event->kind == EVENT_ALLOC;
    dump_format_line(&dumper->writer, event);
    fwrite_unlocked(dumper->writer.line.items, 1, dumper->writer.line.count, stdout);
}

static bool run_dump(struct invocation *invocation, struct error *error) {
    struct input_options options = invocation_get_input_options(invocation);
    if (isatty(STDOUT_FILENO))
        options.progress = nullptr;
    else
        output_file_enlarge_buffer(stdout);
    struct inputs *inputs =
        inputs_open(invocation->operands, invocation->operand_count, &options, error);
    if (!inputs)
        return false;
    struct dumper dumper = {
        {dump_event},
        {inputs_get_model(inputs), &invocation->query,
         invocation_get_value(invocation, "json") ? append_json_string : nullptr}};
    bool succeeded = inputs_replay(inputs, &invocation->query, true, &dumper.sink, error);
    if (succeeded)
        report_print_unmatched_names(inputs_get_model(inputs), &invocation->query);
    if (succeeded && !dumper.saw_block && query_has_filters(&invocation->query))
        print_notice("the filter matches nothing");
    dump_writer_free(&dumper.writer);
    inputs_close(inputs);
    return succeeded;
}

static const struct command dump = {
    .name = "dump",
    .order = 110,
    .operands = "INPUT...",
    .summary = "Print every event, one per line",
    .description = "Each line has the time in seconds, the event type, its process, thread and "
                   "task, and then the event's fields. Filters select blocks; other events are "
                   "always printed. A snapshot or live-mode trace contains only its live blocks.",
    .examples = {"heaptap dump heaptap.server.4242.htap",
                 "heaptap dump --json --size 1M.. heaptap.server.4242.htap"},
    .options = {{"json", 0, nullptr, "Print one JSON object per line"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_dump,
};
REGISTER(command, dump);
