/* Encodes and decodes random graphs, and compares their analysis with a naive implementation. */
#include "tool/graph/decoder.h"
#include "tool/graph/dominators.h"
#include "tool/graph/holders.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { PROCESS = 1, SMALL_BLOCK_COUNT = 40, LARGE_BLOCK_COUNT = 1500, MAX_ROOTS = 3 };
constexpr uint32_t NO_NODE = UINT32_MAX;

static struct graph_chunks chunks;
static struct graph_encoder encoder;
static struct model *model;
static struct graph graph;
static struct error error;
static uint64_t dropped_sequence;

static void store_chunk(struct graph_encoder *from, const unsigned char *chunk, size_t length) {
    assert_in_range(length, 2, GRAPH_CHUNK_BYTES);
    if (from->position - 1 != dropped_sequence)
        graph_chunks_add(&chunks, PROCESS,
                         &(struct event){EVENT_GRAPH, .payload = {chunk, length}});
}

static int free_graph(void **) {
    graph_free(&graph);
    graph_chunks_free(&chunks);
    model_free(model);
    graph = (struct graph){};
    model = nullptr;
    return 0;
}

static void begin_graph(void) {
    free_graph(nullptr);
    model = model_new();
    model_add_process(model,
                      &(struct process){.pid = 7, .program = model_intern_string(model, "app")});
    encoder.emit = store_chunk;
    dropped_sequence = UINT64_MAX;
    graph_encoder_begin(&encoder);
}

static bool decode_graph(void) {
    return graph_decode(&graph, model, &chunks, &error);
}

/* Edges lead to the next block, to one nearby, or anywhere, which gives trees of all depths. */
static void make_random_graph(uint64_t max_blocks) {
    uint64_t blocks = 1 + (uint64_t)random() % max_blocks, min_edges = (uint64_t)random() % 2;
    uint64_t max_distance = random() % 2 ? blocks : 12;
    long max_edges = 2 + random() % 3;
    begin_graph();
    for (uint32_t root = random() % (MAX_ROOTS + 1); root > 0; root--) {
        graph_encoder_start_root(&encoder, ROOT_STACK, root, "worker");
        for (long edges = 1 + random() % 2; edges > 0; edges--)
            graph_encoder_add_root_edge(&encoder, (uint64_t)random() % blocks);
    }
    graph_encoder_start_blocks(&encoder);
    for (uint64_t block = 0; block < blocks; block++) {
        graph_encoder_add_block(&encoder, (uint64_t)random() % (blocks + MAX_ROOTS), 0);
        for (uint64_t edges = min_edges + random() % max_edges; edges > 0; edges--) {
            uint64_t step =
                random() % 2 ? 1
                             : blocks * max_distance + random() % max_distance - max_distance / 3;
            graph_encoder_add_edge(&encoder, (block + step) % blocks);
        }
    }
    graph_encoder_end(&encoder, INCOMPLETE_NONE);
    assert_true(decode_graph());
}

struct node_set {
    bool has[LARGE_BLOCK_COUNT + MAX_ROOTS + 1];
    uint32_t count;
};

/* The nodes that `start` leads to without passing `excluded`. */
static struct node_set find_reachable(uint32_t start, uint32_t excluded) {
    if (start > LARGE_BLOCK_COUNT + MAX_ROOTS)
        abort();
    struct node_set set = {.count = start != excluded};
    uint32_t queue[sizeof set.has] = {start};
    set.has[start] = start != excluded;
    for (uint32_t i = 0; i < set.count; i++) {
        FOR_EDGES (&graph, queue[i], edge) {
            uint32_t target = graph.edges.items[edge];
            if (target != excluded && !set.has[target])
                set.has[queue[set.count++] = target] = true;
        }
    }
    return set;
}

/* Removing a node makes exactly its subtree in the dominator tree unreachable. */
static void dominators_match_their_definition(void **) {
    srandom(1);
    for (int round = 0; round < 2000; round++) {
        make_random_graph(round % 50 ? SMALL_BLOCK_COUNT : LARGE_BLOCK_COUNT);
        struct dominator_tree tree = dominators_find(&graph);
        assert_int_equal(tree.count, find_reachable(graph_get_super_root(&graph), NO_NODE).count);
        for (uint32_t index = 1; index < tree.count; index++) {
            assert_true(tree.dominators[index] < index);
            struct node_set remaining =
                                find_reachable(graph_get_super_root(&graph), tree.nodes[index]),
                            dominated_set = {};
            for (uint32_t other = 0; other < tree.count; other++) {
                dominated_set.has[other] =
                    other == index || dominated_set.has[tree.dominators[other]];
                assert_true(dominated_set.has[other] != remaining.has[tree.nodes[other]]);
            }
        }
        dominators_free(&tree);
    }
}

