#include "tool/symbols/elf_sections.h"

#include <libdeflate.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum {
    COMPRESSION_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which glibc defines from 2.37 */
    MINI_DEBUG_LIMIT_BYTES = 1 << 30,
};

bool elf_sections_replace(Elf_Scn *section, struct byte_span contents) {
    /* libdw 0.188 reads the first descriptor, and 0.192 the second. */
    Elf_Data *descriptors[] = {elf_getdata(section, nullptr), elf_rawdata(section, nullptr)};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
        if (!descriptors[i])
            return false;
        descriptors[i]->d_buf = (void *)contents.bytes;
        descriptors[i]->d_size = contents.length;
        descriptors[i]->d_type = ELF_T_BYTE;
    }
    return true;
}

static bool decompress_zstd(struct byte_span input, void *output, size_t *length,
                            struct error *error) {
    *length = ZSTD_decompress(output, *length, input.bytes, input.length);
    return !ZSTD_isError(*length) || error_set(error, "zstd: %s", ZSTD_getErrorName(*length));
}

static bool decompress_zlib(struct byte_span input, void *output, size_t *length,
                            struct error *error) {
    struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
    bool succeeded =
        decompressor && libdeflate_zlib_decompress(decompressor, input.bytes, input.length, output,
                                                   *length, length) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(decompressor);
    return succeeded || error_set(error, "cannot decompress its zlib data");
}

/* libelf supports zstd only as a build option of 0.189, and its zlib takes three times as long. */
static bool decompress_section(struct elf_file *file, Elf_Scn *section, struct error *error) {
    GElf_Shdr header;
    GElf_Chdr compression;
    if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_COMPRESSED)) {
        if (elf_file_get_section_name(file, section)[1] == 'z')
            elf_compress_gnu(section, 0, 0); /* fails if it is decompressed already */
        return true;
    }
    if (!gelf_getchdr(section, &compression))
        return error_set(error, "%s", elf_errmsg(-1));
    bool is_zstd = compression.ch_type == COMPRESSION_ZSTD;
    if (!is_zstd && compression.ch_type != ELFCOMPRESS_ZLIB)
        return error_set(error, "unknown compression type %u", compression.ch_type);
    Elf_Data *data = elf_getdata(section, nullptr);
    size_t header_bytes = gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT);
    struct byte_span input = {(const unsigned char *)data->d_buf + header_bytes,
                              data->d_size - header_bytes};
    /* 4 bytes of either format expand to at most this many. A corrupt `length` is not fatal. */
    size_t length = compression.ch_size;
    void *output = length / ZSTD_BLOCKSIZE_MAX <= input.length / 4 ? malloc(length + 1) : nullptr;
    if (!output)
        return error_set(error, "cannot allocate %zu bytes to decompress it", length);
    if (!(is_zstd ? decompress_zstd : decompress_zlib)(input, output, &length, error)) {
        free(output);
        return false;
    }
    array_push(&file->buffers, output);
    header.sh_size = length;
    header.sh_flags &= ~(uint64_t)SHF_COMPRESSED;
    return (elf_sections_replace(section, (struct byte_span){output, length}) &&
            gelf_update_shdr(section, &header)) ||
           error_set(error, "%s", elf_errmsg(-1));
}

bool elf_sections_read(struct elf_file *file, Elf_Scn *section, struct byte_span *contents,
                       struct error *error) {
    *contents = (struct byte_span){};
    if (!section)
        return true;
    const char *name = elf_file_get_section_name(file, section);
    if (!decompress_section(file, section, error))
        return error_wrap(error, "section %s", name);
    Elf_Data *data = elf_getdata(section, nullptr);
    if (!data)
        return error_set(error, "section %s: %s", name, elf_errmsg(-1));
    if (data->d_buf)
        *contents = (struct byte_span){data->d_buf, data->d_size};
    return true;
}

bool elf_sections_open_mini_debug(struct elf_file *file, struct elf_file *mini_debug,
                                  struct error *error) {
    *mini_debug = (struct elf_file){};
    struct byte_span input;
    if (!elf_sections_read(file, elf_file_find_section(file, ".gnu_debugdata"), &input, error))
        return false;
    if (input.length == 0)
        return true;
    lzma_stream stream = {.next_in = input.bytes, .avail_in = input.length};
    lzma_ret status = lzma_stream_decoder(&stream, MINI_DEBUG_LIMIT_BYTES, LZMA_CONCATENATED);
    uint8_t *output = nullptr;
    for (size_t capacity = 8 * input.length;
         status == LZMA_OK && stream.total_out < MINI_DEBUG_LIMIT_BYTES; capacity *= 2) {
        uint8_t *resized = realloc(output, capacity);
        if (!resized)
            break;
        output = resized;
        stream.next_out = output + stream.total_out;
        stream.avail_out = capacity - stream.total_out;
        do
            status = lzma_code(&stream, LZMA_FINISH);
        while (status == LZMA_OK && stream.avail_out > 0);
    }
    size_t length = stream.total_out;
    lzma_end(&stream);
    if (status != LZMA_STREAM_END || !elf_file_open_memory(mini_debug, output, length)) {
        free(output);
        return error_set(error, "section .gnu_debugdata is not an xz-compressed ELF file");
    }
    array_push(&mini_debug->buffers, (void *)output);
    return true;
}

Dwarf *elf_sections_open_dwarf(struct elf_file *file, struct error *error) {
    /* libdw decompresses every section that it recognizes, even if unused, and would open the alt
     * file without checking its build id. Only the in-memory section headers are modified. */
    static const char *const hidden_sections[] = {
        ".debug_loc",   ".debug_loclists", ".debug_macro",    ".debug_macinfo",
        ".debug_frame", ".debug_aranges",  ".debug_pubnames", ".gnu_debugaltlink"};
    static const char *const required_sections[] = {
        ".debug_info",   ".debug_types",    ".debug_abbrev", ".debug_addr",
        ".debug_line",   ".debug_line_str", ".debug_str",    ".debug_str_offsets",
        ".debug_ranges", ".debug_rnglists"};
    for (size_t i = 0; i < COUNT_OF(hidden_sections); i++) {
        Elf_Scn *section = elf_file_find_section(file, hidden_sections[i]);
        GElf_Shdr header;
        if (gelf_getshdr(section, &header)) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        }
    }
    for (size_t i = 0; i < COUNT_OF(required_sections); i++)
        if (!elf_sections_read(file, elf_file_find_section(file, required_sections[i]),
                               &(struct byte_span){}, error))
            return nullptr;
    Dwarf *dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, nullptr);
    if (!dwarf)
        error_set(error, "%s", dwarf_errmsg(-1));
    return dwarf;
}
