/* Used by the viewer and by the SVG exporter. */
#include "tool/analysis/call_tree/flame_layout.h"

#include <stdlib.h>

static struct flame lay_out_boxes(const struct tree *tree, uint32_t top, double min_weight) {
    struct flame flame = {};
    double offsets[FLAME_DEPTH_LIMIT + 2] = {};
    size_t depth = 0;
    uint32_t node = top;
    /* `depth` is relative to `top`, so the traversal has left its subtree when it returns to 0. */
    do {
        double weight = tree->nodes.items[node].total.value;
        bool visible = node == top || (weight > min_weight && depth <= FLAME_DEPTH_LIMIT);
        if (visible) {
            array_push(&flame.boxes, (struct flame_box){node, (uint32_t)depth, offsets[depth]});
            offsets[depth + 1] = offsets[depth];
        }
        flame.pruned |= !visible && weight > 0;
        offsets[depth] += weight;
        node = tree_get_next_node(tree, node, visible, &depth);
    } while (node && (ptrdiff_t)depth > 0);
    return flame;
}

static int compare_descending(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a < b) - (a > b);
}

struct flame flame_lay_out(const struct tree *tree, uint32_t top, double min_weight,
                           size_t max_boxes) {
    struct flame flame = lay_out_boxes(tree, top, min_weight);
    if (flame.boxes.count <= max_boxes)
        return flame;
    double *weights = memory_allocate(flame.boxes.count * sizeof *weights);
    for (size_t i = 0; i < flame.boxes.count; i++)
        weights[i] = tree->nodes.items[flame.boxes.items[i].node].total.value;
    qsort(weights, flame.boxes.count, sizeof *weights, compare_descending);
    min_weight = weights[max_boxes];
    memory_free(weights);
    array_free(&flame.boxes);
    return lay_out_boxes(tree, top, min_weight);
}
