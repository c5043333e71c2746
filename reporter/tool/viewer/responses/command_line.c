/* Formats a request as the equivalent command line. */
#include "tool/support/escape.h"
#include "tool/viewer/responses/response.h"

#include <stdlib.h>
#include <string.h>

static void print_paths(FILE *out, const struct dataset *dataset) {
    for (size_t i = 0; i < dataset->path_count; i++) {
        fputs(dataset->paths[i][0] == '-' && dataset->paths[i][1] ? " ./" : " ", out);
        escape_print_shell(out, dataset->paths[i]);
    }
}

/* Prints the options that select what the parameter `tab` shows. */
static void print_tab_options(FILE *out, const struct request_context *request) {
    const struct viewer_view *view = &request->view;
    const char *focus = parameters_get_value(view->parameters, "focus");
    if (*parameters_get_value(view->parameters, "by"))
        fprintf(out, " --by %s", grouping_names[request->grouping]);
    if (!*focus || view->base)
        return;
    char *pattern = parameters_unescape_pattern(view->model, focus);
    fputs(" --callers ", out);
    escape_print_shell(out, pattern);
    fputs(" --callees ", out);
    escape_print_shell(out, pattern);
    memory_free(pattern);
}

json_t *response_encode_command_line(const struct request_context *request, bool for_viewer) {
    const struct viewer_view *view = &request->view;
    bool for_leaks = strcmp(parameters_get_value(view->parameters, "tab"), "holders") == 0;
    char *text = nullptr;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return json_string("");
    if (for_viewer)
        fputs(view->base ? "heaptap view --base" : "heaptap view", out);
    else
        fputs(view->base ? "heaptap diff" : for_leaks ? "heaptap leaks" : "heaptap report", out);
    if (view->base && (for_viewer || !view->base_dataset->use_baseline_column))
        print_paths(out, view->base_dataset);
    print_paths(out, view->dataset);
    parameters_print_options(out, view->parameters, view->model);
    if (!for_leaks)
        fprintf(out, " --metric %s", metric_names[view->query.metric]);
    if (!for_viewer)
        print_tab_options(out, request);
    fclose(out);
    json_t *line = encode_text(text);
    free(text);
    return line;
}

json_t *response_build_command(struct request_context *request, struct error *) {
    return json_pack("{so}", "command", response_encode_command_line(request, false));
}
