/* The framing of a trace: checks its header and chunks, and finds its sections. */
#include "tool/trace/reader.h"

#include <string.h>

bool trace_recognize(const unsigned char *bytes, size_t length) {
    return length >= TRACE_MAGIC_BYTES && memcmp(bytes, TRACE_MAGIC, TRACE_MAGIC_BYTES) == 0;
}

static bool is_header_valid(const unsigned char *header) {
    return trace_recognize(header, TRACE_HEADER_BYTES) &&
           read_fixed(header + 28, 4) == libdeflate_crc32(0, header, 28);
}

uint64_t trace_get_checkpoint_size(const unsigned char header[TRACE_HEADER_BYTES]) {
    return is_header_valid(header) && read_fixed(header + 12, 8) ? read_fixed(header + 20, 8) : 0;
}

struct extent trace_get_current_extent(const unsigned char *header, size_t file_bytes) {
    bool is_valid = file_bytes >= TRACE_HEADER_BYTES && is_header_valid(header);
    uint64_t begin = is_valid ? read_fixed(header + 12, 8) : 0;
    uint64_t bytes = begin ? read_fixed(header + 20, 8) : 0;
    begin = begin > TRACE_HEADER_BYTES ? begin : TRACE_HEADER_BYTES;
    begin = begin < file_bytes ? begin : file_bytes;
    return (struct extent){begin, bytes && bytes < file_bytes - begin ? begin + bytes : file_bytes};
}

void trace_record_corruption(struct trace *trace, size_t offset, const char *parse_error) {
    if (!trace->corruption.text[0])
        error_set(&trace->corruption, "corrupt at offset %zu: %s", offset, parse_error);
}

static const char *validate_chunk(const unsigned char *header, size_t available) {
    if (available < CHUNK_HEADER_BYTES)
        return "the file ends inside a chunk";
    uint64_t kind = read_fixed(header, 2);
    uint64_t stored_bytes = read_fixed(header + 4, 4);
    if (kind == 0 || kind >= CHUNK_KIND_END || read_fixed(header + 2, 2) > COMPRESSION_DEFLATE)
        return "no chunk starts there";
    if (stored_bytes > CHUNK_LIMIT_BYTES || read_fixed(header + 8, 4) > CHUNK_LIMIT_BYTES)
        return "a chunk exceeds the limit of 32 MiB";
    if (stored_bytes > available - CHUNK_HEADER_BYTES)
        return "the file ends inside a chunk";
    if (compute_chunk_checksum(header, stored_bytes) != read_fixed(header + CHUNK_CHECKED_BYTES, 4))
        return "a chunk's checksum is wrong";
    return read_fixed(header + 12, 8) < TIME_LIMIT_NS ? nullptr : "a chunk's time is out of range";
}

/* `offset` is that of a valid CHUNK_SECTION. Returns the parse error, or NULL. */
static const char *read_section_header(struct trace *trace, size_t offset,
                                       struct section *section) {
    *section = (struct section){.trace = trace, .extent = {offset, offset}};
    struct section_header *head = &section->head;
    struct chunk_reader reader;
    chunk_reader_begin(&reader, section);
    chunk_reader_decompress(&reader, trace->file->bytes + offset);
    head->kind = (enum section_kind)read_bounded(&reader, 0, SECTION_CONTINUATION + 1);
    head->flags = read_uint32(&reader, 0);
    head->capabilities = read_uint32(&reader, 0);
    head->uid = read_varint(&reader, 0);
    if (head->kind == SECTION_CONTINUATION) {
        head->sequence_number = read_varint(&reader, 0);
        head->initial_thread_count = read_uint32(&reader, 0);
    }
    section->is_complete = head->kind != SECTION_CHECKPOINT && head->kind != SECTION_CONTINUATION;
    chunk_reader_end(&reader);
    return reader.parse_error;
}

