/* Reads the packets and events of memtrace's CTF traces, versions 1 to 3. A domain becomes a
 * thread, and object N becomes block N + 1. */
#include "tool/import/event_sorter.h"
#include "tool/import/import.h"
#include "tool/import/memtrace_stacks.h"

#include <math.h>

enum { NEWEST_VERSION = 3, DOMAIN_LIMIT = 4096, NODE_LIMIT = 1 << 27, BATCH_EVENTS = 64 };

/* Any later time would overflow in nanoseconds. */
constexpr uint64_t TIME_LIMIT_US = 1ULL << 53;

struct ctf_packet {
    uint64_t begin_us, end_us, pid, first_id, end_id, check_code;
    uint16_t version, domain, check_slot, check_next;
    struct ctf_cursor events;
};

struct ctf_domain {
    struct ctf_stacks *stacks;
    uint64_t time_us; /* of its last event */
    uint32_t thread;
};

struct ctf_event_batch {
    struct event events[BATCH_EVENTS];
    const unsigned char *starts[BATCH_EVENTS];
    size_t count;
};

struct ctf_reader {
    struct import import;
    struct ctf_codes codes;
    struct event_sorter sorter;
    ARRAY(struct ctf_domain) domains; /* by number; those not seen have no stacks */
    size_t domain_count;
    /* For each packet, the earliest time of those after it. Empty unless domains can overlap. */
    ARRAY(uint64_t) watermarks_us;
    struct ctf_packet first;
    double sample_bytes;
    uint64_t word_bytes, next_id, end_ns;
    size_t offset; /* of the packet or event being read */
    size_t skipped_packets, first_skipped_offset;
};

static const char *parse_packet(const struct input_file *file, size_t offset,
                                struct ctf_packet *packet) {
    const unsigned char *start = file->bytes + offset;
    struct ctf_cursor cursor = {start, file->bytes + file->length, false};
    if (ctf_read(&cursor, 4) != CTF_MAGIC && !cursor.overrun)
        return "invalid packet magic number";
    uint64_t bits = ctf_read(&cursor, 4);
    packet->begin_us = ctf_read(&cursor, 8);
    packet->end_us = ctf_read(&cursor, 8);
    ctf_read(&cursor, 4);
    packet->version = (uint16_t)ctf_read(&cursor, 2);
    if (!cursor.overrun && (packet->version == 0 || packet->version > NEWEST_VERSION))
        return "the memtrace format is not version 1, 2 or 3; a newer heaptap may read it";
    packet->pid = ctf_read(&cursor, 8);
    packet->domain = packet->version >= 3 ? (uint16_t)ctf_read(&cursor, 2) : 0;
    packet->check_slot = (uint16_t)ctf_read(&cursor, 2);
    packet->check_next = (uint16_t)ctf_read(&cursor, 2);
    packet->check_code = ctf_read(&cursor, 8);
    packet->first_id = ctf_read(&cursor, 8);
    packet->end_id = ctf_read(&cursor, 8);
    if (cursor.overrun || bits / 8 > file->length - offset)
        return "the file ends inside a packet";
    if (bits % 8 != 0 || start + bits / 8 < cursor.next || packet->begin_us > packet->end_us ||
        packet->end_us > TIME_LIMIT_US || packet->first_id > packet->end_id ||
        packet->end_id > INT64_MAX)
        return "a packet header has an invalid size, time range or id range";
    packet->events = (struct ctf_cursor){cursor.next, start + bits / 8, false};
    return nullptr;
}

static size_t get_offset(const struct ctf_reader *reader, const unsigned char *position) {
    return (size_t)(position - reader->import.file->bytes);
}

static const char *read_info(struct ctf_reader *reader) {
    const char *parse_error = parse_packet(reader->import.file, 0, &reader->first);
    if (parse_error)
        return parse_error;
    struct ctf_cursor *cursor = &reader->first.events;
    uint64_t kind = ctf_read(cursor, 4) >> CTF_TIME_BITS, rate_bits = ctf_read(cursor, 8);
    double rate = 0;
    memcpy(&rate, &rate_bits, sizeof rate);
    uint64_t word_bits = ctf_read(cursor, 1);
    const char *executable = ctf_read_string(cursor), *hostname = ctf_read_string(cursor);
    ctf_read_string(cursor);
    reader->first.pid = ctf_read(cursor, 8);
    if (kind != CTF_INFO || cursor->overrun)
        return "the first packet has no valid trace info event";
    if (!(rate >= 1e-15 && rate <= 1) || (word_bits != 32 && word_bits != 64))
        return "the sampling rate is not in [1e-15, 1], or the word size is not 32 or 64 bits";
    reader->word_bytes = word_bits / 8;
    reader->sample_bytes = (double)reader->word_bytes / rate;

    struct model *model = reader->import.model;
    struct process *process = &model->processes.items[reader->import.process];
    process->start_ns = reader->first.begin_us * 1000;
    process->pid = (uint32_t)reader->first.pid;
    process->program = model_intern_string(model, basename(executable));
    process->hostname = model_intern_string(model, hostname);
    if (rate < 1)
        process->rate_bytes = (uint64_t)llround(reader->sample_bytes);
    return nullptr;
}

