#include "tool/import/memtrace_stacks.h"

/* Three bytes can encode 256 frames, so the file's size does not bound the depth. */
enum { DEPTH_LIMIT = 1 << 20 };

/* The frame of a code that has no debug information, and is omitted from stacks. */
constexpr uint32_t NO_FRAME = UINT32_MAX;

/* OCaml's integers have 63 bits. */
constexpr uint64_t CODE_MASK = UINT64_MAX >> 1;

struct recent_file {
    uint32_t name;
    uint32_t functions[CTF_NEW_NAME];
    uint32_t function_count;
};

/* A backtrace that has been decoded: the first `start` entries of the one before, then new ones. */
struct backtrace_delta {
    uint64_t signature; /* of its codes, thread and source */
    uint32_t start, end;
    uint32_t first_code; /* of the new ones, in `new_codes` */
    uint32_t source;
};

struct ctf_stacks {
    struct ctf_codes *codes;
    uint32_t thread;
    /* These three are indexed by depth, and have an entry for the empty stack. */
    ARRAY(uint64_t) signatures; /* of the last backtrace decoded, up to each depth */
    ARRAY(uint64_t) path;       /* the codes of the last delta applied */
    ARRAY(uint32_t) nodes;      /* its stacks, as far as they have been looked up */
    ARRAY(struct backtrace_delta) deltas;
    ARRAY(uint64_t) new_codes;
    size_t consumed_count, applied_count;
    struct recent_file files[CTF_NEW_NAME];
    uint32_t file_count;
    uint16_t slot_next[CTF_CACHE_SLOTS];
    uint64_t slot_codes[CTF_CACHE_SLOTS];
};

void ctf_codes_free(struct ctf_codes *codes) {
    array_free(&codes->entries);
    hash_index_free(&codes->index);
    memory_free(codes->slots);
}

/* Returns the frame of `code`. If `code` is undefined, defines it as `frame` unless that is 0. */
static uint32_t intern_code(struct ctf_codes *codes, uint64_t code, uint32_t frame) {
    struct hash_probe probe = hash_index_probe(&codes->index, hash_integer(code));
    for (uint32_t id; (id = hash_index_find_next(&codes->index, &probe));)
        if (codes->entries.items[id - 1].code == code)
            return codes->entries.items[id - 1].frame;
    if (frame) {
        array_push(&codes->entries, (struct ctf_code){code, frame});
        hash_index_add(&codes->index, &probe, (uint32_t)codes->entries.count);
    }
    return frame;
}

struct ctf_stacks *ctf_stacks_new(struct ctf_codes *codes, uint32_t thread) {
    struct ctf_stacks *stacks = memory_allocate(sizeof *stacks);
    stacks->codes = codes;
    stacks->thread = thread;
    array_extend(&stacks->signatures, 1);
    array_extend(&stacks->path, 1);
    array_extend(&stacks->nodes, 1);
    return stacks;
}

void ctf_stacks_free(struct ctf_stacks *stacks) {
    if (!stacks)
        return;
    array_free(&stacks->signatures);
    array_free(&stacks->path);
    array_free(&stacks->deltas);
    array_free(&stacks->new_codes);
    array_free(&stacks->nodes);
    memory_free(stacks);
}

bool ctf_stacks_verify_cache(const struct ctf_stacks *stacks, uint16_t slot, uint16_t next,
                             uint64_t code) {
    return slot == CTF_NO_CHECK || (slot < CTF_CACHE_SLOTS && stacks->slot_next[slot] == next &&
                                    stacks->slot_codes[slot] == (code & CODE_MASK));
}

/* Moves entry `index` of a move-to-front list to the front. Each entry starts with its name. A new
 * name inherits the other fields of the entry that it evicts, which version 1 writers rely on. */
