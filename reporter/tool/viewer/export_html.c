/* `export --format html`: the viewer's page, with the responses embedded for every request that
 * does not change the filter. It is here, not in export/, because it calls the viewer. */
#include "tool/export/exporter.h"
#include "tool/support/escape.h"
#include "tool/viewer/page.h"
#include "tool/viewer/responses/response.h"

#include <resolv.h>
#include <stdlib.h>
#include <string.h>

/* After base64 encoding and with the page added, this keeps the file under 2 MB. */
enum { MAX_COMPRESSED_BYTES = 1400 * 1000, MIN_ROWS = 8 };
static const struct response_limits initial_limits = {
    .frames = 8000, .rows = 200, .min_fraction = 1.0 / 5000};

static const struct parameter no_variant = {};

struct html_export {
    struct viewer_session *session;
    struct parameter_list parameters; /* common to all requests */
    struct response_limits limits;
    struct name_table names;
    json_t *responses;
};

static json_t *request_part(struct html_export *export, const char *part, const char *metric,
                            struct parameter variant, struct error *error) {
    struct parameter_list *parameters = &export->parameters;
    size_t common_count = parameters->count;
    parameters_add(parameters, "part", part);
    if (*metric)
        parameters_add(parameters, "metric", metric);
    if (variant.name)
        parameters_add(parameters, variant.name, variant.value);
    json_t *result =
        response_build(export->session, parameters, export->limits, &export->names, error);
    parameters->count = common_count;
    return result;
}

/* Stores one response under the key that assets/api.js looks up. `metric` is "" for a part that has
 * none. It is stored as a string, which is much smaller, and parsed only when displayed. */
static bool store_part(struct html_export *export, const char *part, const char *metric,
                       struct parameter variant, struct error *error) {
    json_t *result = request_part(export, part, metric, variant, error);
    json_t *response = result ? result : encode_error(error);
    char key[100], *text = json_dumps(response, ENCODE_FLAGS);
    snprintf(key, sizeof key, "%s %s %s", part, metric, variant.name ? variant.value : "");
    json_object_set_new(export->responses, key, json_string_nocheck(text));
    free(text);
    json_decref(response);
    return result != nullptr;
}

static const char *get_list_item(const json_t *summary, const char *list, size_t index) {
    return json_string_value(json_array_get(json_object_get(summary, list), index));
}

static bool has_tab(const json_t *summary, const char *name) {
    const char *tab;
    for (size_t i = 0; (tab = get_list_item(summary, "tabs", i)); i++)
        if (strcmp(tab, name) == 0)
            return true;
    return false;
}

/* Each loop uses one tree, which is built once and reweighted for each metric. A failed request
 * stores its error message, which its tab displays as it does with a server. */
static void store_tabs(struct html_export *export, const json_t *summary) {
    static const char *const table_tabs[] = {"functions", "paths", "histograms"};
    struct error error;
    const char *metric, *by;
    for (size_t i = 0; (metric = get_list_item(summary, "metrics", i)); i++) {
        store_part(export, "summary", metric, no_variant, &error);
        if (!has_tab(summary, "flame"))
            continue;
        store_part(export, "flame", metric, no_variant, &error);
        store_part(export, "flame", metric, (struct parameter){"invert", "1"}, &error);
    }
    for (size_t i = 0; (metric = get_list_item(summary, "metrics", i)); i++) {
        for (size_t k = 0; (by = get_list_item(summary, "groupings", k)); k++)
            store_part(export, "sites", metric, (struct parameter){"by", by}, &error);
        for (size_t k = 0; k < COUNT_OF(table_tabs); k++)
            if (has_tab(summary, table_tabs[k]))
                store_part(export, table_tabs[k], metric, no_variant, &error);
    }
}

/* Stores the responses that do not depend on the limits. */
static bool store_fixed_parts(struct html_export *export, const json_t *summary,
                              struct error *error) {
    store_part(export, "session", "", no_variant, error);
    if (has_tab(summary, "holders"))
        store_part(export, "graph", "", no_variant, error);
    return json_is_null(json_object_get(summary, "timeline")) ||
           store_part(export, "bands", "", no_variant, error);
}

