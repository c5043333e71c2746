#include "tool/symbols/split_dwarf.h"

#include "tool/support/intern.h"

#include <dwarf.h>
#include <stdio.h>

enum split_section {
    SPLIT_INFO,
    SPLIT_ABBREV,
    SPLIT_STR_OFFSETS,
    SPLIT_RNGLISTS,
    SPLIT_STR,
    /* These two are in the skeleton's file. */
    SPLIT_ADDR,
    SPLIT_RANGES,
    SPLIT_SECTION_COUNT
};

static const char section_names[SPLIT_SECTION_COUNT + 1][24] = {
    ".debug_info.dwo", ".debug_abbrev.dwo", ".debug_str_offsets.dwo", ".debug_rnglists.dwo",
    ".debug_str.dwo",  ".debug_addr.dwo",   ".debug_ranges.dwo",      ".shstrtab"};

/* A split unit and the ELF file that libdw reads it from. Section 0 is reserved. */
struct unit_image {
    struct split_unit unit;
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[1 + COUNT_OF(section_names)];
        char names[sizeof section_names];
    } file;
};

struct split_file {
    const char *path;     /* interned */
    struct elf_file file; /* closed if `path` is unreadable */
};

struct cached_unit {
    const void *skeleton;
    struct unit_image *image; /* NULL until it is found */
};

struct split_dwarf {
    struct locator *locator;
    struct build_files build; /* a copy, which does not own its files */
    ARRAY(struct split_file) files;
    ARRAY(struct cached_unit) units;
    struct hash_index file_index, unit_index;
};

struct unit_search {
    struct split_dwarf *split;
    uint64_t id;
    struct byte_span sections[SPLIT_SECTION_COUNT];
    struct unit_image *image;
    struct error *error;
};

struct split_dwarf *split_dwarf_new(struct locator *locator, const struct build_files *build) {
    struct split_dwarf *split = memory_allocate(sizeof *split);
    *split = (struct split_dwarf){locator, *build};
    return split;
}

static void free_image(struct unit_image *image) {
    if (image) {
        dwarf_end(image->unit.dwarf);
        elf_end(image->unit.elf);
    }
    memory_free(image);
}

void split_dwarf_free(struct split_dwarf *split) {
    if (!split)
        return;
    for (size_t i = 0; i < split->units.count; i++)
        free_image(split->units.items[i].image);
    for (size_t i = 0; i < split->files.count; i++)
        elf_file_close(&split->files.items[i].file);
    array_free(&split->units);
    array_free(&split->files);
    hash_index_free(&split->unit_index);
    hash_index_free(&split->file_index);
    memory_free(split);
}

/* Returns the part of the range that lies inside `span`. */
static struct byte_span slice_span(struct byte_span span, uint64_t offset, uint64_t length) {
    if (offset >= span.length)
        return (struct byte_span){};
    size_t remaining = span.length - offset;
    return (struct byte_span){span.bytes + offset, length < remaining ? length : remaining};
}

/* Reads a little-endian integer. Bytes outside `span` count as 0. */
static uint64_t read_integer(struct byte_span span, uint64_t offset, size_t width) {
    uint64_t value = 0;
    span = slice_span(span, offset, width);
    if (span.length)
        memcpy(&value, span.bytes, span.length);
    return value;
}

/* Narrows the sections to the unit's contributions, by the package's hash table (DWARF 5, section
 * 7.3.5.3). Version 2, for DWARF 4, has the same layout but no column for range lists. */
static bool select_package_unit(struct unit_search *search, struct byte_span index) {
    enum { HEADER_BYTES = 16 };
    static const unsigned column_ids[] = {[SPLIT_INFO] = DW_SECT_INFO,
                                          [SPLIT_ABBREV] = DW_SECT_ABBREV,
                                          [SPLIT_STR_OFFSETS] = DW_SECT_STR_OFFSETS,
                                          [SPLIT_RNGLISTS] = DW_SECT_RNGLISTS};
    uint64_t column_count = read_integer(index, 4, 4), unit_count = read_integer(index, 8, 4);
    uint64_t slot_count = read_integer(index, 12, 4), row = 0;
    if (slot_count > index.length || column_count > index.length)
        return false;
    for (uint64_t probe = 0; probe < slot_count; probe++) {
        uint64_t slot = (search->id + probe * (search->id >> 32 | 1)) & (slot_count - 1);
        row = read_integer(index, HEADER_BYTES + 8 * slot_count + 4 * slot, 4);
        if (row == 0 || read_integer(index, HEADER_BYTES + 8 * slot, 8) == search->id)
            break;
    }
    for (uint64_t column = 0; row && column < column_count; column++) {
        uint64_t heading = HEADER_BYTES + 12 * slot_count + 4 * column;
        uint64_t offset = read_integer(index, heading + 4 * column_count * row, 4);
        uint64_t length = read_integer(index, heading + 4 * column_count * (unit_count + row), 4);
        for (size_t i = 0; i < COUNT_OF(column_ids); i++)
            if (column_ids[i] == read_integer(index, heading, 4))
                search->sections[i] = slice_span(search->sections[i], offset, length);
    }
    return row != 0;
}