static void each_lost_structure_has_one_direct_block(void **) {
    srandom(2);
    for (int round = 0; round < 1500; round++) {
        make_random_graph(SMALL_BLOCK_COUNT);
        struct reachability result = reachability_find(&graph);
        struct node_set reachable = find_reachable(graph_get_super_root(&graph), NO_NODE),
                        covered = reachable;
        for (uint32_t block = 0; block < graph_count_blocks(&graph); block++) {
            assert_int_equal(result.reach[block] == BLOCK_REACHABLE, reachable.has[block]);
            if (result.reach[block] != BLOCK_LOST_DIRECT)
                continue;
            struct node_set reached = find_reachable(block, NO_NODE);
            for (uint32_t other = 0; other < graph_count_blocks(&graph); other++) {
                assert_false(reached.has[other] && other != block &&
                             result.reach[other] == BLOCK_LOST_DIRECT);
                covered.has[other] |= reached.has[other];
            }
        }
        assert_null(memchr(covered.has, false, graph_count_blocks(&graph)));
        reachability_free(&result);
    }
}

/* Block sizes overlap the node indexes, to detect confusion of the two in a holder's kind. */
static void holders_retain_what_they_dominate(void **) {
    srandom(4);
    struct query query;
    query_init(&query);
    for (int round = 0; round < 1500; round++) {
        make_random_graph(SMALL_BLOCK_COUNT);
        struct heap heap = {graph, .contexts = (uint32_t[SMALL_BLOCK_COUNT]){}, .query = &query};
        struct holders holders = holders_find(&heap);
        struct node_set all = find_reachable(graph_get_super_root(&graph), NO_NODE);
        uint64_t retained_count = 0;
        for (uint32_t id = holders.first; id; id = holders.nodes.items[id].next_sibling) {
            const struct holder_node *holder = &holders.nodes.items[id];
            assert_true(all.has[holder->node]);
            for (uint32_t other = 0; other < graph_get_super_root(&graph); other++)
                assert_true(other == holder->node ||
                            find_reachable(graph_get_super_root(&graph), other).has[holder->node]);
            uint64_t dominated =
                all.count - find_reachable(graph_get_super_root(&graph), holder->node).count;
            if (holder->node < graph_count_blocks(&graph))
                assert_true(holder->retained.count >= dominated);
            else
                assert_int_equal(holder->retained.count, dominated - 1);
            retained_count += holder->retained.count;
        }
        assert_int_equal(retained_count, all.count - graph.roots.count - 1);
        array_free(&holders.nodes);
    }
    query_free(&query);
}

/* A doubly linked list whose every item points to one more block, which a global points to. */
static void encode_long_list(uint64_t length) {
    graph_encoder_start_globals(&encoder, &(struct graph_module){"/bin/app", "ab12"});
    graph_encoder_add_global(&encoder, 0x4010, 0);
    for (uint64_t i = 0; i < length; i++)
        graph_encoder_add_global(&encoder, 0x5000, length);
    graph_encoder_start_blocks(&encoder);
    for (uint64_t i = 0; i <= length; i++) {
        graph_encoder_add_block(&encoder, i, UINT64_MAX - 3 * i);
        if (i == length)
            break;
        graph_encoder_add_edge(&encoder, i + 1);
        graph_encoder_add_edge(&encoder, i ? i - 1 : 0);
        graph_encoder_add_edge(&encoder, length);
    }
}

static void a_long_list_spans_chunks_and_needs_no_recursion(void **) {
    enum { LENGTH = 300000 };
    begin_graph();
    encode_long_list(LENGTH);
    graph_encoder_end(&encoder, INCOMPLETE_NONE);
    assert_true(decode_graph());
    assert_int_equal(graph.roots.count, 2);
    assert_string_equal(model_get_string(model, graph.roots.items[0].name), "app+0x4010");
    for (uint32_t i = 0; i < LENGTH; i++) {
        assert_int_equal(graph.sizes.items[i], i);
        assert_int_equal(graph.samples.items[i].id, UINT64_MAX - 3 * (uint64_t)i);
        assert_int_equal(graph.edges.items[graph.first_edge.items[i]], i + 1);
        assert_int_equal(graph.edges.items[graph.first_edge.items[i] + 2], LENGTH);
    }
    struct dominator_tree tree = dominators_find(&graph);
    for (uint32_t index = 1; index < tree.count; index++)
        assert_int_equal(
            tree.dominators[index],
            tree.nodes[index] == LENGTH || tree.nodes[index] == LENGTH + 2 ? 0 : index - 1);
    dominators_free(&tree);
}