static bool compress_responses(const struct html_export *export, byte_array *compressed,
                               struct error *error) {
    json_t *document =
        json_pack("{sOsO}", "names", export->names.entries, "responses", export->responses);
    char *text = json_dumps(document, ENCODE_FLAGS);
    json_decref(document);
    bool succeeded = text ? export_compress_gzip(text, strlen(text), compressed, error)
                          : error_set(error, "cannot serialize the viewer's data: out of memory");
    free(text);
    return succeeded;
}

/* Halves the number of frames and rows until the file is small enough. */
static bool store_within_limit(struct html_export *export, const json_t *summary,
                               byte_array *compressed, struct error *error) {
    for (;; export->limits.frames /= 2, export->limits.rows /= 2) {
        name_table_free(&export->names);
        export->names = name_table_new();
        store_tabs(export, summary);
        if (!compress_responses(export, compressed, error))
            return false;
        if (compressed->count <= MAX_COMPRESSED_BYTES || export->limits.rows <= MIN_ROWS)
            return true;
    }
}

static void write_page(FILE *out, const json_t *summary, const byte_array *compressed) {
    page_write_start(out);
    /* For clients that run no scripts: mail previews, search indexes, grep. */
    fputs("<noscript>\n", out);
    const json_t *findings = json_object_get(summary, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        fputs("<p>", out);
        escape_print_markup(
            out, json_string_value(json_object_get(json_array_get(findings, i), "text")));
        fputs("</p>\n", out);
    }
    size_t capacity = compressed->count / 3 * 4 + 5;
    char *base64 = memory_allocate(capacity);
    b64_ntop(compressed->items, compressed->count, base64, capacity);
    fprintf(out, "</noscript>\n<script id=\"responses\" type=\"text/plain\" data-metric=\"%s\">",
            json_string_value(json_object_get(summary, "metric")));
    fprintf(out, "%s</script>\n", base64);
    memory_free(base64);
    page_write_end(out);
}

static bool write_html(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_profile(job, job->inputs, error);
    const struct profile *base =
        profile && job->base ? export_get_profile(job, job->base, error) : nullptr;
    if (!profile || (job->base && !base))
        return false;
    struct parameter_list initial = {};
    struct viewer_session *session = viewer_session_new(&(struct input_options){}, &initial);
    struct html_export export = {session, {}, initial_limits, name_table_new(), json_object()};
    struct dataset dataset = {job->paths, job->path_count, false, job->inputs, profile};
    viewer_session_add_dataset(session, &dataset);
    parameters_add_query(&export.parameters, job->query);
    if (job->query->has_explicit_metric)
        parameters_add(&export.parameters, "metric", metric_names[job->query->metric]);
    if (job->base) {
        char *const *path = job->base_path ? (char *const *)&job->base_path : job->paths;
        dataset = (struct dataset){path, 1, !job->base_path, job->base, base};
        viewer_session_add_dataset(session, &dataset);
        parameters_add(&export.parameters, "base", "1");
        parameters_add(&initial, "base", "1");
    }
    byte_array compressed = {};
    json_t *summary = request_part(&export, "summary", "", no_variant, error);
    bool succeeded = summary && store_fixed_parts(&export, summary, error) &&
                     store_within_limit(&export, summary, &compressed, error);
    if (succeeded)
        write_page(out, summary, &compressed);
    array_free(&compressed);
    json_decref(summary);
    name_table_free(&export.names);
    json_decref(export.responses);
    parameters_free(&export.parameters);
    viewer_session_free(session);
    parameters_free(&initial);
    return succeeded;
}

static const struct exporter html = {
    .name = "html",
    .suffixes = ".html .htm",
    .next_step = "Open it in a browser",
    .differential = true,
    .write = write_html,
};
REGISTER(exporter, html);