static bool read_name(struct model *model, struct ctf_cursor *cursor, void *list, uint32_t *count,
                      size_t entry_bytes, size_t index) {
    bool is_new = index == CTF_NEW_NAME;
    if (is_new) {
        *count += *count < CTF_NEW_NAME;
        index = *count - 1;
    } else if (index >= *count) {
        return false;
    }
    unsigned char *entries = list, entry[sizeof(struct recent_file)];
    memcpy(entry, entries + index * entry_bytes, entry_bytes);
    memmove(entries + entry_bytes, entries, index * entry_bytes);
    memcpy(entries, entry, entry_bytes);
    if (is_new)
        *(uint32_t *)list = model_intern_string(model, ctf_read_string(cursor));
    return true;
}

const char *ctf_stacks_read_location(struct ctf_stacks *stacks, struct ctf_cursor *cursor) {
    struct model *model = stacks->codes->model;
    uint64_t code = ctf_read(cursor, 8) & CODE_MASK;
    size_t count = ctf_read(cursor, 1);
    struct location locations[UINT8_MAX];
    struct recent_file *file = &stacks->files[0];
    for (size_t i = 0; i < count; i++) {
        uint64_t word = ctf_read(cursor, CTF_LOCATION_BYTES);
        if (!read_name(model, cursor, stacks->files, &stacks->file_count, sizeof *file,
                       word >> CTF_FILE_SHIFT & CTF_NEW_NAME) ||
            !read_name(model, cursor, file->functions, &file->function_count, sizeof(uint32_t),
                       word >> CTF_FUNCTION_SHIFT))
            return "a location refers to a name that was never defined";
        locations[i] = (struct location){
            .function = file->functions[0],
            .file = file->name,
            .line = word & CTF_LINE_MASK,
            .first_column = word >> CTF_FIRST_COLUMN_SHIFT & CTF_FIRST_COLUMN_MASK,
            .last_column = word >> CTF_LAST_COLUMN_SHIFT & CTF_LAST_COLUMN_MASK,
        };
    }
    uint32_t frame = count > 0 ? model_intern_named_frame(model, locations, count) : NO_FRAME;
    if (intern_code(stacks->codes, code, frame) != frame)
        return "a location is defined twice, differently";
    return nullptr;
}

static inline uint64_t extend_signature(uint64_t signature, uint64_t code) {
    return ((signature << 31 | signature >> 33) + code + 1) * 0x9e3779b97f4a7c15ULL;
}

static inline struct ctf_context_slot *get_slot(const struct ctf_codes *codes, size_t slot_index) {
    return &codes->slots[slot_index & (codes->slot_count - 1)];
}

const char *ctf_stacks_read_backtrace(struct ctf_stacks *stacks, struct ctf_cursor *input,
                                      uint64_t prefix, size_t word_count, enum source source) {
    /* After a backtrace that the writer truncated, `prefix` may exceed the known frames. The new
     * codes then have no known depth and are dropped, but still update the cache. */
    bool has_valid_prefix = prefix < stacks->signatures.count;
    size_t start = has_valid_prefix ? prefix + 1 : stacks->signatures.count, count = 0;
    size_t first_code = stacks->new_codes.count;
    struct ctf_cursor cursor = *input;
    uint64_t signature = stacks->signatures.items[start - 1];
    for (size_t slot = 0; word_count > 0 && !cursor.overrun; word_count--) {
        size_t word = ctf_read(&cursor, 2), run = word & 3;
        slot = stacks->slot_next[slot] = (uint16_t)(word >> 2);
        if (run == CTF_HIT_AND_RUN) {
            run = ctf_read(&cursor, 1);
        } else if (run == CTF_MISS) {
            stacks->slot_codes[slot] = ctf_read(&cursor, 8) & CODE_MASK;
            run = 0;
        }
        if (start + count + run > DEPTH_LIMIT)
            return "a stack is deeper than the limit of 1,048,576 frames";
        array_reserve(&stacks->signatures, start + count + run + 1);
        array_reserve(&stacks->new_codes, first_code + count + run + 1);
        uint64_t *signatures = stacks->signatures.items + start;
        uint64_t *codes = stacks->new_codes.items + first_code;
        for (;; slot = stacks->slot_next[slot]) {
            uint64_t code = codes[count] = stacks->slot_codes[slot];
            signatures[count++] = signature = extend_signature(signature, code);
            if (run-- == 0)
                break;
        }
    }
    count = has_valid_prefix ? count : 0;
    stacks->signatures.count = start + count;
    stacks->new_codes.count += count;
    signature = extend_signature(stacks->signatures.items[start + count - 1],
                                 (uint64_t)stacks->thread << 8 | source);
    array_push(&stacks->deltas,
               (struct backtrace_delta){signature, (uint32_t)start, (uint32_t)(start + count),
                                        (uint32_t)first_code, source});
    if (stacks->codes->slots)
        __builtin_prefetch(get_slot(stacks->codes, signature >> 32));
    *input = cursor;
    return nullptr;
}

