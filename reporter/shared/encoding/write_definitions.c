/* Writes the entries that were added to a model since the last call. Each kind has its own chunks,
 * apart from the events, so that a reader can skip those that it does not need. */
#include "shared/encoding/writer.h"

#include <string.h>

enum { FULL_CHUNK_BYTES = 256 * 1024 };

static void flush_chunk(struct trace_writer *writer, enum chunk_kind kind, size_t min_bytes) {
    size_t bytes = 0;
    for (size_t i = 0; i < CHUNK_COLUMNS; i++)
        bytes += writer->scratch[i].count;
    if (bytes >= min_bytes)
        chunk_compressor_write(&writer->compressor, kind, 0, writer->scratch);
}

static void write_record(struct trace_writer *writer, enum definition kind, const uint64_t *fields,
                         size_t count) {
    flush_chunk(writer, CHUNK_DEFINITIONS, FULL_CHUNK_BYTES);
    write_varint(&writer->scratch[DEFINITION_RECORDS], kind);
    for (size_t i = 0; i < count; i++)
        write_varint(&writer->scratch[DEFINITION_RECORDS], fields[i]);
}

#define WRITE_RECORD(writer, kind, ...) \
    write_record(writer, kind, (uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

static void define_frame(struct trace_writer *writer, const struct frame *frame) {
    bool has_locations = (frame->resolved || frame->location_count) && frame->kind != FRAME_SPAN;
    WRITE_RECORD(writer, DEFINE_FRAME, frame->kind, frame->module,
                 has_locations ? 1 + (uint64_t)frame->location_count : 0);
    uint64_t offset = frame->kind == FRAME_TRUNCATED ? 0 : frame->offset;
    write_varint(&writer->scratch[DEFINITION_OFFSETS],
                 zigzag_encode(offset - writer->frame_offset));
    writer->frame_offset = offset;
    for (size_t i = 0; has_locations && i < frame->location_count; i++) {
        const struct location *location =
            &writer->model->locations.items[frame->first_location + i];
        byte_array *column = &writer->scratch[DEFINITION_LOCATIONS];
        write_varint(column, location->function);
        write_varint(column, location->file);
        write_varint(column, location->line);
        write_varint(column, location->first_column);
        write_varint(column, location->last_column);
    }
}

/* Writes the process again whenever it has changed, ignoring the fields that events set. */
static void define_process(struct trace_writer *writer) {
    const struct process *process = &writer->model->processes.items[1];
    if (writer->process_written &&
        memcmp(process, &writer->process, offsetof(struct process, termination_reason)) == 0)
        return;
    writer->process = *process;
    writer->process_written = true;
    WRITE_RECORD(writer, DEFINE_PROCESS, process->parent_uid,
                 process->start_ns < TIME_LIMIT_NS ? process->start_ns : 0, process->rate_bytes,
                 process->pid, process->parent_pid, process->program, process->hostname,
                 process->allocator, process->filter, process->flags);
    if (process->architecture)
        WRITE_RECORD(writer, DEFINE_ARCHITECTURE, process->architecture);
    if (process->pre_attach_bytes)
        WRITE_RECORD(writer, DEFINE_ATTACHMENT, process->pre_attach_bytes);
}

static void define_records(struct trace_writer *writer) {
    const struct model *model = writer->model;
    for (; writer->strings < model->strings.count; writer->strings++) {
        const struct interned_string *string = &model->strings.items[writer->strings];
        size_t length = string->length < STRING_LIMIT_BYTES ? string->length : STRING_LIMIT_BYTES;
        WRITE_RECORD(writer, DEFINE_STRING, length);
        byte_array_append(&writer->scratch[DEFINITION_STRINGS], string->bytes, length);
    }
    if (model->processes.count > 1)
        define_process(writer);
    for (; writer->threads < model->threads.count; writer->threads++) {
        const struct thread *thread = &model->threads.items[writer->threads];
        WRITE_RECORD(writer, DEFINE_THREAD, thread->tid, thread->name);
    }
    while (writer->renamed_threads.count > 0) {
        uint32_t thread = writer->renamed_threads.items[--writer->renamed_threads.count];
        WRITE_RECORD(writer, DEFINE_THREAD_NAME, thread, model->threads.items[thread].name);
    }
    for (; writer->modules < model->modules.count; writer->modules++) {
        const struct module *module = &model->modules.items[writer->modules];
        WRITE_RECORD(writer, DEFINE_MODULE, module->path, module->build_id, module->file_bytes,
                     module->modified_ns);
    }
    for (; writer->frames < model->frames.count; writer->frames++)
        define_frame(writer, &model->frames.items[writer->frames]);
    flush_chunk(writer, CHUNK_DEFINITIONS, 1);
}

/* A new stack usually branches off the previous one, so the code is a short ancestor distance. */
static uint64_t encode_parent(const struct node *nodes, uint32_t node) {
    uint32_t ancestor = node - 1;
    uint32_t distance = 0;
    for (; ancestor > nodes[node].parent && distance < NODE_ANCESTOR_LIMIT; distance++)
        ancestor = nodes[ancestor].parent;
    if (ancestor == nodes[node].parent && distance < NODE_ANCESTOR_LIMIT)
        return distance;
    return (uint64_t)NODE_ANCESTOR_LIMIT + node - nodes[node].parent;
}

static void define_nodes(struct trace_writer *writer) {
    const struct node *nodes = writer->model->nodes.items;
    struct node_predictor *predictor = &writer->node_predictor;
    array_extend(&predictor->callees, writer->model->frames.count);
    for (; writer->nodes < writer->model->nodes.count; writer->nodes++) {
        struct node node = nodes[writer->nodes];
        struct callees *callees = &predictor->callees.items[nodes[node.parent].frame];
        unsigned rank = 0;
        while (rank < CALLEE_CAPACITY && callees->frames[rank] != node.frame)
            rank++;
        if (rank == CALLEE_CAPACITY && node.frame != predictor->max_frame + 1) {
            rank = NODE_OTHER_FRAME;
            write_varint(&writer->scratch[NODE_FRAMES], node.frame);
        }
        predictor_record_callee(predictor, callees, rank, node.frame);
        if (node.parent + 1 != writer->nodes) {
            rank += NODE_STARTS_CHAIN;
            write_varint(&writer->scratch[NODE_PARENTS],
                         encode_parent(nodes, (uint32_t)writer->nodes));
        }
        array_push(&writer->scratch[NODE_CODES], (unsigned char)rank);
        if (writer->scratch[NODE_CODES].count == FULL_CHUNK_BYTES)
            flush_chunk(writer, CHUNK_NODES, 1);
    }
    flush_chunk(writer, CHUNK_NODES, 1);
}

static bool is_next_chain_end(const struct trace_writer *writer, uint32_t stack) {
    const struct node *nodes = writer->model->nodes.items;
    uint32_t node = writer->last_stack + 1;
    while (node <= stack && node + 1 < writer->nodes && nodes[node + 1].parent == node)
        node++;
    return node == stack;
}

static void define_context(struct trace_writer *writer, const struct allocation_context *context) {
    const struct allocation_context *previous = context - 1;
    byte_array *fields = &writer->scratch[CONTEXT_FIELDS];
    unsigned code = 0;
    if (!is_next_chain_end(writer, context->stack)) {
        code |= CONTEXT_HAS_STACK;
        write_varint(&writer->scratch[CONTEXT_STACKS],
                     zigzag_encode((uint64_t)context->stack - previous->stack));
    }
    if (context->stack > writer->last_stack)
        writer->last_stack = context->stack;
    if (context->thread != previous->thread) {
        code |= CONTEXT_HAS_THREAD;
        write_varint(fields, context->thread);
    }
    if (context->rate_bytes != previous->rate_bytes || context->source != previous->source ||
        context->flags != previous->flags) {
        code |= CONTEXT_HAS_KIND;
        write_varint(fields, context->rate_bytes);
        write_varint(fields, context->source);
        write_varint(fields, context->flags);
    }
    if (context->task != previous->task || context->class_name != previous->class_name ||
        context->value != previous->value) {
        code |= CONTEXT_HAS_STRINGS;
        write_varint(fields, context->task);
        write_varint(fields, context->class_name);
        write_varint(fields, context->value);
    }
    array_push(&writer->scratch[CONTEXT_CODES], (unsigned char)code);
}

void trace_writer_add_definitions(struct trace_writer *writer) {
    define_records(writer);
    define_nodes(writer);
    for (; writer->contexts < writer->model->contexts.count; writer->contexts++) {
        define_context(writer, &writer->model->contexts.items[writer->contexts]);
        if (writer->scratch[CONTEXT_CODES].count == FULL_CHUNK_BYTES)
            flush_chunk(writer, CHUNK_CONTEXTS, 1);
    }
    flush_chunk(writer, CHUNK_CONTEXTS, 1);
}