static struct unit_image *create_image(const struct byte_span sections[SPLIT_SECTION_COUNT]) {
    struct unit_image *image = memory_allocate(sizeof *image);
    image->file.header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_version = EV_CURRENT,
        .e_shoff = sizeof(Elf64_Ehdr),
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = COUNT_OF(image->file.sections),
        .e_shstrndx = 1 + SPLIT_SECTION_COUNT};
    memcpy(image->file.names, section_names, sizeof section_names);
    /* Each section starts as the name table, and then has its buffer replaced. */
    for (size_t i = 0; i < COUNT_OF(section_names); i++)
        image->file.sections[1 + i] =
            (Elf64_Shdr){.sh_name = (uint32_t)(i * sizeof *section_names),
                         .sh_type = i < SPLIT_SECTION_COUNT ? SHT_PROGBITS : SHT_STRTAB,
                         .sh_offset = offsetof(typeof(image->file), names),
                         .sh_size = sizeof section_names};
    image->unit.elf = elf_memory((char *)&image->file, sizeof image->file);
    for (size_t i = 0; i < SPLIT_SECTION_COUNT; i++)
        if (!elf_sections_replace(elf_getscn(image->unit.elf, 1 + i), sections[i]))
            return image;
    image->unit.dwarf = dwarf_begin_elf(image->unit.elf, DWARF_C_READ, nullptr);
    image->unit.range_lists = sections[SPLIT_RNGLISTS];
    return image;
}

static uint64_t get_unit_id(Dwarf_CU *unit) {
    uint64_t id = 0;
    dwarf_cu_info(unit, nullptr, nullptr, nullptr, nullptr, &id, nullptr, nullptr);
    return id;
}

static bool open_unit(struct unit_search *search) {
    struct unit_image *image = create_image(search->sections);
    uint8_t type;
    for (Dwarf_CU *unit = nullptr; dwarf_get_units(image->unit.dwarf, unit, &unit, nullptr, &type,
                                                   &image->unit.root, nullptr) == 0;) {
        if (type == DW_UT_split_compile && get_unit_id(unit) == search->id) {
            search->image = image;
            return true;
        }
    }
    free_image(image);
    return false;
}

static struct elf_file *open_cached_file(struct split_dwarf *split, const char *path) {
    size_t previous_count = split->files.count;
    uint32_t id = intern_item(&split->files, &split->file_index, hash_integer((uintptr_t)path),
                              &(struct split_file){path}, sizeof path);
    struct elf_file *file = &split->files.items[id - 1].file;
    if (id > previous_count && elf_file_open(file, path))
        elf_file_detach(file);
    return file->elf ? file : nullptr;
}

static bool read_unit(struct unit_search *search, struct elf_file *file, struct error *error) {
    struct byte_span index;
    if (!elf_sections_read(file, elf_file_find_section(file, ".debug_cu_index"), &index, error))
        return false;
    /* GCC writes each type unit to a .debug_info.dwo section of its own. */
    for (Elf_Scn *info = nullptr;
         (info = elf_file_find_next_section(file, info, section_names[SPLIT_INFO]));) {
        for (size_t i = 0; i < SPLIT_ADDR; i++) {
            Elf_Scn *section =
                i == SPLIT_INFO ? info : elf_file_find_section(file, section_names[i]);
            if (!elf_sections_read(file, section, &search->sections[i], error))
                return false;
        }
        if ((!index.length || select_package_unit(search, index)) && open_unit(search))
            return true;
    }
    return error_set(error, "the file is corrupt or from another build");
}

