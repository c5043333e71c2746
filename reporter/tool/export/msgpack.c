/* Writes the `memory` gem's MessagePack dump. Each record is one object and has no weight, so a
 * sample is repeated for every block that it stands for. */
#include "shared/core/units.h"
#include "tool/analysis/attribution/attribution.h"
#include "tool/export/exporter.h"
#include "tool/import/ruby_objects.h"
#include "tool/support/escape.h"
#include "tool/support/intern.h"

#include <msgpack.h>

enum { RECORD_LIMIT = 100 * 1000 * 1000, LISTED_GROUPS = 4 };

struct record_totals {
    double count, bytes;
};

/* Blocks whose records differ only in the retained flag. */
struct record_group {
    uint64_t size;
    uint32_t context_id, next;
    struct record_totals sums[2]; /* by whether they are retained */
};

struct record_collector {
    struct block_observer observer;
    struct model *model;
    ARRAY(struct record_group) groups;
    /* Most contexts have few block sizes, so their first LISTED_GROUPS groups form a linked list,
     * which has better locality than `index`, where the others go. */
    ARRAY(uint32_t) first_groups; /* by context id; group ids start at 1 */
    struct hash_index index;
};

static uint32_t intern_group(struct record_collector *collector, const struct block *block) {
    struct record_group *groups = collector->groups.items;
    array_extend(&collector->first_groups, collector->model->contexts.count);
    uint32_t *link = &collector->first_groups.items[block->context_id];
    for (int i = 0; i < LISTED_GROUPS; i++, link = &groups[*link - 1].next) {
        if (!*link) {
            *link = (uint32_t)collector->groups.count + 1;
            array_push(&collector->groups, (struct record_group){block->size, block->context_id});
            return (uint32_t)collector->groups.count;
        }
        if (groups[*link - 1].size == block->size)
            return *link;
    }
    struct record_group key = {block->size, block->context_id};
    uint32_t hash = hash_integer(block->size << 32 ^ block->context_id);
    return intern_item(&collector->groups, &collector->index, hash, &key,
                       offsetof(struct record_group, next));
}

static void collect_block(struct block_observer *observer, enum event_kind kind,
                          const struct block *block, uint64_t) {
    struct record_collector *collector = (struct record_collector *)observer;
    if (kind == EVENT_PROMOTE)
        return;
    const struct allocation_context *context = &collector->model->contexts.items[block->context_id];
    struct estimate estimate = estimate_block(block, context);
    uint32_t id = intern_group(collector, block);
    struct record_totals *sums = collector->groups.items[id - 1].sums;
    bool retained = kind == EVENT_ALLOC;
    sums[retained].count += estimate.count;
    sums[retained].bytes += estimate.bytes;
    if (!retained) {
        sums[true].count -= estimate.count;
        sums[true].bytes -= estimate.bytes;
    }
}

static double count_records(const struct record_collector *collector) {
    double total = 0, carries[2] = {};
    for (size_t i = 0; i < collector->groups.count; i++)
        for (size_t retained = 0; retained < 2; retained++)
            total += (double)export_round_with_carry(
                collector->groups.items[i].sums[retained].count, &carries[retained]);
    return total;
}

static int append_bytes(void *bytes, const char *data, size_t length) {
    byte_array_append(bytes, data, length);
    return 0;
}

/* Ruby assumes that a MessagePack string is UTF-8, so other bytes are packed as binary. */
static void pack_string(msgpack_packer *packer, const struct model *model, uint32_t id) {
    struct interned_string text = model->strings.items[id];
    size_t length = 0;
    memory_free(escape_to_utf8(text.bytes, text.length, &length));
    if (length == text.length)
        msgpack_pack_str_with_body(packer, text.bytes, text.length);
    else
        msgpack_pack_bin_with_body(packer, text.bytes, text.length);
}

/* The packed first fields of a record, which depend only on its attributed frame and class. */
struct record_prefix {
    uint32_t class_name;
    byte_array bytes;
};

struct msgpack_writer {
    FILE *out;
    struct model *model;
    struct attribution *attribution;
    ARRAY(struct record_prefix) prefixes; /* by inline frame, for its most recent class */
    byte_array fields, record;
    double carries[2];
};

