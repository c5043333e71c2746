/* Call site ids for script frames, which are frames of a language other than the native one. An id
 * stands for a copy of the frame's names, so it stays valid after the runtime has freed them. Any
 * thread may call inside a hook, but not under the call site mutex. */
#pragma once
#include "shared/core/model.h"
#include "shared/decoder/record.h"

enum text_encoding : uint8_t { TEXT_UTF8, TEXT_LATIN1, TEXT_UTF16, TEXT_UTF32 };

/* Only this many code units of a text are read. A longer one is stored with "..." after them. */
enum { SCRIPT_TEXT_LIMIT = 4096 };

struct script_text {
    const void *units;
    size_t length; /* in code units */
    enum text_encoding encoding;
};

struct script_frame {
    enum language language;
    struct script_text function, file; /* the qualified name; `file` may be empty */
    uint32_t line;                     /* 0 if unknown */
};

/* Returns the frame's call site id. Equal frames have one id, and only the first call for each
 * takes a lock. Once the names have reached their memory limit, a new frame is "[unnamed]". Returns
 * CALL_SITE_NONE if the lock times out or there is no memory. */
uint32_t script_frames_intern(const struct script_frame *frame);

/* A lock-free cache of ids, for a runtime that can identify a frame faster than it can fill a
 * struct script_frame. `key` must be a hash of all that determines the frame: an address alone is
 * not enough if the runtime can reuse it. A miss returns CALL_SITE_NONE. */
uint32_t script_frames_find_cached(uint64_t key);
void script_frames_cache(uint64_t key, uint32_t call_site);

/* Each returns `hash` combined with more data. Start with the enum language. */
uint64_t script_hash_words(uint64_t hash, uint64_t first, uint64_t second);
uint64_t script_hash_bytes(uint64_t hash, const void *bytes, size_t length);
uint64_t script_hash_text(uint64_t hash, const struct script_text *text);
