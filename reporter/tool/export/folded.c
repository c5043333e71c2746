/* Writes folded stacks: "outer;inner WEIGHT", or "outer;inner BEFORE AFTER" with a base. */
#include "shared/core/printable.h"
#include "tool/analysis/call_tree/tree.h"
#include "tool/export/exporter.h"

#include <math.h>
#include <string.h>

/* The format has no escapes, so characters that a parser would treat as syntax are replaced. */
static uint32_t sanitize_name(struct model *model, uint32_t string_id, bool starts_line) {
    const struct interned_string *name = &model->strings.items[string_id];
    if (name->length == 0)
        return model_intern_string(model, "[unknown]");
    byte_array sanitized = {};
    printable_append(&sanitized, name->bytes, name->length);
    unsigned char *first = sanitized.items, *end = first + sanitized.count;
    for (unsigned char *byte = first; byte < end; byte++)
        *byte = *byte == ';' ? ':' : *byte;
    /* "worker 2" would look like a weight, "# " like a comment; edge spaces would be trimmed. */
    while (end > first && ((end[-1] >= '0' && end[-1] <= '9') || end[-1] == '.'))
        end--;
    if (end > first && end[-1] == ' ')
        end[-1] = '_';
    if (starts_line &&
        (first[0] == ' ' || (first[0] == '#' && (sanitized.count == 1 || first[1] == ' '))))
        first[0] = '_';
    string_id = model_intern_bytes(model, (const char *)first, sanitized.count);
    array_free(&sanitized);
    return string_id;
}

/* Writes 15 significant digits at most, without an exponent, which flamegraph.pl cannot parse. */
static void write_weight(FILE *out, double weight) {
    char text[400];
    int decimals = weight == round(weight) ? 0 : (int)fmax(1, 14 - floor(log10(weight)));
    int length = snprintf(text, sizeof text, "%.*f", decimals, weight);
    while (decimals > 0 && text[length - 1] == '0')
        length--;
    fprintf(out, " %.*s", length - (text[length - 1] == '.'), text);
}

static void write_line(FILE *out, const struct tree *tree, bool keeps_fractions, uint32_t node,
                       const void *stack, size_t length) {
    double after = tree->nodes.items[node].self.value;
    double before = tree->before.count > 0 ? tree->before.items[node].self.value : 0;
    if (!keeps_fractions) {
        after = round(after);
        before = round(before);
    }
    if (after == 0 && before == 0)
        return;
    fwrite(stack, 1, length, out);
    if (tree->before.count > 0)
        write_weight(out, before);
    write_weight(out, after);
    fputc('\n', out);
}

static void write_tree(FILE *out, const struct tree *tree, bool keeps_fractions) {
    write_line(out, tree, keeps_fractions, 0, "[no stack]", strlen("[no stack]"));
    uint32_t *sanitized_ids = memory_allocate(tree->model->strings.count * sizeof *sanitized_ids);
    byte_array line = {};
    array_reserve(&line, 1);
    ARRAY(size_t) lengths = {}; /* of the line, by depth */
    array_push(&lengths, 0);
    size_t depth = 0;
    for (uint32_t node = 0; (node = tree_get_next_node(tree, node, true, &depth));) {
        array_extend(&lengths, depth + 1);
        line.count = lengths.items[depth - 1];
        if (depth > 1)
            array_push(&line, ';');
        uint32_t name = tree->nodes.items[node].name;
        if (!sanitized_ids[name])
            sanitized_ids[name] = sanitize_name(tree->model, name, false);
        uint32_t sanitized_id =
            depth == 1 ? sanitize_name(tree->model, name, true) : sanitized_ids[name];
        const struct interned_string *sanitized = &tree->model->strings.items[sanitized_id];
        byte_array_append(&line, sanitized->bytes, sanitized->length);
        lengths.items[depth] = line.count;
        write_line(out, tree, keeps_fractions, node, line.items, line.count);
    }
    array_free(&lengths);
    array_free(&line);
    memory_free(sanitized_ids);
}

static bool write_folded(const struct export_job *job, FILE *out, struct error *error) {
    struct tree_options options = {job->query};
    const struct profile *profile = export_get_metric_profile(job, job->inputs, error);
    if (!profile ||
        (job->base && !(options.base = export_get_metric_profile(job, job->base, error))))
        return false;
    struct tree *tree = tree_new(profile, &options);
    /* Estimates are rounded, but the weights of folded input may have any unit. */
    write_tree(out, tree, !(profile->capabilities & CAPABILITY_COUNTS));
    tree_free(tree);
    return true;
}

static const struct exporter folded = {
    .name = "folded",
    .suffixes = ".folded .collapsed",
    .differential = true,
    .write = write_folded,
};
REGISTER(exporter, folded);