/* `chunk` is valid. The result is zeroed unless it is a link. */
static struct section_link read_link(const unsigned char *chunk) {
    struct section_link link = {};
    if (chunk[0] == CHUNK_LINK && get_chunk_size(chunk) == FIXED_CHUNK_PREFIX_BYTES + sizeof link)
        memcpy(&link, chunk + FIXED_CHUNK_PREFIX_BYTES, sizeof link);
    return link;
}

static void extend_section(struct section *section, const unsigned char *header) {
    uint64_t time_ns = read_fixed(header + 12, 8);
    section->extent.end += get_chunk_size(header);
    section->end_ns = time_ns > section->end_ns ? time_ns : section->end_ns;
    if (section->head.kind == SECTION_CONTINUATION && !section->is_complete) {
        section->checkpoint_ns = section->end_ns;
        section->checkpoint_end = section->extent.end;
    }
    if (header[0] == CHUNK_LINK)
        section->stream_offset = read_link(header).stream_offset;
    section->is_complete |= header[0] == CHUNK_CHECKPOINT_END;
}

/* Adds the sections in `extent`, and returns the end of the last valid chunk. */
static size_t scan_chunks(struct trace *trace, struct extent extent) {
    size_t first = trace->sections.count;
    size_t released = extent.begin;
    size_t offset = extent.begin;
    const char *parse_error = nullptr;
    while (offset < extent.end) {
        const unsigned char *header = trace->file->bytes + offset;
        if ((parse_error = validate_chunk(header, extent.end - offset)))
            break;
        if (header[0] == CHUNK_SECTION) {
            struct section section;
            if ((parse_error = read_section_header(trace, offset, &section)))
                break;
            array_push(&trace->sections, section);
        }
        if (trace->sections.count > first) {
            extend_section(&array_last(&trace->sections), header);
        } else if (header[0] != CHUNK_MEMBER) {
            parse_error = "a chunk belongs to no section";
            break;
        }
        offset += get_chunk_size(header);
        loaded_file_release(trace->file, &released, offset);
    }
    bool has_sections = trace->sections.count > first;
    if (!parse_error && (!has_sections || !array_last(&trace->sections).is_complete))
        parse_error = has_sections ? "the file ends inside a checkpoint"
                                   : "the file ends before its first chunk";
    if (parse_error)
        trace_record_corruption(trace, offset, parse_error);
    return offset;
}

/* --- Rotated streams --- */

/* Reads the header of the section that starts `extent`, and its link, if it has one. */
static bool peek_section(struct trace *trace, struct extent extent, struct section_header *head,
                         struct section_link *link) {
    const unsigned char *chunk = trace->file->bytes + extent.begin;
    size_t available = extent.end - extent.begin;
    struct section section;
    if (validate_chunk(chunk, available) || chunk[0] != CHUNK_SECTION ||
        read_section_header(trace, extent.begin, &section))
        return false;
    const unsigned char *second = chunk + get_chunk_size(chunk);
    *head = section.head;
    *link = validate_chunk(second, available - get_chunk_size(chunk)) ? (struct section_link){}
                                                                      : read_link(second);
    return true;
}

static bool is_predecessor(const struct section_header *earlier,
                           const struct section_header *later) {
    return later->kind == SECTION_CONTINUATION && earlier->uid == later->uid &&
           (earlier->kind == SECTION_STREAM || earlier->kind == SECTION_CONTINUATION) &&
           earlier->sequence_number + 1 == later->sequence_number;
}

/* A section is overwritten from its start, so it is intact if its first chunk is. */
static void follow_links(struct trace *trace, struct extent current) {
    struct section_header later, earlier;
    struct section_link link;
    size_t length = trace->file->length, remaining_bytes = length;
    if (!peek_section(trace, current, &later, &link))
        return;
    for (; link.previous_bytes > 0 && link.previous_bytes <= remaining_bytes &&
           link.previous_offset <= length - link.previous_bytes;
         later = earlier) {
        struct extent extent = {link.previous_offset, link.previous_offset + link.previous_bytes};
        remaining_bytes -= link.previous_bytes;
        if (!peek_section(trace, extent, &earlier, &link) || !is_predecessor(&earlier, &later))
            break;
        array_push(&trace->linked, extent);
    }
    for (size_t low = 0, high = trace->linked.count; low + 1 < high; low++, high--) {
        struct extent swapped = trace->linked.items[low];
        trace->linked.items[low] = trace->linked.items[high - 1];
        trace->linked.items[high - 1] = swapped;
    }
}

