/* `export --format svg`: a flame graph. Opened directly, it supports zoom and search (svg.js);
 * embedded as an image, it renders without the script. */
#include "shared/core/function_names.h"
#include "tool/analysis/attribution/distinct_labels.h"
#include "tool/analysis/call_tree/flame_layout.h"
#include "tool/analysis/findings.h"
#include "tool/export/exporter.h"
#include "tool/support/escape.h"

#include <math.h>
#include <string.h>

/* In pixels. svg.js reads the geometry from the document. */
enum {
    WIDTH = 1200,
    MARGIN = 12,
    GRAPH_WIDTH = WIDTH - 2 * MARGIN,
    ROW_HEIGHT = 18,
    LINE_HEIGHT = 17,
    HEADING_HEIGHT = 28
};
enum { MAX_BOXES = 20000, SHADE_COUNT = 6, MIN_LABEL_LENGTH = 24 };
/* The widths of the caption's text, in characters. */
enum { TITLE_COLUMNS = 56, NOTE_COLUMNS = 170 };
static const double min_pixels = 0.1, character_pixels = 6.7;

static const char script[] = {
#embed "svg.js" suffix(, )
    0};

static const char style[] =
    "text{font:11px ui-monospace,'DejaVu Sans Mono',monospace;fill:#1d2327}"
    ".caption text{font:12px system-ui,sans-serif;fill:#5d666c}"
    ".caption .heading{font-size:16px;font-weight:600;fill:#1d2327}.caption .warning{fill:#7a5200}"
    "#frames g{cursor:pointer}#frames rect{height:17px;stroke:#fcfcfb;stroke-width:.5}"
    "#frames g:hover rect{stroke:#1d2327}#frames .match rect{fill:#f6cd74}";

struct svg_writer {
    FILE *out;
    const struct tree *tree;
    const struct diff *diff; /* NULL without a base */
    enum metric metric;
    double root_weight;
    size_t top_pixels;
};

static const char *get_frame_colour(const struct svg_writer *writer, uint32_t node,
                                    const char *label) {
    static const char *const shades[SHADE_COUNT] = {"#cfe5e6", "#bddcdf", "#d5e6da",
                                                    "#c6dde8", "#dbe9e6", "#c4dfd6"};
    static const char *const changes[2][3] = {{"#d9e7f4", "#b4d1ec", "#8ab7e0"},
                                              {"#f7ddd5", "#f1bcad", "#e8957f"}};
    if (!writer->diff)
        return shades[hash_bytes(label, strlen(label)) % SHADE_COUNT];
    struct change change = tree_get_change(writer->tree, node, writer->diff);
    if (!change.significant)
        return "#e8e8e4";
    double fraction = fabs(change.delta.value) / fmax(change.before.value, change.after.value);
    return changes[change.delta.value > 0][(size_t)fmin(2, 3 * fraction)];
}

struct frame_values {
    char text[240];
};

/* Formats "7.8 MiB ±3%, 41.2%", followed in a diff by ", +1.0 MiB ±64.0 KiB". */
static struct frame_values format_values(const struct svg_writer *writer, uint32_t node) {
    const struct tree *tree = writer->tree;
    struct weight total = tree->nodes.items[node].total;
    struct frame_values values;
    int length = snprintf(values.text, sizeof values.text, "%s, %.1f%%",
                          weight_format_estimate(total, writer->metric).text,
                          100 * total.value / writer->root_weight);
    if (writer->diff) {
        struct change change = tree_get_change(tree, node, writer->diff);
        snprintf(values.text + length, sizeof values.text - (size_t)length, ", %s",
                 diff_format_change(&change, writer->metric).text);
    }
    return values;
}

/* Writes `text`, truncated with an ellipsis to `max_columns`. */
static void write_truncated(FILE *out, const char *text, size_t max_columns) {
    char *printable = escape_to_printable(text);
    char *last = printable, *cursor = printable;
    for (; *cursor && (max_columns > 0 || (*cursor & 0xc0) == 0x80); cursor++) {
        if ((*cursor & 0xc0) == 0x80)
            continue;
        /* From U+3000 on, most characters are two columns wide. */
        max_columns -= max_columns > 1 && (unsigned char)*cursor >= 0xe3 ? 2 : 1;
        last = cursor;
    }
    bool truncated = *cursor;
    if (truncated)
        *last = '\0';
    escape_print_markup(out, printable);
    fputs(truncated ? "…" : "", out);
    memory_free(printable);
}