/* Updates `path` to the last consumed backtrace. In reverse order, each depth is set only once. */
static void apply_deltas(struct ctf_stacks *stacks) {
    if (stacks->applied_count == stacks->consumed_count)
        return;
    size_t depth = stacks->deltas.items[stacks->consumed_count - 1].end;
    array_reserve(&stacks->path, depth);
    stacks->path.count = depth;
    for (size_t i = stacks->consumed_count; i-- > stacks->applied_count;) {
        const struct backtrace_delta *delta = &stacks->deltas.items[i];
        for (; depth > delta->start; depth--)
            stacks->path.items[depth - 1] =
                stacks->new_codes.items[delta->first_code + depth - 1 - delta->start];
    }
    stacks->nodes.count = stacks->nodes.count < depth ? stacks->nodes.count : depth;
    stacks->applied_count = stacks->consumed_count;
}

/* False if a code was never defined. */
static bool find_nodes(struct ctf_stacks *stacks) {
    apply_deltas(stacks);
    while (stacks->nodes.count < stacks->path.count) {
        uint32_t frame = intern_code(stacks->codes, stacks->path.items[stacks->nodes.count], 0);
        uint32_t node = stacks->nodes.items[stacks->nodes.count - 1];
        if (!frame)
            return false;
        array_push(&stacks->nodes,
                   frame == NO_FRAME ? node : model_intern_node(stacks->codes->model, node, frame));
    }
    return true;
}

static inline struct ctf_context_slot *find_context_slot(const struct ctf_codes *codes,
                                                         uint64_t signature) {
    for (size_t slot_index = signature >> 32;; slot_index++) {
        struct ctf_context_slot *slot = get_slot(codes, slot_index);
        if (slot->signature == signature || !slot->context_id)
            return slot;
    }
}

static void grow_context_table(struct ctf_codes *codes) {
    struct ctf_context_slot *old = codes->slots;
    size_t old_slot_count = codes->slot_count;
    codes->slot_count = old_slot_count ? old_slot_count * 2 : 1024;
    codes->slots = memory_allocate(codes->slot_count * sizeof *old);
    for (size_t i = 0; i < old_slot_count; i++)
        if (old[i].context_id)
            *find_context_slot(codes, old[i].signature) = old[i];
    memory_free(old);
}

/* Interning each frame takes several times as long as decoding it, so contexts are cached by the
 * backtrace's 64-bit signature. Among a million distinct backtraces, the probability of any
 * collision is 1 in 30 million. */
uint32_t ctf_stacks_get_next_context(struct ctf_stacks *stacks) {
    struct ctf_codes *codes = stacks->codes;
    if (codes->used_slot_count * 2 >= codes->slot_count)
        grow_context_table(codes);
    const struct backtrace_delta *delta = &stacks->deltas.items[stacks->consumed_count++];
    uint64_t signature = delta->signature;
    struct ctf_context_slot *slot = find_context_slot(codes, signature);
    if (!slot->context_id && find_nodes(stacks)) {
        struct allocation_context context = {.stack = stacks->nodes.items[stacks->nodes.count - 1],
                                             .thread = stacks->thread,
                                             .source = (uint16_t)delta->source};
        *slot = (struct ctf_context_slot){signature, model_intern_context(codes->model, &context)};
        codes->used_slot_count++;
    }
    if (stacks->consumed_count == stacks->deltas.count) {
        apply_deltas(stacks);
        stacks->deltas.count = stacks->new_codes.count = 0;
        stacks->consumed_count = stacks->applied_count = 0;
    }
    return slot->context_id;
}