/* Moves each continuation that directly follows its predecessor from the list to that one. */
static void chain_sections(struct trace *trace) {
    size_t listed_count = 0;
    struct section *last = nullptr;
    for (size_t i = 0; i < trace->sections.count; i++) {
        const struct section *section = &trace->sections.items[i];
        bool follows = last && last->is_complete && is_predecessor(&last->head, &section->head);
        if (follows && !section->is_complete)
            continue; /* it has no events yet */
        if (follows &&
            last->stream_offset + last->extent.end - last->extent.begin == section->stream_offset) {
            trace->sections.items[listed_count - 1].end_ns = section->end_ns;
            last = last->next = memcpy(memory_allocate(sizeof *section), section, sizeof *section);
            array_push(&trace->continuations, last);
        } else {
            last = memmove(&trace->sections.items[listed_count++], section, sizeof *section);
        }
    }
    trace->sections.count = listed_count;
}

size_t section_get_total_size(const struct section *section) {
    size_t bytes = 0;
    for (; section; section = section->next)
        bytes += section->extent.end - section->extent.begin;
    return bytes;
}

/* --- Files --- */

static bool has_complete_checkpoint(const struct trace *trace) {
    return trace->sections.count > 0 && trace->sections.items[0].is_complete;
}

bool trace_open(struct trace *trace, const struct loaded_file *file, struct error *error) {
    *trace = (struct trace){.file = file};
    if (!trace_recognize(file->bytes, file->length))
        return error_set(error, file->length ? "it is not a heaptap trace" : "the file is empty");
    uint64_t version = file->length >= 12 ? read_fixed(file->bytes + 8, 4) : TRACE_VERSION;
    if (version > TRACE_VERSION)
        return error_set(error,
                         "it is in version %u of the trace format, which is newer than this "
                         "heaptap reads (%d); use a newer heaptap",
                         (unsigned)version, TRACE_VERSION);
    trace->version = (unsigned)version;
    if (file->length < TRACE_HEADER_BYTES)
        trace_record_corruption(trace, file->length, "the file ends inside its header");
    else if (!is_header_valid(file->bytes))
        trace_record_corruption(trace, 0, "the header's checksum is wrong");

    struct extent current = trace_get_current_extent(file->bytes, file->length);
    follow_links(trace, current);
    for (size_t i = 0; i < trace->linked.count; i++)
        scan_chunks(trace, trace->linked.items[i]);
    trace->current = (struct extent){current.begin, scan_chunks(trace, current)};
    if (file->length >= TRACE_HEADER_BYTES &&
        trace_get_checkpoint_size(file->bytes) > current.end - current.begin)
        trace_record_corruption(trace, file->length, "the file ends inside a checkpoint");
    if (current.begin > TRACE_HEADER_BYTES && !has_complete_checkpoint(trace))
        scan_chunks(trace, (struct extent){TRACE_HEADER_BYTES, current.begin});
    chain_sections(trace);
    for (size_t i = 0; trace->corruption.text[0] && i < trace->sections.count; i++)
        trace->sections.items[i].is_corrupt = true;
    return true;
}

void trace_close(struct trace *trace) {
    for (size_t i = 0; i < trace->sections.count; i++)
        section_unload(&trace->sections.items[i]);
    for (size_t i = 0; i < trace->continuations.count; i++) {
        section_unload(trace->continuations.items[i]);
        memory_free(trace->continuations.items[i]);
    }
    array_free(&trace->continuations);
    array_free(&trace->linked);
    array_free(&trace->sections);
}