static void write_frame(const struct svg_writer *writer, struct flame_box box, uint32_t label_id) {
    FILE *out = writer->out;
    struct model *model = writer->tree->model;
    const struct tree_node *node = &writer->tree->nodes.items[box.node];
    const char *name = box.node ? model_get_string(model, node->name) : "all";
    const char *label = box.node ? model_get_string(model, label_id) : name;
    const char *short_name = model_get_string(model, function_name_shorten(model, node->name));
    struct frame_values values = format_values(writer, box.node);
    double x = MARGIN + GRAPH_WIDTH * box.offset / writer->root_weight;
    double width = GRAPH_WIDTH * node->total.value / writer->root_weight;
    size_t y = writer->top_pixels + (size_t)box.depth * ROW_HEIGHT;

    fputs("<g", out);
    if (!strstr(name, label) || !strstr(name, short_name)) {
        fputs(" data-labels=\"", out);
        escape_print_markup(out, label);
        fputs("&#10;", out);
        escape_print_markup(out, strcmp(label, short_name) == 0 ? "" : short_name);
        fputc('"', out);
    }
    fputs("><title>", out);
    escape_print_markup(out, name);
    fprintf(out,
            " (%s)</title><rect x=\"%.3f\" y=\"%zu\" width=\"%.3f\" height=\"%d\" fill=\"%s\"/>",
            values.text, x, y, width, ROW_HEIGHT - 1, get_frame_colour(writer, box.node, label));
    size_t max_columns = (size_t)fmax(0, (width - 6) / character_pixels);
    if (max_columns >= 3) {
        fprintf(out, "<text x=\"%.1f\" y=\"%zu\">", x + 3, y + ROW_HEIGHT - 5);
        size_t needed = strlen(values.text) + 3;
        bool with_values = max_columns >= needed + strnlen(label, MIN_LABEL_LENGTH);
        write_truncated(out, label, with_values ? max_columns - needed : max_columns);
        if (with_values)
            fprintf(out, " <tspan opacity=\".7\">(%s)</tspan>", values.text);
        fputs("</text>", out);
    }
    fputs("</g>\n", out);
}

static void write_frames(const struct svg_writer *writer, const struct flame *flame) {
    struct model *model = writer->tree->model;
    labeled_name_list labels = {};
    for (size_t i = 0; i < flame->boxes.count; i++) {
        uint32_t name = writer->tree->nodes.items[flame->boxes.items[i].node].name;
        array_push(&labels, (struct labeled_name){name, function_name_shorten(model, name)});
    }
    labels_make_distinct(model, &labels, true);
    for (size_t i = 0; i < labels.count; i++)
        write_frame(writer, flame->boxes.items[i], labels.items[i].label);
    array_free(&labels);
}

/* Keeps both ends of a long title: paths often differ only at one of them. */
static void write_title(FILE *out, const char *title) {
    size_t length = strlen(title);
    if (length <= TITLE_COLUMNS) {
        escape_print_markup(out, title);
        return;
    }
    const char *tail = title + length - TITLE_COLUMNS / 2;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    write_truncated(out, title, TITLE_COLUMNS / 2);
    escape_print_markup(out, tail);
}

static void write_heading(const struct svg_writer *writer, const char *title) {
    FILE *out = writer->out;
    fprintf(out, "<text class=\"heading\" x=\"%d\" y=\"26\">", MARGIN);
    write_title(out, title);
    fprintf(out, ": %s, ", weight_get_metric_title(writer->metric));
    if (writer->diff)
        fprintf(out, "%s → ",
                weight_format_value(writer->diff->total.before.value, writer->metric).text);
    fprintf(out, "%s</text>\n",
            weight_format_estimate(writer->tree->nodes.items[0].total, writer->metric).text);
}

/* Appends `notes` to `lines`, wrapped at NOTE_COLUMNS, and frees them. */
static void add_wrapped_lines(finding_list *lines, finding_list notes) {
    for (size_t i = 0; i < notes.count; i++)
        for (const char *rest = notes.items[i].text; *rest; rest += *rest == ' ') {
            size_t length = strnlen(rest, NOTE_COLUMNS);
            const char *space = rest[length] ? memrchr(rest + 1, ' ', length) : nullptr;
            length = space ? (size_t)(space - rest) : length;
            while ((rest[length] & 0xc0) == 0x80)
                length++;
            findings_add(lines, notes.items[i].kind, "%.*s", (int)length, rest);
            rest += length;
        }
    array_free(&notes);
}

