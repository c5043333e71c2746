/* Go's function table (pclntab), which its runtime needs, and which therefore survives stripping.
 * These are the formats of Go 1.18 and later. */
#include "tool/symbols/lookup.h"

#include <gelf.h>
#include <string.h>

enum : uint32_t { MAGIC_1_18 = 0xfffffff0, MAGIC_1_20 = 0xfffffff1 };

/* Exported by each program that uses cgo. Its address gives that of the first Go function, which
 * the header has only after relocation, and not at all from Go 1.26. */
static const char anchor_name[] = "_cgo_topofstack";

struct table_header {
    uint32_t magic;
    unsigned char padding[2], min_instruction_bytes, pointer_bytes;
    uint64_t function_count, file_count, text_start;
    uint64_t function_names, unit_files, file_names, value_tables, functions; /* offsets */
};

/* The index has one for each function in address order, then one for the end of the last. */
struct index_entry {
    uint32_t code_offset, record_offset;
};

/* The offsets of its further value tables follow, at 40 bytes (1.18) or 44 bytes (1.20). */
struct function_record {
    uint32_t code_offset, name, argument_bytes, defer_return;
    uint32_t stack_table, file_table, line_table, further_table_count, first_unit_file;
};
enum { INLINING_TABLE_INDEX = 2 };

struct function_table {
    const unsigned char *bytes;
    size_t length;
    struct table_header header;
};

/* The file is untrusted: what is outside the table reads as zeros. */
static void read_table(const struct function_table *table, uint64_t offset, void *value,
                       size_t bytes) {
    if (offset <= table->length && bytes <= table->length - offset)
        memcpy(value, table->bytes + offset, bytes);
    else
        memset(value, 0, bytes);
}

static uint32_t read_word(const struct function_table *table, uint64_t offset) {
    uint32_t word;
    read_table(table, offset, &word, sizeof word);
    return word;
}

static const char *get_string(const struct function_table *table, uint64_t offset) {
    enum { MAX_NAME_BYTES = 8192 };
    size_t available = offset < table->length ? table->length - offset : 0;
    return available && memchr(table->bytes + offset, 0,
                               available < MAX_NAME_BYTES ? available : MAX_NAME_BYTES)
               ? (const char *)table->bytes + offset
               : "";
}

static struct index_entry read_index(const struct function_table *table, uint64_t index) {
    struct index_entry entry;
    read_table(table, table->header.functions + index * sizeof entry, &entry, sizeof entry);
    return entry;
}

static struct function_record read_record(const struct function_table *table,
                                          struct index_entry entry) {
    struct function_record record;
    read_table(table, table->header.functions + entry.record_offset, &record, sizeof record);
    return record;
}

