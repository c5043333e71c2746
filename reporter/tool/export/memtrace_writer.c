#include "tool/export/memtrace_writer.h"

#include "shared/encoding/stack_path.h"

enum {
    VERSION = 2,
    HEADER_BYTES = 66,
    /* The limit on an event's names or code words, such that the event fits in an empty packet. */
    BODY_BYTES = 32000,
    PROCESS_NAME_BYTES = 4096,
    MAX_CODE_WORD_BYTES = 10,
};

struct ctf_buffer {
    size_t length;
    unsigned char bytes[CTF_PACKET_BYTES];
};

struct ctf_writer {
    FILE *out;
    struct model *model;
    uint64_t pid, start_us;
    uint64_t begin_us, time_us, first_id, next_id;
    struct ctf_buffer packet, event, words;
    ARRAY(bool) is_defined; /* by frame, whose id is its location code */
    /* A mirror of the reader's backtrace cache. A frame's slot is derived from its id. */
    uint32_t slot_frames[CTF_CACHE_SLOTS];
    uint16_t slot_next[CTF_CACHE_SLOTS];
    struct stack_path stack_path;
    size_t depth; /* the number of frames of `stack_path` that are encoded */
};

static void append_bytes(struct ctf_buffer *buffer, const void *bytes, size_t length) {
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
}

static void append_integer(struct ctf_buffer *buffer, uint64_t value, size_t length) {
    append_bytes(buffer, &value, length);
}

static void append_vint(struct ctf_buffer *buffer, uint64_t value) {
    size_t bytes = value < CTF_VINT_16 ? 1 : value <= UINT16_MAX ? 2 : value <= INT32_MAX ? 4 : 8;
    if (bytes > 1)
        append_integer(buffer, CTF_VINT_16 + bytes / 4, 1);
    append_integer(buffer, value, bytes);
}

static void append_string(struct ctf_buffer *buffer, const char *string, size_t limit) {
    append_bytes(buffer, string, strnlen(string, limit));
    append_integer(buffer, 0, 1);
}

static void flush_packet(struct ctf_writer *writer) {
    struct ctf_buffer *packet = &writer->packet;
    size_t length = packet->length;
    packet->length = 0;
    append_integer(packet, CTF_MAGIC, 4);
    append_integer(packet, length * 8, 4);
    append_integer(packet, writer->begin_us, 8);
    append_integer(packet, writer->time_us, 8);
    append_integer(packet, 0, 4);
    append_integer(packet, VERSION, 2);
    append_integer(packet, writer->pid, 8);
    append_integer(packet, CTF_NO_CHECK, 4);
    append_integer(packet, 0, 8);
    append_integer(packet, writer->first_id, 8);
    append_integer(packet, writer->next_id, 8);
    if (length > HEADER_BYTES)
        fwrite(packet->bytes, 1, length, writer->out);
    writer->first_id = writer->next_id;
}

/* Appends an event header and the body in `writer->event` to the packet. */
static void commit_event(struct ctf_writer *writer, unsigned kind, uint64_t time_ns) {
    uint64_t time_us = writer->start_us + time_ns / 1000;
    time_us = time_us > writer->time_us ? time_us : writer->time_us;
    if (writer->packet.length + 4 + writer->event.length >= CTF_PACKET_BYTES ||
        time_us - writer->begin_us > CTF_TIME_MASK) {
        flush_packet(writer);
        writer->begin_us = time_us;
    }
    writer->time_us = time_us;
    append_integer(&writer->packet, (uint64_t)kind << CTF_TIME_BITS | (time_us & CTF_TIME_MASK), 4);
    append_bytes(&writer->packet, writer->event.bytes, writer->event.length);
    writer->event.length = 0;
}

struct ctf_writer *ctf_writer_new(FILE *out, struct model *model, const struct process *process,
                                  double rate) {
    struct ctf_writer *writer = memory_allocate(sizeof *writer);
    writer->out = out;
    writer->model = model;
    writer->pid = process->pid;
    writer->start_us = writer->begin_us = writer->time_us = process->start_ns / 1000;
    writer->packet.length = HEADER_BYTES;
    append_bytes(&writer->event, &rate, sizeof rate);
    append_integer(&writer->event, (uint64_t)CTF_WORD_BYTES * 8, 1);
    append_string(&writer->event, model_get_string(model, process->program), PROCESS_NAME_BYTES);
    append_string(&writer->event, model_get_string(model, process->hostname), PROCESS_NAME_BYTES);
    append_string(&writer->event, "", 0); /* OCaml's runtime parameters */
    append_integer(&writer->event, writer->pid, 8);
    append_string(&writer->event, "", 0); /* a context */
    commit_event(writer, CTF_INFO, 0);
    flush_packet(writer);
    return writer;
}