static finding_list list_caption_lines(const struct svg_writer *writer,
                                       const struct export_job *job, bool pruned) {
    finding_list lines = {}, notes = {};
    if (writer->diff) {
        add_wrapped_lines(&lines, diff_list_findings(writer->diff, job->query));
        findings_add(&notes, FINDING_LIVE,
                     "Widths are from the newer input. Red grew, blue shrank, grey is within "
                     "sampling error.");
    } else if (writer->root_weight <= 0) {
        findings_add(&notes, FINDING_EMPTY, "This metric is zero; select another with --metric.");
    }
    if (query_has_filters(job->query))
        findings_add(&notes, FINDING_LIVE, "Only %s", query_get_string(job->query));
    if (pruned)
        findings_add(&notes, FINDING_LIVE,
                     "The smallest frames are omitted, and counted in their callers.");
    add_wrapped_lines(&lines, notes);
    add_wrapped_lines(&lines, export_list_warnings(job));
    return lines;
}

static void write_caption(const struct svg_writer *writer, const char *title,
                          const finding_list *lines) {
    write_heading(writer, title);
    for (size_t i = 0; i < lines->count; i++) {
        fprintf(writer->out, "<text%s x=\"%d\" y=\"%zu\">",
                lines->items[i].kind <= FINDING_EMPTY ? " class=\"warning\"" : "", MARGIN,
                HEADING_HEIGHT + (i + 1) * LINE_HEIGHT);
        escape_print_markup(writer->out, lines->items[i].text);
        fputs("</text>\n", writer->out);
    }
    fprintf(writer->out, "<text id=\"search\" x=\"%d\" y=\"%zu\" text-anchor=\"end\"/>\n",
            WIDTH - MARGIN, writer->top_pixels - 6);
}

static void write_document(FILE *out, const struct export_job *job, const struct tree *tree,
                           const struct diff *diff) {
    double root_weight = tree->nodes.items[0].total.value;
    struct flame flame = flame_lay_out(tree, 0, root_weight * min_pixels / GRAPH_WIDTH, MAX_BOXES);
    struct svg_writer writer = {out, tree, diff, job->query->metric, root_weight};
    finding_list lines = list_caption_lines(&writer, job, flame.pruned);
    writer.top_pixels = HEADING_HEIGHT + (lines.count + 1) * LINE_HEIGHT + 6;
    size_t rows = 0;
    for (size_t i = 0; root_weight > 0 && i < flame.boxes.count; i++)
        rows = flame.boxes.items[i].depth >= rows ? flame.boxes.items[i].depth + 1 : rows;
    size_t height = writer.top_pixels + rows * ROW_HEIGHT + MARGIN;
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" "
            "width=\"%d\" height=\"%zu\" viewBox=\"0 0 %d %zu\">\n<style>%s</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fcfcfb\"/>\n<g class=\"caption\">\n",
            WIDTH, height, WIDTH, height, style);
    write_caption(&writer, job->title, &lines);
    fprintf(out, "</g>\n<g id=\"frames\"%s>\n", flame.pruned ? " class=\"pruned\"" : "");
    if (root_weight > 0)
        write_frames(&writer, &flame);
    fprintf(out, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
    array_free(&lines);
    array_free(&flame.boxes);
}

static bool write_svg(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_metric_profile(job, job->inputs, error);
    if (!profile)
        return false;
    struct tree_options options = {.query = job->query, .every_stack = job->base != nullptr};
    struct diff *diff = nullptr;
    if (job->base) {
        enum grouping grouping;
        options.base = export_get_metric_profile(job, job->base, error);
        if (options.base && grouping_parse(nullptr, profile, &grouping, error))
            diff = diff_new(options.base, profile, job->query, grouping, error);
        if (!diff)
            return false;
    }
    struct tree *tree = tree_new(profile, &options);
    write_document(out, job, tree, diff);
    tree_free(tree);
    diff_free(diff);
    return true;
}

static const struct exporter svg = {
    .name = "svg",
    .suffixes = ".svg",
    .next_step = "Open it in a browser",
    .differential = true,
    .write = write_svg,
};
REGISTER(exporter, svg);