static uint32_t read_varint(const struct function_table *table, uint64_t *offset) {
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32 && *offset < table->length; shift += 7) {
        unsigned char byte = table->bytes[(*offset)++];
        value |= (uint32_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* A value table has pairs of a zigzag change of the value and the length of the code that has this
 * value. Returns UINT32_MAX, which is also the initial value, if `code_offset` has none. */
static uint32_t find_value(const struct function_table *table, uint32_t table_offset,
                           uint64_t code_offset) {
    uint64_t offset = table->header.value_tables + table_offset, end = 0;
    for (uint32_t value = UINT32_MAX; table_offset;) {
        uint32_t change = read_varint(table, &offset), length = read_varint(table, &offset);
        if ((change == 0 && end > 0) || length == 0)
            break;
        value += -(change & 1) ^ change >> 1;
        if (code_offset < (end += length))
            return value;
    }
    return UINT32_MAX;
}

static struct location get_location(const struct function_table *table, struct index_entry entry,
                                    uint64_t code_offset, struct model *model) {
    const struct table_header *header = &table->header;
    struct function_record record = read_record(table, entry);
    struct location location = {
        model_intern_string(model, get_string(table, header->function_names + record.name))};
    uint64_t further_tables =
        header->functions + entry.record_offset + (header->magic == MAGIC_1_18 ? 40 : 44);
    /* In an inlined call, the file and line are another function's. */
    if (record.further_table_count > INLINING_TABLE_INDEX &&
        find_value(table,
                   read_word(table, further_tables + INLINING_TABLE_INDEX * sizeof(uint32_t)),
                   code_offset) != UINT32_MAX)
        return location;
    uint64_t file = find_value(table, record.file_table, code_offset);
    uint32_t line = find_value(table, record.line_table, code_offset);
    if (file == UINT32_MAX || line == UINT32_MAX)
        return location;
    uint32_t name =
        read_word(table, header->unit_files + (record.first_unit_file + file) * sizeof name);
    location.file = model_intern_string(model, get_string(table, header->file_names + name));
    location.line = line;
    return location;
}

static bool is_valid_table(const struct function_table *table) {
    const struct table_header *header = &table->header;
    return (header->magic == MAGIC_1_18 || header->magic == MAGIC_1_20) &&
           header->function_names >= sizeof *header && header->function_names <= 128 &&
           header->functions < table->length &&
           header->function_count <
               (table->length - header->functions) / sizeof(struct index_entry);
}

/* In a position-independent program the table is somewhere in another section. */
static bool find_table(Elf *elf, struct function_table *table) {
    static const unsigned char signature[] = {0xff, 0xff, 0xff, 0, 0, 1, sizeof(uint64_t)};
    size_t length = 0;
    const unsigned char *file = (const unsigned char *)elf_rawfile(elf, &length), *match = file;
    while (file && length > (size_t)(match - file) + 1 &&
           (match = memmem(match + 1, length - (size_t)(match - file) - 1, signature,
                           sizeof signature))) {
        *table = (struct function_table){match - 1, length - (size_t)(match - 1 - file)};
        read_table(table, 0, &table->header, sizeof table->header);
        if (is_valid_table(table))
            return true;
    }
    return false;
}

static uint64_t find_anchor_address(Elf *elf) {
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
            continue;
        Elf_Data *symbols = elf_getdata(section, nullptr);
        GElf_Sym symbol;
        for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
            const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
            if (name && symbol.st_shndx != SHN_UNDEF && strcmp(name, anchor_name) == 0)
                return symbol.st_value;
        }
    }
    return 0;
}

static bool find_text_start(const struct function_table *table, uint64_t anchor_address,
                            uint64_t *text_start) {
    for (uint64_t i = 0; i < table->header.function_count; i++) {
        struct index_entry entry = read_index(table, i);
        uint64_t name = table->header.function_names + read_record(table, entry).name;
        *text_start = anchor_address - entry.code_offset;
        if (strcmp(get_string(table, name), anchor_name) == 0)
            return true;
    }
    return false;
}

void lookup_in_go_table(Elf *elf, struct lookup *lookups, size_t count, struct model *model,
                        location_array *locations) {
    uint64_t anchor_address = find_anchor_address(elf), text_start = 0;
    struct function_table table;
    if (!anchor_address || !find_table(elf, &table) ||
        !find_text_start(&table, anchor_address, &text_start))
        return;
    size_t next = lookup_find_lower_bound(lookups, count, text_start);
    for (uint64_t i = 0; i < table.header.function_count; i++) {
        struct index_entry entry = read_index(&table, i);
        uint64_t start = text_start + entry.code_offset;
        uint64_t end = text_start + read_index(&table, i + 1).code_offset;
        for (; next < count && lookups[next].address < end; next++) {
            struct lookup *lookup = &lookups[next];
            if (lookup->location_count || lookup->address < start)
                continue;
            lookup->first_location = (uint32_t)locations->count;
            lookup->location_count = 1;
            array_push(locations, get_location(&table, entry, lookup->address - start, model));
        }
    }
}