static const byte_array *get_record_prefix(struct msgpack_writer *writer,
                                           const struct allocation_context *context) {
    struct stack_position position = attribution_find_position(writer->attribution, context->stack);
    array_extend(&writer->prefixes, (size_t)position.inline_id + 1);
    struct record_prefix *prefix = &writer->prefixes.items[position.inline_id];
    if (prefix->bytes.count > 0 && prefix->class_name == context->class_name)
        return &prefix->bytes;
    struct source_location location = attribution_get_location(writer->attribution, position);
    uint32_t file = location.file ? location.file : location.module;
    prefix->class_name = context->class_name;
    prefix->bytes.count = 0;
    msgpack_packer packer = {&prefix->bytes, append_bytes};
    msgpack_pack_array(&packer, RUBY_FIELD_COUNT);
    pack_string(&packer, writer->model,
                context->class_name ? context->class_name : location.function);
    pack_string(&packer, writer->model,
                file ? file : model_intern_string(writer->model, RUBY_UNKNOWN_FILE));
    msgpack_pack_uint32(&packer, location.line);
    return &prefix->bytes;
}

/* Replicates `bytes` up to BUFSIZ first, because copying is cheaper than one fwrite per record. */
static void write_copies(byte_array *bytes, uint64_t count, FILE *out) {
    size_t remaining = bytes->count * count;
    for (; bytes->count * 2 <= remaining && bytes->count < BUFSIZ; bytes->count *= 2) {
        array_reserve(bytes, bytes->count * 2);
        memcpy(bytes->items + bytes->count, bytes->items, bytes->count);
    }
    for (; remaining > bytes->count; remaining -= bytes->count)
        fwrite_unlocked(bytes->items, 1, bytes->count, out);
    fwrite_unlocked(bytes->items, 1, remaining, out);
}

static void write_records(struct msgpack_writer *writer, const struct record_group *group,
                          bool retained) {
    const struct record_totals *sum = &group->sums[retained];
    uint64_t count = export_round_with_carry(sum->count, &writer->carries[retained]);
    if (count == 0)
        return;
    const struct allocation_context *context = &writer->model->contexts.items[group->context_id];
    const byte_array *prefix = get_record_prefix(writer, context);

    writer->fields.count = writer->record.count = 0;
    msgpack_packer fields = {&writer->fields, append_bytes},
                   record = {&writer->record, append_bytes};
    /* Another tool's weights may cover more than the size: OCaml's have the header word. */
    msgpack_pack_uint64(&fields, context->rate_bytes ? group->size
                                                     : export_round_with_carry(
                                                           sum->bytes / sum->count, &(double){}));
    if (context->value)
        pack_string(&fields, writer->model, context->value - 1);
    else
        msgpack_pack_nil(&fields);
    (retained ? msgpack_pack_true : msgpack_pack_false)(&fields);
    msgpack_pack_ext(&record, prefix->count + writer->fields.count, RUBY_EXTENSION_TYPE);
    msgpack_pack_ext_body(&record, prefix->items, prefix->count);
    msgpack_pack_ext_body(&record, writer->fields.items, writer->fields.count);
    write_copies(&writer->record, count, writer->out);
}

static bool write_groups(struct record_collector *collector, const struct query *query, FILE *out,
                         struct error *error) {
    double total = count_records(collector);
    if (total > RECORD_LIMIT)
        return error_set(error,
                         "this format would need %s records, and the limit is %s; add a "
                         "filter such as --live-at end",
                         format_count(total).text, format_count(RECORD_LIMIT).text);
    struct msgpack_writer writer = {.out = out,
                                    .model = collector->model,
                                    .attribution = attribution_new(collector->model, query)};
    msgpack_pack_array(&(msgpack_packer){&writer.record, append_bytes}, (size_t)total);
    fwrite(writer.record.items, 1, writer.record.count, out);
    for (size_t i = 0; i < collector->groups.count && !ferror(out); i++) {
        write_records(&writer, &collector->groups.items[i], false);
        write_records(&writer, &collector->groups.items[i], true);
    }
    for (size_t i = 0; i < writer.prefixes.count; i++)
        array_free(&writer.prefixes.items[i].bytes);
    array_free(&writer.prefixes);
    array_free(&writer.fields);
    array_free(&writer.record);
    attribution_free(writer.attribution);
    return true;
}

static bool write_msgpack(const struct export_job *job, FILE *out, struct error *error) {
    struct record_collector collector = {.observer = {collect_block},
                                         .model = inputs_get_model(job->inputs)};
    const struct profile *profile = job->profiles->input_profile =
        inputs_build_profile_with_observer(job->inputs, job->query, &collector.observer, error);
    bool written = profile && export_check_block_list(job, profile, CAPABILITY_SIZES, error) &&
                   write_groups(&collector, job->query, out, error);
    array_free(&collector.groups);
    array_free(&collector.first_groups);
    hash_index_free(&collector.index);
    return written;
}

static const struct exporter msgpack = {
    .name = "msgpack",
    .suffixes = ".mprof .msgpack",
    .binary = true,
    .write = write_msgpack,
};
REGISTER(exporter, msgpack);