static void compute_watermarks(struct ctf_reader *reader) {
    struct ctf_packet packet = reader->first;
    while (!parse_packet(reader->import.file, get_offset(reader, packet.events.end), &packet))
        array_push(&reader->watermarks_us, packet.begin_us);
    uint64_t earliest_us = TIME_LIMIT_US;
    for (size_t i = reader->watermarks_us.count; i-- > 0;) {
        uint64_t begin_us = reader->watermarks_us.items[i];
        reader->watermarks_us.items[i] = earliest_us;
        earliest_us = begin_us < earliest_us ? begin_us : earliest_us;
    }
}

static uint64_t get_relative_ns(const struct ctf_reader *reader, uint64_t time_us) {
    return time_us > reader->first.begin_us ? (time_us - reader->first.begin_us) * 1000 : 0;
}

static const char *read_allocation(struct ctf_reader *reader, const struct ctf_domain *domain,
                                   struct ctf_cursor *cursor, unsigned kind, struct block *block) {
    bool is_short = kind != CTF_ALLOCATION;
    uint64_t words = is_short ? kind - CTF_SHORT_BASE : ctf_read_vint(cursor);
    uint64_t samples = is_short ? 1 : ctf_read_vint(cursor);
    uint64_t source = is_short ? CTF_MINOR : ctf_read(cursor, 1);
    uint64_t prefix = ctf_read_vint(cursor);
    size_t word_count = is_short ? ctf_read(cursor, 1) : ctf_read(cursor, 2);
    double weight_bytes = (double)samples * reader->sample_bytes + 0.5;
    if (source > CTF_EXTERNAL)
        return "an allocation is from an unknown heap";
    if (words > IMPORT_BYTES_LIMIT / 8 || weight_bytes > (double)IMPORT_BYTES_LIMIT)
        return "an allocation is larger than the limit of 2^62 bytes";
    block->id = ++reader->next_id;
    block->size = words * reader->word_bytes;
    block->weight_bytes = (double)(int64_t)weight_bytes;
    return ctf_stacks_read_backtrace(domain->stacks, cursor, prefix, word_count,
                                     SOURCE_MINOR + source);
}

/* Appends the event to `batch`, unless it is a location. An allocation has no context yet. */
static const char *read_event(struct ctf_reader *reader, struct ctf_domain *domain,
                              struct ctf_packet *packet, struct ctf_event_batch *batch) {
    struct ctf_cursor *cursor = &packet->events;
    batch->starts[batch->count] = cursor->next;
    uint64_t header = ctf_read(cursor, 4);
    unsigned kind = (unsigned)(header >> CTF_TIME_BITS);
    uint64_t time_us = packet->begin_us + ((header - packet->begin_us) & CTF_TIME_MASK);
    struct event *event = &batch->events[batch->count];
    *event = (struct event){.thread = domain->thread, .time_ns = get_relative_ns(reader, time_us)};
    const char *parse_error = nullptr;
    if (time_us > packet->end_us || time_us < domain->time_us) {
        parse_error = "an event's time is out of order";
    } else if (kind == CTF_PROMOTION || kind == CTF_COLLECTION) {
        event->kind = kind == CTF_PROMOTION ? EVENT_PROMOTE : EVENT_FREE;
        event->block.id = reader->next_id - ctf_read_vint(cursor);
        if ((int64_t)event->block.id <= 0)
            parse_error = "an event refers to an object before the first";
    } else if (kind == CTF_ALLOCATION || (kind > CTF_SHORT_BASE && kind <= CTF_SHORT_LAST)) {
        event->kind = EVENT_ALLOC;
        event->block.allocation_time_ns = event->time_ns;
        parse_error = read_allocation(reader, domain, cursor, kind, &event->block);
    } else if (kind == CTF_LOCATION) {
        parse_error = ctf_stacks_read_location(domain->stacks, cursor);
    } else {
        parse_error = "an event is of an unknown kind";
    }
    if (cursor->overrun)
        return "an event runs past the end of its packet";
    domain->time_us = time_us;
    batch->count += !parse_error && kind != CTF_LOCATION;
    return parse_error;
}

static const char *read_batch(struct ctf_reader *reader, struct ctf_domain *domain,
                              struct ctf_packet *packet, uint64_t watermark_ns) {
    struct ctf_event_batch batch;
    batch.count = 0;
    const char *parse_error = nullptr;
    while (!parse_error && batch.count < BATCH_EVENTS && packet->events.next < packet->events.end)
        parse_error = read_event(reader, domain, packet, &batch);
    size_t emitted_count = 0;
    for (; emitted_count < batch.count; emitted_count++) {
        struct event *event = &batch.events[emitted_count];
        if (event->kind == EVENT_ALLOC &&
            !(event->block.context_id = ctf_stacks_get_next_context(domain->stacks))) {
            parse_error = "a stack uses a location that was never defined";
            break;
        }
        reader->end_ns = event->time_ns > reader->end_ns ? event->time_ns : reader->end_ns;
        event_sorter_add(&reader->sorter, event, watermark_ns);
    }
    reader->offset =
        get_offset(reader, parse_error ? batch.starts[emitted_count] : packet->events.next);
    return parse_error;
}

