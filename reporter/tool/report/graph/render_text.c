/* Renders leaks and holders as text. */
#include "tool/report/graph/render.h"
#include "tool/support/escape.h"
#include "tool/support/intern.h"

/* Limits on the tree below a holder. MIN_CHILD_PERCENT is of the holder's retained bytes. */
enum { MIN_CHILD_PERCENT = 5, MAX_CHILDREN = 4, MAX_LEVELS = 4 };

struct formatted_total {
    char text[96];
};

/* "7.8 MiB in 2,000 blocks" */
static struct formatted_total format_total(struct block_total total) {
    struct formatted_total formatted;
    snprintf(formatted.text, sizeof formatted.text, "%s in %s",
             format_size((double)total.bytes).text, format_blocks(total.count).text);
    return formatted;
}

static void print_string(FILE *out, const struct heap *heap, uint32_t string_id) {
    escape_print(out, model_get_string(heap->graph.model, string_id));
}

static void print_omitted(FILE *out, size_t count, uint64_t bytes) {
    if (count > 0)
        fprintf(out, "  and %s more: %s\n", format_count((double)count).text,
                format_size((double)bytes).text);
}

uint32_t graph_intern_leak_name(struct model *model, const struct leak *leak) {
    if (leak->stack[0])
        return leak->stack[0];
    return intern_format(model, "blocks of %s B with no sampled stack",
                         format_count((double)leak->size).text);
}

static void print_leak(FILE *out, struct heap *heap, const struct leak *leak, bool brief) {
    fprintf(out, "%s  %s", brief ? "" : "\n", format_total(leak->total).text);
    if (leak->direct.count && leak->indirect.count)
        fprintf(out, ", %s direct", format_count((double)leak->direct.count).text);
    else if (leak->direct.count || leak->indirect.count)
        fputs(leak->direct.count ? ", direct" : ", indirect", out);
    fputs(brief ? ": " : "\n      ", out);
    print_string(out, heap, graph_intern_leak_name(heap->graph.model, leak));
    for (size_t depth = 1; !brief && depth < LEAK_STACK_DEPTH && leak->stack[depth]; depth++) {
        fputs("\n      ", out);
        print_string(out, heap, leak->stack[depth]);
    }
    if (leak->likely_site) {
        fputs(brief ? "; " : "\n      ", out);
        fputs("the sampled ones of that size are from ", out);
        print_string(out, heap, leak->likely_site);
    }
    fputc('\n', out);
}

uint32_t graph_intern_leak_summary(const struct heap *heap, const struct leaks *leaks) {
    struct model *model = heap->graph.model;
    const struct leak_list *lost = &leaks->lost;
    if (leaks->outcome == LEAKS_FOUND)
        return intern_format(model, "Lost: %s (direct %s, indirect %s)",
                             format_total(lost->total).text, format_total(lost->direct).text,
                             format_total(lost->indirect).text);
    if (leaks->outcome == LEAKS_INCONCLUSIVE)
        return model_intern_string(model,
                                   "Inconclusive: the leak check could not cover all blocks.");
    if (query_has_filters(heap->query))
        return model_intern_string(model, "No leaks among the blocks that pass the filter.");
    return intern_format(model, "No leaks: nothing %sis lost, of %s.",
                         leaks->suppressed.count ? "that is not suppressed " : "",
                         format_blocks(leaks->examined_count).text);
}

/* Returns whether an entry has no stack. */
static bool print_leak_list(FILE *out, struct heap *heap, const struct leak_list *list,
                            bool brief) {
    bool lacks_stack = false;
    for (size_t i = 0; i < list->entries.count; i++) {
        print_leak(out, heap, &list->entries.items[i], brief);
        lacks_stack |= !list->entries.items[i].stack[0];
    }
    if (!brief && list->omitted_count > 0)
        fputc('\n', out);
    print_omitted(out, list->omitted_count, list->omitted.bytes);
    return lacks_stack;
}

void graph_print_suppressions(FILE *out, const struct leaks *leaks) {
    fprintf(out, "\nSuppressed: %s\n", format_total(leaks->suppressed).text);
    for (size_t i = 0; i < leaks->suppressions.count; i++) {
        const struct suppression_result *result = &leaks->suppressions.items[i];
        fprintf(out, "  %s: leak:", format_total(result->total).text);
        escape_print(out, result->rule->pattern);
        fputc('\n', out);
    }
}

static void print_gaps(FILE *out, const struct leaks *leaks, bool brief) {
    struct coverage selected = {leaks->coverage.model};
    for (size_t i = brief ? leaks->first_graph_gap : 0; i < leaks->coverage.gaps.count; i++)
        array_push(&selected.gaps, leaks->coverage.gaps.items[i]);
    coverage_warning_list warnings = coverage_format_warnings(&selected);
    for (size_t i = 0; i < warnings.count; i++) {
        fputs(i == 0 && !brief ? "\nWarning: " : "Warning: ", out);
        escape_print(out, warnings.items[i].text);
        fputc('\n', out);
    }
    array_free(&warnings);
    coverage_free(&selected);
}