static uint64_t clamp(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

/* Each frame is defined once, so its names are written in full, not as move-to-front indexes. */
static void define_frame(struct ctf_writer *writer, uint32_t id, uint64_t time_ns) {
    array_extend(&writer->is_defined, id + 1);
    if (writer->is_defined.items[id])
        return;
    writer->is_defined.items[id] = true;
    struct model *model = writer->model;
    struct frame frame = model->frames.items[id];
    size_t count = frame.location_count ? clamp(frame.location_count, UINT8_MAX) : 1;
    size_t name_bytes = (BODY_BYTES / count - CTF_LOCATION_BYTES) / 2 - 1;
    append_integer(&writer->event, id, 8);
    append_integer(&writer->event, count, 1);
    for (size_t i = 0; i < count; i++) {
        struct location location =
            model->locations.items[frame.location_count ? frame.first_location + i : 0];
        append_integer(
            &writer->event,
            clamp(location.line, CTF_LINE_MASK) |
                clamp(location.first_column, CTF_FIRST_COLUMN_MASK) << CTF_FIRST_COLUMN_SHIFT |
                clamp(location.last_column, CTF_LAST_COLUMN_MASK) << CTF_LAST_COLUMN_SHIFT |
                (uint64_t)CTF_NEW_NAME << CTF_FILE_SHIFT |
                (uint64_t)CTF_NEW_NAME << CTF_FUNCTION_SHIFT,
            CTF_LOCATION_BYTES);
        uint32_t file = location.file ? location.file : model->modules.items[frame.module].path;
        append_string(&writer->event, model_get_string(model, file), name_bytes);
        append_string(&writer->event,
                      model_get_string(model, model_intern_frame_name(model, id, i)), name_bytes);
    }
    commit_event(writer, CTF_LOCATION, time_ns);
}

static bool has_new_frames(const struct ctf_writer *writer) {
    return writer->depth < writer->stack_path.nodes.count;
}

static uint32_t peek_new_frame(const struct ctf_writer *writer) {
    return writer->model->nodes.items[writer->stack_path.nodes.items[writer->depth]].frame;
}

/* Encodes the rest of `stack_path` into `words`, up to BODY_BYTES. Returns the word count. */
static size_t encode_new_frames(struct ctf_writer *writer, uint64_t time_ns) {
    size_t count = 0;
    writer->words.length = 0;
    for (uint16_t slot = 0;
         has_new_frames(writer) && writer->words.length + MAX_CODE_WORD_BYTES <= BODY_BYTES;
         count++) {
        uint32_t frame = peek_new_frame(writer);
        writer->depth++;
        slot = writer->slot_next[slot] = frame % CTF_CACHE_SLOTS;
        unsigned word = (unsigned)slot << 2, run = 0;
        if (writer->slot_frames[slot] != frame) {
            define_frame(writer, frame, time_ns);
            writer->slot_frames[slot] = frame;
            append_integer(&writer->words, word | CTF_MISS, 2);
            append_integer(&writer->words, frame, 8);
            continue;
        }
        for (; run < UINT8_MAX && has_new_frames(writer) &&
               writer->slot_frames[writer->slot_next[slot]] == peek_new_frame(writer);
             run++) {
            writer->depth++;
            slot = writer->slot_next[slot];
        }
        append_integer(&writer->words,
                       word | (run > 1 ? CTF_HIT_AND_RUN
                               : run   ? CTF_HIT_AND_ONE
                                       : CTF_HIT),
                       2);
        if (run > 1)
            append_integer(&writer->words, run, 1);
    }
    return count;
}

uint64_t ctf_write_allocation(struct ctf_writer *writer, uint64_t time_ns,
                              const struct ctf_allocation *allocation) {
    size_t prefix = writer->depth =
        stack_path_set(&writer->stack_path, writer->model, allocation->stack);
    size_t word_count = encode_new_frames(writer, time_ns);
    writer->stack_path.nodes.count = writer->depth;
    append_vint(&writer->event, allocation->words);
    append_vint(&writer->event, allocation->samples);
    append_integer(&writer->event, allocation->source, 1);
    append_vint(&writer->event, prefix);
    append_integer(&writer->event, word_count, 2);
    append_bytes(&writer->event, writer->words.bytes, writer->words.length);
    commit_event(writer, CTF_ALLOCATION, time_ns);
    return writer->next_id++;
}

void ctf_write_change(struct ctf_writer *writer, uint64_t time_ns, enum ctf_kind kind,
                      uint64_t object) {
    append_vint(&writer->event, writer->next_id - 1 - object);
    commit_event(writer, kind, time_ns);
}

void ctf_writer_finish(struct ctf_writer *writer) {
    flush_packet(writer);
    array_free(&writer->is_defined);
    stack_path_free(&writer->stack_path);
    memory_free(writer);
}