/* Returns NULL if `number` is new and there are already DOMAIN_LIMIT domains. */
static struct ctf_domain *get_domain(struct ctf_reader *reader, uint16_t number) {
    array_extend(&reader->domains, number + 1);
    struct ctf_domain *domain = &reader->domains.items[number];
    if (!domain->stacks && reader->domain_count++ < DOMAIN_LIMIT) {
        uint32_t thread = import_get_thread(&reader->import, number);
        *domain = (struct ctf_domain){ctf_stacks_new(&reader->codes, thread),
                                      reader->first.begin_us, thread};
    }
    return domain->stacks ? domain : nullptr;
}

static const char *read_packet(struct ctf_reader *reader, struct ctf_packet *packet,
                               uint64_t watermark_ns) {
    if (packet->version != reader->first.version)
        return "a packet's format version differs from the first packet's";
    struct ctf_domain *domain = get_domain(reader, packet->domain);
    if (!domain)
        return "there are more domains than the limit of 4,096";
    /* A child that was forked with a packet in its buffer writes that packet again. */
    bool consecutive = packet->version < 3;
    if (packet->pid != reader->first.pid || (consecutive && (packet->first_id < reader->next_id ||
                                                             packet->begin_us < domain->time_us))) {
        if (reader->skipped_packets++ == 0)
            reader->first_skipped_offset = reader->offset;
        return nullptr;
    }
    if (consecutive && packet->first_id > reader->next_id)
        return "packets are missing";
    if (!ctf_stacks_verify_cache(domain->stacks, packet->check_slot, packet->check_next,
                                 packet->check_code))
        return "the backtrace cache does not match the packet header's check value";
    reader->next_id = packet->first_id;
    while (packet->events.next < packet->events.end) {
        const char *parse_error = read_batch(reader, domain, packet, watermark_ns);
        if (parse_error)
            return parse_error;
    }
    return reader->next_id == packet->end_id
               ? nullptr
               : "a packet's allocation count differs from its header's";
}

static bool has_too_many_nodes(const struct ctf_reader *reader) {
    return reader->import.model->nodes.count > NODE_LIMIT;
}

static void read_packets(struct ctf_reader *reader) {
    struct input_file *file = reader->import.file;
    if (reader->first.version >= 3)
        compute_watermarks(reader);
    struct ctf_packet packet = reader->first;
    const char *parse_error = nullptr;
    for (size_t i = 0; !parse_error && !has_too_many_nodes(reader); i++) {
        reader->offset = get_offset(reader, packet.events.end);
        if (reader->offset == file->length)
            break;
        import_report_progress(&reader->import, reader->offset);
        uint64_t watermark_us =
            i < reader->watermarks_us.count ? reader->watermarks_us.items[i] : TIME_LIMIT_US;
        parse_error = parse_packet(file, reader->offset, &packet);
        if (!parse_error)
            parse_error = read_packet(reader, &packet, get_relative_ns(reader, watermark_us));
    }
    file->incomplete |= parse_error != nullptr;
    if (parse_error)
        error_set(&file->corruption, "read only up to offset %zu: %s", reader->offset, parse_error);
    else if (reader->skipped_packets > 0)
        error_set(&file->corruption, "skipped %zu packet%s of a forked child, first at offset %zu",
                  reader->skipped_packets, reader->skipped_packets == 1 ? "" : "s",
                  reader->first_skipped_offset);
    event_sorter_finish(&reader->sorter);
    import_end(&reader->import, reader->end_ns);
}

static bool read_memtrace(struct input_file *file, struct model *model, uint32_t process,
                          struct sink *sink, struct error *error) {
    struct ctf_reader reader = {.codes = {.model = model}, .sorter = {.next = sink}};
    import_begin(&reader.import, file, model, process, sink);
    const char *parse_error = read_info(&reader);
    if (!parse_error)
        read_packets(&reader);
    if (!parse_error && has_too_many_nodes(&reader))
        parse_error = "its stacks have more distinct calls than the limit of 134,217,728";
    for (size_t i = 0; i < reader.domains.count; i++)
        ctf_stacks_free(reader.domains.items[i].stacks);
    array_free(&reader.domains);
    array_free(&reader.watermarks_us);
    ctf_codes_free(&reader.codes);
    import_free(&reader.import);
    return !parse_error || error_set(error, "offset %zu: %s", reader.offset, parse_error);
}

static bool recognize_memtrace(const unsigned char *bytes, size_t length) {
    return ctf_read(&(struct ctf_cursor){bytes, bytes + length, false}, 4) == CTF_MAGIC;
}

static const struct importer memtrace = {
    .order = 10,
    .capabilities = CAPABILITY_TIMES | CAPABILITY_COUNTS | CAPABILITY_SIZES | CAPABILITY_PEAK |
                    CAPABILITY_EVENTS | CAPABILITY_STACKS | CAPABILITY_THREADS,
    .recognize = recognize_memtrace,
    .read = read_memtrace,
};
REGISTER(importer, memtrace);