void graph_print_leaks(FILE *out, struct heap *heap, const struct leaks *leaks, bool brief) {
    fprintf(out, "%s\n",
            model_get_string(heap->graph.model, graph_intern_leak_summary(heap, leaks)));
    bool lacks_stack = print_leak_list(out, heap, &leaks->lost, brief);
    if (leaks->possibly_lost.total.count > 0) {
        fprintf(out,
                "%sPossibly lost: %s, reached only through a tagged, unaligned or one-past-the-end "
                "pointer, or an I/O ring\n",
                brief ? "" : "\n", format_total(leaks->possibly_lost.total).text);
        lacks_stack |= !brief && print_leak_list(out, heap, &leaks->possibly_lost, brief);
    }
    if (leaks->suppressions.count > 0)
        graph_print_suppressions(out, leaks);
    if (lacks_stack && !brief)
        fputs("\nSizes and counts are exact. Trace with --rate 1 for the stack of every block.\n",
              out);
    print_gaps(out, leaks, brief);
}

/* Returns the last node on a holder's line: a root's only child is printed on the root's line. */
static const struct holder_node *get_last_node_on_line(const struct holders *holders,
                                                       const struct holder_node *holder,
                                                       const struct root_path *path) {
    const struct holder_node *child = &holders->nodes.items[holder->first_child];
    return !path->shared && child->next_sibling == 0 ? child : holder;
}

static uint32_t append_step(struct model *model, uint32_t line, const struct block_group *group) {
    uint32_t label = block_group_intern_label(group, model);
    return intern_format(model, "%s -> %s", model_get_string(model, line),
                         model_get_string(model, label));
}

uint32_t graph_intern_holder_line(struct heap *heap, const struct holders *holders,
                                  const struct holder_node *holder, const struct root_path *path) {
    struct model *model = heap->graph.model;
    const struct holder_node *last = get_last_node_on_line(holders, holder, path);
    uint32_t line = heap_intern_root_name(heap, path->root);
    for (size_t i = 0; i < path->step_count; i++)
        line = append_step(model, line, &path->steps[i]);
    if (path->shared || last != holder)
        line = append_step(model, line, &last->group);
    return intern_format(model, "%s: %s%s", model_get_string(model, line),
                         format_size((double)holder->retained.bytes).text,
                         path->shared ? ", shared with other roots" : "");
}

static void print_children(FILE *out, struct heap *heap, const struct holders *holders,
                           const struct holder_node *parent, int level, uint64_t min_bytes) {
    const struct holder_node *nodes = holders->nodes.items;
    uint32_t id = parent->first_child;
    for (int count = 0; id && count < MAX_CHILDREN && level <= MAX_LEVELS; count++) {
        const struct holder_node *child = &nodes[id];
        if (child->retained.bytes < min_bytes && (count > 0 || level > 1))
            break;
        fprintf(out, "  %*s-> ", 4 * level, "");
        print_string(out, heap, block_group_intern_label(&child->group, heap->graph.model));
        fprintf(out, ": %s\n", format_size((double)child->retained.bytes).text);
        print_children(out, heap, holders, child, level + 1, min_bytes);
        id = child->next_sibling;
    }
}

void graph_print_holders(FILE *out, struct heap *heap, const struct holders *holders,
                         struct graph_print_options options) {
    fprintf(out, "Reachable%s: %s\n%s", query_has_filters(heap->query) ? ", and in the filter" : "",
            format_total(holders->total).text, options.brief || !holders->count ? "" : "\n");
    uint64_t omitted_bytes = holders->total.bytes;
    size_t count = 0;
    for (uint32_t id = holders->first; id && count < options.max_entries; count++) {
        const struct holder_node *holder = &holders->nodes.items[id];
        struct root_path path = holders_find_path(heap, holder);
        fputs("  ", out);
        print_string(out, heap, graph_intern_holder_line(heap, holders, holder, &path));
        fputc('\n', out);
        if (!options.brief)
            print_children(out, heap, holders, get_last_node_on_line(holders, holder, &path), 1,
                           holder->retained.bytes / 100 * MIN_CHILD_PERCENT);
        omitted_bytes -= holder->retained.bytes;
        id = holder->next_sibling;
    }
    print_omitted(out, holders->count - count, omitted_bytes);
    if (holders->sampled && !options.brief)
        fputs("\nSizes and counts are exact. Similar blocks are named after their samples.\n", out);
}

void graph_print_caveats(FILE *out, const struct heap *heap) {
    struct error reason;
    if (!graph_check_complete(&heap->graph, &reason)) {
        fputs("Leaks are unknown, and holders may be wrong: ", out);
        escape_print(out, reason.text);
        fputs(".\n", out);
    }
    if (heap->graphless_count > 0)
        fprintf(out, "Omitted: %s of the processes, which ended with no graph.\n",
                format_count(heap->graphless_count).text);
    if (heap->needs_samples && heap->graph.samples.count < graph_count_blocks(&heap->graph))
        fputs("Omitted: unsampled blocks, to which the filter cannot be applied.\n", out);
}
