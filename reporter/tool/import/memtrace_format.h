/* The layout of memtrace's CTF traces, for the reader and the writer. It is little-endian. */
#pragma once
#include <stdint.h>
#include <string.h>

constexpr uint32_t CTF_MAGIC = 0xc1fc1fc1U;

enum {
    CTF_PACKET_BYTES = 32768,
    CTF_TIME_BITS = 25, /* an event header has these low bits of the time, below the kind */
    CTF_TIME_MASK = (1 << CTF_TIME_BITS) - 1,
    CTF_CACHE_SLOTS = 16384,
    CTF_NO_CHECK = 0xffff,
    CTF_NEW_NAME = 31, /* the length of a move-to-front list; as an index: a string follows */
};

enum ctf_kind {
    CTF_INFO,
    CTF_LOCATION,
    CTF_ALLOCATION,
    CTF_PROMOTION,
    CTF_COLLECTION,
    CTF_SHORT_BASE = 100, /* plus a length in words: one sample in the minor heap */
    CTF_SHORT_LAST = 116,
};

enum ctf_source { CTF_MINOR, CTF_MAJOR, CTF_EXTERNAL };

/* The low two bits of a backtrace's code word; the rest is a slot of the cache. */
enum ctf_tag { CTF_HIT, CTF_HIT_AND_ONE, CTF_HIT_AND_RUN, CTF_MISS };

/* The first byte of a variable-length integer, if it is not the value itself. */
enum { CTF_VINT_16 = 253, CTF_VINT_32, CTF_VINT_64 };

/* A source location is one word of 48 bits, with the line lowest. */
enum {
    CTF_LOCATION_BYTES = 6,
    CTF_LINE_MASK = 0xfffff,
    CTF_FIRST_COLUMN_SHIFT = 20,
    CTF_FIRST_COLUMN_MASK = 0xff,
    CTF_LAST_COLUMN_SHIFT = 28,
    CTF_LAST_COLUMN_MASK = 0x3ff,
    CTF_FILE_SHIFT = 38,
    CTF_FUNCTION_SHIFT = 43,
};

/* A read past `end` returns 0 and sets `overrun`, so one check covers an entire event. */
struct ctf_cursor {
    const unsigned char *next, *end;
    bool overrun;
};

static inline uint64_t ctf_read(struct ctf_cursor *cursor, size_t bytes) {
    uint64_t value = 0;
    if ((size_t)(cursor->end - cursor->next) < bytes) {
        cursor->overrun = true;
        cursor->next = cursor->end;
    } else {
        memcpy(&value, cursor->next, bytes);
        cursor->next += bytes;
    }
    return value;
}

/* Signed values come sign-extended. */
static inline uint64_t ctf_read_vint(struct ctf_cursor *cursor) {
    uint64_t first = ctf_read(cursor, 1);
    if (first < CTF_VINT_16)
        return first;
    if (first == CTF_VINT_16)
        return ctf_read(cursor, 2);
    if (first == CTF_VINT_32)
        return (uint64_t)(int64_t)(int32_t)ctf_read(cursor, 4);
    return ctf_read(cursor, 8);
}

static inline const char *ctf_read_string(struct ctf_cursor *cursor) {
    const unsigned char *start = cursor->next,
                        *end = memchr(start, 0, (size_t)(cursor->end - start));
    cursor->next = end ? end + 1 : cursor->end;
    cursor->overrun |= !end;
    return end ? (const char *)start : "";
}
