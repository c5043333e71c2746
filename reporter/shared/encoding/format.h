/* The constants of the .htap format, which docs/trace-format.md describes. */
#pragma once
#include "shared/encoding/varint.h"
#include "shared/pipeline/profile.h"

#include <libdeflate.h>

#define TRACE_MAGIC "\x89HTAP\r\n\x1a"

enum {
    TRACE_MAGIC_BYTES = 8,
    TRACE_HEADER_BYTES = 32,
    TRACE_VERSION = 2,
    CHUNK_HEADER_BYTES = 24,
    CHUNK_CHECKED_BYTES = 20, /* the header without its checksum */
    CHUNK_COLUMNS = 7,
    /* The last column has no stored length, so readers that predate it ignore its bytes. */
    EXTENSION_COLUMN = CHUNK_COLUMNS - 1,

    /* A reader treats larger values as corruption. */
    CHUNK_LIMIT_BYTES = 32 << 20,
    STRING_LIMIT_BYTES = 16 << 20,
    STACK_DEPTH_LIMIT = (1 << 20) + 1024,
    TABLE_LIMIT = 1 << 27,
};

/* Sizes and times stay below these, so that no sum of two overflows. */
constexpr uint64_t QUANTITY_LIMIT = (1ULL << 62) + 1;
constexpr uint64_t TIME_LIMIT_NS = 1ULL << 62;

/* `header` is followed by the chunk's body. */
static inline uint32_t compute_chunk_checksum(const unsigned char *header, size_t stored_bytes) {
    return libdeflate_crc32(libdeflate_crc32(0, header, CHUNK_CHECKED_BYTES),
                            header + CHUNK_HEADER_BYTES, stored_bytes);
}

enum chunk_kind {
    CHUNK_SECTION = 1,
    CHUNK_DEFINITIONS,
    CHUNK_NODES,
    CHUNK_CONTEXTS,
    CHUNK_EVENTS,
    CHUNK_OVERVIEW,
    CHUNK_TOTALS,
    CHUNK_CHECKPOINT_END,
    CHUNK_EXTRA,
    /* Since version 2: */
    CHUNK_SUMMARY,
    CHUNK_PARTITION_END,
    CHUNK_LINK,
    CHUNK_MEMBER,
    CHUNK_KIND_END
};

enum compression { COMPRESSION_NONE, COMPRESSION_DEFLATE };
enum section_kind { SECTION_STREAM, SECTION_CHECKPOINT, SECTION_SYMBOLS, SECTION_CONTINUATION };

/* A section holds one process's stream or checkpoint, or symbols for frames. It has its own ids. A
 * continuation is a checkpoint and the events after it, so that it needs no earlier section. */
struct section_header {
    enum section_kind kind;
    unsigned flags, capabilities;
    uint64_t uid;
    /* Only in a continuation: */
    uint64_t sequence_number; /* 1 + that of the section that it continues; a stream has 0 */
    uint32_t initial_thread_count;
};

/* A fixed chunk has one of these structs in column 0, uncompressed, so that it can be overwritten
 * in place. */
enum { FIXED_CHUNK_PREFIX_BYTES = CHUNK_HEADER_BYTES + EXTENSION_COLUMN };

/* CHUNK_LINK, the second chunk of a continuation. */
struct section_link {
    uint64_t stream_offset;                   /* the total length of all earlier sections */
    uint64_t previous_offset, previous_bytes; /* where the previous section was written */
};

struct member_totals {
    struct estimate allocated, short_lived;
};

/* CHUNK_MEMBER, which precedes the sections of a file that counts toward a process tree's size
 * limit. It has what the other processes need in order to remove the file. */
struct tree_member {
    uint64_t tag; /* a hash of the tree's id and the file's name */
    uint32_t pid;
    uint32_t flags;            /* PROCESS_REMOVED and PROCESS_PARTIAL_TOTALS */
    uint64_t process_count;    /* 1 unless PROCESS_REMOVED */
    uint64_t start_ns, end_ns; /* Unix time. `end_ns` and `totals` are 0 until the process ends */
    struct member_totals totals;
};
enum { MEMBER_CHUNK_BYTES = FIXED_CHUNK_PREFIX_BYTES + sizeof(struct tree_member) };

/* A little-endian number. */
static inline uint64_t read_fixed(const unsigned char *bytes, size_t length) {
    uint64_t number = 0;
    while (length > 0)
        number = number << 8 | bytes[--length];
    return number;
}

/* The length of the chunk at `header`, including that header. */
static inline size_t get_chunk_size(const unsigned char *header) {
    return CHUNK_HEADER_BYTES + read_fixed(header + 4, 4);
}

enum definition {
    DEFINE_STRING,
    DEFINE_MODULE,
    DEFINE_FRAME,
    DEFINE_PROCESS,
    DEFINE_THREAD,
    DEFINE_THREAD_NAME,
    DEFINE_ATTACHMENT,
    DEFINE_ARCHITECTURE,
    DEFINITION_KIND_COUNT
};

enum { DEFINITION_RECORDS, DEFINITION_STRINGS, DEFINITION_OFFSETS, DEFINITION_LOCATIONS };
enum { NODE_CODES, NODE_FRAMES, NODE_PARENTS };
enum { CONTEXT_CODES, CONTEXT_STACKS, CONTEXT_FIELDS };
enum { EVENT_TAGS, EVENT_CONTEXTS, EVENT_SIZES, EVENT_IDS, EVENT_TIMES, EVENT_FIELDS };
enum { TOTAL_CONTEXTS, TOTAL_SAMPLES, TOTAL_VALUES };

/* The fields of a context that are stored. The others equal those of the previous context. */
enum context_code {
    CONTEXT_HAS_STACK = 1, /* otherwise it is the next node that ends a chain */
    CONTEXT_HAS_THREAD = 2,
    CONTEXT_HAS_KIND = 4,    /* rate, source and flags */
    CONTEXT_HAS_STRINGS = 8, /* task, class and value */
};
