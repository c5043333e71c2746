/* The encoding of a pointer graph in EVENT_GRAPH payloads (docs/graph.md).
 *
 * Each payload is one chunk: its position in the graph, its kind, then the fields of that kind.
 * Numbers are unsigned LEB128, and a string is its length and its bytes. A block is identified by
 * its index in address order, from 0. No addresses and no memory contents are stored. */
#pragma once
#include "shared/encoding/varint.h"

#include <stddef.h>
#include <stdint.h>

enum { GRAPH_VERSION = 1, GRAPH_CHUNK_BYTES = 60 * 1024, GRAPH_EXTENSION_BYTES = 4096 };

enum graph_chunk_kind {
    GRAPH_CHUNK_BEGIN,   /* version. Always at position 0, and replaces any earlier graph */
    GRAPH_CHUNK_GLOBALS, /* path, build id, file size, mtime; pairs: ELF address delta, block */
    GRAPH_CHUNK_ROOT,    /* enum root_kind, thread id, name; blocks */
    GRAPH_CHUNK_BLOCKS,  /* tokens. A block's edges may continue in the next chunk */
    GRAPH_CHUNK_END,     /* enum incomplete_reason */
    /* At any position but 0, where every reader skips this kind: enum graph_extension; its fields
     */
    GRAPH_CHUNK_EXTENSION = GRAPH_CHUNK_BEGIN,
};

enum graph_extension {
    /* Pointers that are tagged, unaligned or one past the end. Pairs, in source order: the increase
     * of the source (0 for a root, else 1 + a block), and the target as a delta from the source. */
    GRAPH_EXTENSION_AMBIGUOUS_EDGES,
};

/* A token is `value << TOKEN_BITS` plus one of these. Deltas restart from 0 in each chunk. */
enum graph_token {
    TOKEN_BLOCK,       /* the next block: its size */
    TOKEN_SAMPLE,      /* followed by its sample id, as a delta from the previous one */
    TOKEN_EDGE,        /* a block that it points into, as a delta from its own index */
    TOKEN_NEARBY_EDGE, /* the same, as a delta from the previous edge's target */
};
enum { TOKEN_BITS = 2 };

/* In the order in which a path from them is preferred. */
enum root_kind {
    ROOT_GLOBAL,
    ROOT_THREAD_LOCAL,
    ROOT_STACK,
    ROOT_REGISTERS,
    ROOT_MAPPING,
    ROOT_RUNTIME, /* glibc's memory for exited threads and for heaptap; with a name, the kernel's */
    ROOT_KIND_COUNT
};

/* Why a graph is incomplete. */
enum incomplete_reason {
    INCOMPLETE_NONE,
    INCOMPLETE_UNFINISHED,
    INCOMPLETE_NO_MEMORY,
    INCOMPLETE_NO_PROC,
    INCOMPLETE_NO_FORK,
    /* With the reasons above there is no graph; with those below, edges may be missing. */
    INCOMPLETE_NO_PTRACE,
    INCOMPLETE_NO_STOP,
    INCOMPLETE_UNREADABLE,
    INCOMPLETE_SHARED,
    INCOMPLETE_UNSEEN_FREES,
    INCOMPLETE_REASON_COUNT,
    INCOMPLETE_FIRST_PARTIAL = INCOMPLETE_NO_PTRACE
};

/* Encodes a graph chunk by chunk, in constant memory. */
struct graph_encoder {
    void (*emit)(struct graph_encoder *, const unsigned char *chunk, size_t length);

    /* Private; zero at first. */
    uint64_t position, block_count, last_value, last_target;
    /* When a chunk is full, the next one repeats its header. */
    size_t header_end, length;
    unsigned char bytes[GRAPH_CHUNK_BYTES];
    /* Ambiguous edges fill a second chunk at the same time. */
    uint64_t last_source;
    size_t extension_length;
    unsigned char extension_bytes[GRAPH_EXTENSION_BYTES];
};

struct graph_module {
    const char *path, *build_id;
    uint64_t file_bytes, modified_ns;
};

void graph_encoder_begin(struct graph_encoder *encoder);
/* Then call graph_encoder_add_global for each pointer, in address order. */
void graph_encoder_start_globals(struct graph_encoder *encoder, const struct graph_module *module);
void graph_encoder_add_global(struct graph_encoder *encoder, uint64_t elf_address, uint64_t target);
/* Then call graph_encoder_add_root_edge for each pointer. Equal arguments denote one root. */
void graph_encoder_start_root(struct graph_encoder *encoder, enum root_kind kind, uint32_t tid,
                              const char *name);
void graph_encoder_add_root_edge(struct graph_encoder *encoder, uint64_t target);
/* Then call graph_encoder_add_block for each block in order, each followed by its edges. */
void graph_encoder_start_blocks(struct graph_encoder *encoder);
/* `sample_id` is 0 for a block that was not sampled. */
void graph_encoder_add_block(struct graph_encoder *encoder, uint64_t size, uint64_t sample_id);
void graph_encoder_add_edge(struct graph_encoder *encoder, uint64_t target);
/* From the last block that was added, or from a root if there is none yet. */
void graph_encoder_add_ambiguous_edge(struct graph_encoder *encoder, uint64_t target);
void graph_encoder_end(struct graph_encoder *encoder, enum incomplete_reason reason);