/* Block 0 is reachable, and the last block lost. The edges between alternate in kind. */
static void ambiguous_edges_span_chunks_and_make_blocks_possibly_lost(void **) {
    enum { LENGTH = 100000 };
    begin_graph();
    graph_encoder_start_root(&encoder, ROOT_STACK, 1, "main");
    graph_encoder_add_ambiguous_edge(&encoder, 0);
    graph_encoder_add_root_edge(&encoder, 0);
    graph_encoder_start_blocks(&encoder);
    for (uint64_t i = 0; i <= LENGTH; i++) {
        graph_encoder_add_block(&encoder, 8, 0);
        (i % 2 ? graph_encoder_add_edge : graph_encoder_add_ambiguous_edge)(&encoder,
                                                                            (i + 1) % LENGTH);
    }
    graph_encoder_end(&encoder, INCOMPLETE_NONE);
    assert_true(decode_graph());
    struct reachability result = reachability_find(&graph);
    assert_int_equal(result.reach[0], BLOCK_REACHABLE);
    for (uint32_t block = 1; block < LENGTH; block++)
        assert_int_equal(result.reach[block], BLOCK_POSSIBLY_LOST);
    assert_int_equal(result.reach[LENGTH], BLOCK_LOST_DIRECT);
    reachability_free(&result);
}

static void a_missing_chunk_or_end_yields_no_graph(void **) {
    for (int with_end = 0; with_end < 2; with_end++) {
        begin_graph();
        dropped_sequence = with_end ? 3 : UINT64_MAX;
        encode_long_list(30000);
        if (with_end)
            graph_encoder_end(&encoder, INCOMPLETE_NONE);
        assert_false(decode_graph());
        assert_non_null(strstr(error.text, "app (pid 7): the scan did not finish"));
    }
}

static void a_later_graph_replaces_an_earlier_one(void **) {
    begin_graph();
    encode_long_list(5);
    graph_encoder_end(&encoder, INCOMPLETE_NONE);
    graph_encoder_begin(&encoder);
    encode_long_list(2);
    graph_encoder_end(&encoder, INCOMPLETE_NO_PTRACE);
    assert_true(decode_graph());
    assert_int_equal(graph_count_blocks(&graph), 3);
    assert_int_equal(graph.incomplete_reason, INCOMPLETE_NO_PTRACE);
}

static void corrupt_chunks_are_rejected_or_yield_a_valid_graph(void **) {
    srandom(3);
    int rejected_count = 0;
    for (int round = 0; round < 3000; round++) {
        begin_graph();
        encode_long_list(6);
        graph_encoder_end(&encoder, INCOMPLETE_NONE);
        byte_array *bytes = &chunks.by_process.items[PROCESS];
        for (size_t offset = 0, length; offset < bytes->count; offset += sizeof length + length) {
            memcpy(&length, bytes->items + offset, sizeof length);
            if (random() % 2)
                bytes->items[offset + sizeof length + (size_t)random() % length] ^= 1
                                                                                    << random() % 8;
        }
        if (!decode_graph()) {
            rejected_count++;
            continue;
        }
        for (uint32_t node = 0; node < graph_get_super_root(&graph); node++)
            FOR_EDGES (&graph, node, edge)
                assert_true(graph.edges.items[edge] < graph_count_blocks(&graph));
    }
    assert_in_range(rejected_count, 1000, 2900);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dominators_match_their_definition),
        cmocka_unit_test(each_lost_structure_has_one_direct_block),
        cmocka_unit_test(holders_retain_what_they_dominate),
        cmocka_unit_test(a_long_list_spans_chunks_and_needs_no_recursion),
        cmocka_unit_test(ambiguous_edges_span_chunks_and_make_blocks_possibly_lost),
        cmocka_unit_test(a_missing_chunk_or_end_yields_no_graph),
        cmocka_unit_test(a_later_graph_replaces_an_earlier_one),
        cmocka_unit_test(corrupt_chunks_are_rejected_or_yield_a_valid_graph),
    };
    return cmocka_run_group_tests(tests, nullptr, free_graph);
}
