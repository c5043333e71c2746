#include "preload/unwind/eh_frame.h"

#include "runtime/base/raw_syscall.h"

#include <dwarf.h>
#include <string.h>

/* --- Integers --- */

uint64_t dwarf_read_unsigned(struct dwarf_reader *reader, size_t byte_count) {
    if ((size_t)(reader->end - reader->next) < byte_count) {
        reader->has_failed = true;
        return 0;
    }
    uint64_t value = 0;
    for (size_t i = 0; i < byte_count; i++)
        value |= (uint64_t)*reader->next++ << 8 * i;
    return value;
}

static int64_t extend_sign(uint64_t value, size_t bit_count) {
    return bit_count < 64 ? (int64_t)(value << (64 - bit_count)) >> (64 - bit_count)
                          : (int64_t)value;
}

int64_t dwarf_read_signed(struct dwarf_reader *reader, size_t byte_count) {
    return extend_sign(dwarf_read_unsigned(reader, byte_count), 8 * byte_count);
}

uint64_t dwarf_read_uleb128(struct dwarf_reader *reader) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && reader->next < reader->end; shift += 7) {
        value |= (uint64_t)(*reader->next & 0x7f) << shift;
        if (*reader->next++ < 0x80)
            return value;
    }
    reader->has_failed = true;
    return 0;
}

int64_t dwarf_read_sleb128(struct dwarf_reader *reader) {
    const unsigned char *start = reader->next;
    uint64_t value = dwarf_read_uleb128(reader);
    return value ? extend_sign(value, 7 * (size_t)(reader->next - start)) : 0;
}

uintptr_t dwarf_read_pointer(struct dwarf_reader *reader, unsigned encoding) {
    unsigned application = encoding & 0x70;
    uintptr_t base = application == DW_EH_PE_pcrel ? (uintptr_t)reader->next : 0;
    reader->has_failed |= application > DW_EH_PE_pcrel;
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return base + dwarf_read_unsigned(reader, 8);
    case DW_EH_PE_udata4:
        return base + dwarf_read_unsigned(reader, 4);
    case DW_EH_PE_sdata4:
        return base + (uintptr_t)dwarf_read_signed(reader, 4);
    case DW_EH_PE_udata2:
        return base + dwarf_read_unsigned(reader, 2);
    case DW_EH_PE_sdata2:
        return base + (uintptr_t)dwarf_read_signed(reader, 2);
    case DW_EH_PE_uleb128:
        return base + dwarf_read_uleb128(reader);
    case DW_EH_PE_sleb128:
        return base + (uintptr_t)dwarf_read_sleb128(reader);
    default:
        reader->has_failed = true;
        return 0;
    }
}

struct dwarf_reader dwarf_read_block(struct dwarf_reader *reader) {
    uint64_t length = dwarf_read_uleb128(reader);
    reader->has_failed |= length > (size_t)(reader->end - reader->next);
    const unsigned char *start = reader->next;
    reader->next += reader->has_failed ? 0 : length;
    return (struct dwarf_reader){start, reader->next, reader->has_failed};
}

/* --- Entries --- */

/* The start of .eh_frame_hdr, in the one encoding that linkers write. */
struct eh_frame_header {
    unsigned char encodings[4];
    int32_t eh_frame;
    uint32_t entry_count;
    struct {
        int32_t code, fde; /* relative to the header; sorted by `code` */
    } entries[];
};
static const unsigned char supported_encodings[4] = {
    1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4};

/* A module's offsets may be wrong too, as after `strip -R .eh_frame`. Only a range outside its
 * segments needs system calls. */
static bool is_range_readable(const struct elf_image *module, uintptr_t start, size_t bytes) {
    for (unsigned i = 0; module && i < module->segment_count; i++) {
        const Elf64_Phdr *segment = &module->segments[i];
        uintptr_t offset = start - (module->map->l_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && offset <= segment->p_filesz &&
            bytes <= segment->p_filesz - offset)
            return true;
    }
    return is_address_readable(start) &&
           are_pages_readable((start | (PAGE_BYTES - 1)) + 1, start + bytes);
}

