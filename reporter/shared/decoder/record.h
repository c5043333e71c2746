/* The records that application threads write into their ring buffers. Each starts and ends on a
 * multiple of 8 bytes. They outlive the process in its journal, so a change to a layout or to a
 * kind's number needs a new JOURNAL_MAGIC. */
#pragma once
#include <stdint.h>

enum record_kind {
    RECORD_ALLOC = 1,          /* block_record: a heap block */
    RECORD_ALLOC_CUSTOM,       /* block_record: a block of the program's own allocator */
    RECORD_ALLOC_CACHED_STACK, /* block_record: a heap block whose stack is `stack_id` */
    RECORD_FREE,               /* value_record: the sample id. All lower kinds are allocations */
    RECORD_CACHE_STACK, /* value_record: a new id for the last stack; 1 discards all earlier ids */
    RECORD_RATE,        /* value_record: the mean sample interval of the samples that follow */
    RECORD_MAP,         /* block_record with an address; `detail` is an enum map_change */
    RECORD_THREAD,      /* thread_record; `detail` is an enum thread_change */
    RECORD_SPAN_BEGIN,  /* text_record */
    RECORD_SPAN_END,    /* the header alone */
    RECORD_MARK,        /* text_record */
    RECORD_TASK,        /* task_record; `detail` is an enum task_transition */
    RECORD_MISUSE,      /* the header alone; `detail` is an enum misuse */
};

enum map_change {
    MAP_CHANGE_WRITABLE, /* a new anonymous mapping */
    MAP_CHANGE_RESERVED, /* a new anonymous mapping that is not writable yet */
    MAP_CHANGE_UNMAPPED,
    MAP_CHANGE_MOVED, /* the new address of what this thread's last MAP_CHANGE_UNMAPPED removed */
    MAP_CHANGE_MADE_WRITABLE,
    MAP_CHANGE_MADE_INACCESSIBLE,
};

enum thread_change { THREAD_CHANGE_START, THREAD_CHANGE_NAME, THREAD_CHANGE_END };

/* Call site ids with no address: no frame at all, and the marker of a truncated stack. */
enum { CALL_SITE_NONE, CALL_SITE_TRUNCATED };

/* Sample ids are reserved in ranges of this size. Ids of the first range are never samples. */
enum { SAMPLE_ID_RANGE = 4096, FIRST_SAMPLE_ID = SAMPLE_ID_RANGE };

enum { THREAD_NAME_BYTES = 16, API_TEXT_LIMIT = 1024 };

struct record {
    uint8_t kind, detail;
    uint16_t bytes;
    /* A stack is the outermost `shared_frame_count` call sites of this thread's last stack,
     * followed by the `new_frame_count` call sites that end the record. */
    union {
        uint16_t shared_frame_count, stack_id;
    };
    union {
        uint16_t new_frame_count, text_length;
    };
    uint64_t timestamp; /* of the processor's counter */
};

/* Consecutive records that are ready to be decoded. */
struct record_range {
    const unsigned char *next, *end;
};

struct value_record {
    struct record head;
    uint64_t value;
};

struct block_record {
    struct record head;
    uint64_t id_or_address, size;
    uint32_t call_sites[]; /* outermost first */
};

struct thread_record {
    struct record head;
    char name[THREAD_NAME_BYTES];
    uint32_t tid;
};

struct text_record {
    struct record head;
    char characters[];
};

struct task_record {
    struct record head;
    uint64_t id, parent_id;
    char name[];
};