static bool try_file(void *context, const char *path, bool is_expected) {
    struct unit_search *search = context;
    struct elf_file *file = open_cached_file(search->split, path);
    struct error error;
    if (file && !read_unit(search, file, &error) && is_expected)
        error_set(search->error, "%s: %s", path, error.text);
    return search->image;
}

/* DWARF 5 standardized each GNU attribute under a new number. */
static Dwarf_Attribute *find_attribute(Dwarf_Die *unit, unsigned name, unsigned gnu_name,
                                       Dwarf_Attribute *attribute) {
    return dwarf_attr(unit, name, attribute) ? attribute : dwarf_attr(unit, gnu_name, attribute);
}

const char *split_dwarf_get_file_name(Dwarf_Die *unit) {
    return dwarf_formstring(
        find_attribute(unit, DW_AT_dwo_name, DW_AT_GNU_dwo_name, &(Dwarf_Attribute){}));
}

/* Returns the skeleton's section `name`, from the offset in the attribute `base`. */
static struct byte_span get_skeleton_section(struct split_dwarf *split, const char *name,
                                             Dwarf_Attribute *base) {
    Dwarf_Word offset = 0;
    dwarf_formudata(base, &offset);
    Elf_Data *data = elf_getdata(elf_file_find_section(&split->build.debug, name), nullptr);
    return data ? slice_span((struct byte_span){data->d_buf, data->d_size}, offset, SIZE_MAX)
                : (struct byte_span){};
}

struct split_unit *split_dwarf_find_unit(struct split_dwarf *split, Dwarf_Die *skeleton,
                                         struct error *error) {
    uint32_t id =
        intern_item(&split->units, &split->unit_index, hash_integer((uintptr_t)skeleton->addr),
                    &(struct cached_unit){skeleton->addr}, sizeof skeleton->addr);
    struct cached_unit *cached = &split->units.items[id - 1];
    if (cached->image)
        return &cached->image->unit;
    Dwarf_Attribute attribute;
    struct unit_search search = {split, get_unit_id(skeleton->cu), .error = error};
    search.sections[SPLIT_ADDR] = get_skeleton_section(
        split, ".debug_addr",
        find_attribute(skeleton, DW_AT_addr_base, DW_AT_GNU_addr_base, &attribute));
    search.sections[SPLIT_RANGES] = get_skeleton_section(
        split, ".debug_ranges", dwarf_attr(skeleton, DW_AT_GNU_ranges_base, &attribute));
    const char *name = split_dwarf_get_file_name(skeleton);
    error_set(error, "found neither %s nor a .dwp package", name);
    locator_visit_split_files(split->locator, &split->build, name,
                              dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute)),
                              try_file, &search);
    cached->image = search.image;
    if (!search.image)
        return nullptr;
    dwarf_lowpc(skeleton, &search.image->unit.base_address);
    return &search.image->unit;
}

/* Returns the offset in .debug_rnglists.dwo of the list that `ranges` refers to. */
static ptrdiff_t get_range_list_offset(const struct split_unit *unit, Dwarf_Attribute *ranges) {
    Dwarf_Word value = 0;
    dwarf_formudata(ranges, &value);
    if (ranges->form != DW_FORM_rnglistx)
        return (ptrdiff_t)value;
    bool is_64_bit = read_integer(unit->range_lists, 0, 4) == UINT32_MAX;
    size_t header_bytes = is_64_bit ? 20 : 12, width = is_64_bit ? 8 : 4;
    return (ptrdiff_t)(header_bytes +
                       read_integer(unit->range_lists, header_bytes + value * width, width));
}

ptrdiff_t split_unit_read_range(const struct split_unit *unit, Dwarf_Die *entry, ptrdiff_t offset,
                                Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end) {
    Dwarf_Attribute ranges;
    if (offset != 0 || !dwarf_attr(entry, DW_AT_ranges, &ranges))
        return dwarf_ranges(entry, offset, base, start, end);
    /* With `offset` 0, dwarf_ranges would reset `base` to 0. */
    if (unit->range_lists.length > 0) {
        *base = unit->base_address;
        return dwarf_ranges(entry, get_range_list_offset(unit, &ranges), base, start, end);
    }
    /* A DWARF 4 list may start at offset 0, but all of its entries are relative to `base`. */
    offset = dwarf_ranges(entry, 0, base, start, end);
    if (offset > 0 && *base == 0) {
        *base = unit->base_address;
        *start += *base;
        *end += *base;
    }
    return offset;
}