uintptr_t eh_frame_find_fde(const struct elf_image *module, uintptr_t address) {
    const unsigned char *header = module ? module->eh_frame_header : nullptr;
    const struct eh_frame_header *table = (const void *)header;
    if (!header || !is_range_readable(module, (uintptr_t)header, sizeof *table) ||
        memcmp(header, supported_encodings, sizeof supported_encodings) != 0 ||
        !is_range_readable(module, (uintptr_t)table->entries,
                           table->entry_count * sizeof *table->entries))
        return 0;
    intptr_t offset = (intptr_t)(address - (uintptr_t)header);
    size_t low = 0, high = table->entry_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table->entries[middle].code <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? (uintptr_t)header + (uintptr_t)table->entries[low - 1].fde : 0;
}

/* Returns a reader of what follows the entry's length. No compiler writes 64-bit lengths. */
static struct dwarf_reader open_entry(const struct elf_image *module, uintptr_t entry) {
    const struct dwarf_reader failure = {.has_failed = true};
    uint32_t length;
    if (!is_range_readable(module, entry, sizeof length))
        return failure;
    memcpy(&length, (const void *)entry, sizeof length);
    uintptr_t start = entry + sizeof length, end = start + length;
    if (length == UINT32_MAX || !is_range_readable(module, entry, end - entry))
        return failure;
    return (struct dwarf_reader){(const unsigned char *)start, (const unsigned char *)end};
}

/* `letters` follow the "z" of the augmentation string. */
static bool parse_augmentation(const char *letters, struct dwarf_reader data,
                               struct frame_description *description) {
    for (; *letters; letters++) {
        if (*letters == 'R')
            description->pointer_encoding = (unsigned char)dwarf_read_unsigned(&data, 1);
        else if (*letters == 'S')
            description->is_signal_frame = true;
        else if (*letters == 'L') /* the encoding of the exception table's address */
            dwarf_read_unsigned(&data, 1);
        else if (*letters == 'P') /* the personality routine */
            dwarf_read_pointer(&data, dwarf_read_unsigned(&data, 1) & 0x0f);
        else if (*letters != 'B' && *letters != 'G') /* aarch64: key B, and tagged stack memory */
            break;
    }
    return !data.has_failed;
}

/* Sets `*has_data` if the CIE's FDEs have augmentation data. */
static bool parse_cie(struct dwarf_reader cie, struct frame_description *description,
                      bool *has_data) {
    uint64_t id = dwarf_read_unsigned(&cie, 4), version = dwarf_read_unsigned(&cie, 1);
    const char *augmentation = (const char *)cie.next;
    while (dwarf_read_unsigned(&cie, 1) != 0)
        continue;
    if (version == 4) /* the sizes of an address and of a segment selector */
        dwarf_read_unsigned(&cie, 2);
    description->code_alignment = dwarf_read_uleb128(&cie);
    description->data_alignment = dwarf_read_sleb128(&cie);
    description->return_column =
        version == 1 ? dwarf_read_unsigned(&cie, 1) : dwarf_read_uleb128(&cie);
    if (cie.has_failed || id != 0 || version == 0 || version > 4)
        return false;
    *has_data = *augmentation == 'z';
    bool is_valid = *has_data
                        ? parse_augmentation(augmentation + 1, dwarf_read_block(&cie), description)
                        : !*augmentation;
    description->initial_instructions = cie;
    return is_valid;
}

bool eh_frame_parse_fde(const struct elf_image *module, uintptr_t fde,
                        struct frame_description *description) {
    struct dwarf_reader reader = open_entry(module, fde);
    uintptr_t cie = (uintptr_t)reader.next;
    cie -= (uintptr_t)dwarf_read_signed(&reader, 4);
    *description = (struct frame_description){.pointer_encoding = DW_EH_PE_absptr};
    bool has_data;
    if (reader.has_failed || !parse_cie(open_entry(module, cie), description, &has_data))
        return false;
    uintptr_t start = dwarf_read_pointer(&reader, description->pointer_encoding);
    uintptr_t length = dwarf_read_pointer(&reader, description->pointer_encoding & 0x0f);
    if (has_data)
        dwarf_read_block(&reader);
    description->code = (struct code_range){start, start + length};
    description->instructions = reader;
    return !reader.has_failed;
}
