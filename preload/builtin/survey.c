#include "preload/builtin/survey.h"

#include "preload/allocators/allocator_entry_points.h"
#include "runtime/elf/rebind.h"
#include "shared/core/array.h"

#include <string.h>

enum { MAX_NAME_BYTES = 96 };

static const char *skip_prefix(const char *name, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 ? name + length : nullptr;
}

/* --- Detection, which every traced program pays for --- */

static bool has_thread_local_storage(const struct elf_image *program) {
    for (unsigned i = 0; i < program->segment_count; i++)
        if (program->segments[i].p_type == PT_TLS)
            return true;
    return false;
}

/* Imports precede the symbols of a GNU hash table. Without one, it assumes the import. */
static bool imports_madvise(const struct elf_image *program) {
    const uint32_t *hash_table = elf_image_get_dynamic_address(program, DT_GNU_HASH);
    const Elf64_Sym *symbols = elf_image_get_dynamic_address(program, DT_SYMTAB);
    const char *names = elf_image_get_dynamic_address(program, DT_STRTAB);
    if (!hash_table || !symbols || !names)
        return true;
    /* A table without exports says nothing about the number of imports. */
    if (hash_table[1] <= 1)
        return memmem(names, elf_image_get_dynamic_value(program, DT_STRSZ), "madvise", 7);
    for (uint32_t i = 1; i < hash_table[1]; i++)
        if (names[symbols[i].st_name] == 'm' && strcmp(names + symbols[i].st_name, "madvise") == 0)
            return true;
    return false;
}

/* Each allocator has a thread-local variable. Few other symbols have that type, so almost none of
 * the names has to be read. */
static unsigned find_thread_variables(const struct symbol_table *table) {
    unsigned kinds = 0;
    for (const Elf64_Sym *symbol = table->symbols; symbol < table->symbols + table->count;
         symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_TLS || symbol->st_shndx == SHN_UNDEF)
            continue;
        const char *name = symbol_table_get_name(table, symbol);
        if (strstr(name, "tsd_tls"))
            kinds |= 1 << ALLOCATOR_JEMALLOC;
        else if (strstr(name, "tcmalloc"))
            kinds |= 1 << ALLOCATOR_TCMALLOC;
        else if (strstr(name, "mi_heap_default") || strstr(name, "mi_theap_default"))
            kinds |= 1 << ALLOCATOR_MIMALLOC;
    }
    return kinds;
}

/* A program that exports these also exports the allocator's other entry points. mimalloc is left
 * out, because only local symbols can show that its calls were not inlined. */
static unsigned find_exported_interfaces(const struct elf_image *program) {
#define EXPORTS(name) rebind_find_export(program, name)
    bool has_jemalloc = (EXPORTS("mallctl") && EXPORTS("sdallocx")) ||
                        (EXPORTS("je_mallctl") && EXPORTS("je_sdallocx")) ||
                        (EXPORTS("_rjem_mallctl") && EXPORTS("_rjem_sdallocx"));
    bool has_tcmalloc = (EXPORTS("tc_free") && EXPORTS("tc_delete_sized")) ||
                        EXPORTS("TCMallocInternalDeleteSized");
    return has_jemalloc << ALLOCATOR_JEMALLOC | has_tcmalloc << ALLOCATOR_TCMALLOC;
}

/* Node.js imports madvise, and its symbol table has megabytes. */
static bool is_node_without_malloc(const struct elf_image *program) {
    return EXPORTS("node_module_register") && !EXPORTS("malloc");
}

bool survey_detect_allocators(struct survey_source *source) {
    const struct elf_image *program = &source->program;
    struct executable_file *file = &source->file;
    if (!elf_image_find((uintptr_t)_r_debug.r_map->l_ld, &source->program) ||
        !has_thread_local_storage(program) || !imports_madvise(program) ||
        is_node_without_malloc(program) || !executable_file_map(program, file))
        return false;
    source->table = executable_file_get_symbols(file, SHT_SYMTAB);
    unsigned kinds = find_thread_variables(&source->table);
    /* CPython's own mimalloc is traced through its API, if it is used at all. */
    if (kinds && EXPORTS("PyMem_SetAllocator") && !EXPORTS("malloc"))
        kinds &= ~(1U << ALLOCATOR_MIMALLOC);
    source->has_local_symbols = kinds != 0;
    if (!kinds && (kinds = find_exported_interfaces(program)))
        source->table = executable_file_get_symbols(file, SHT_DYNSYM);
    if (!kinds)
        executable_file_unmap(file);
    source->kinds = kinds;
    return kinds != 0;
}

/* --- The table of hooks --- */

#define APPEND_ITEM(survey, array, ...)                                         \
    ((survey)->array.count < COUNT_OF((survey)->array.items)                    \
         ? (void)((survey)->array.items[(survey)->array.count++] = __VA_ARGS__) \
         : (void)((survey)->has_overflowed = true))

#define LIST_OPERATION(operation, ...) OPERATION_##operation,
#define LIST_EXPRESSIONS(operation, name, ...) #__VA_ARGS__ "\0"
static const enum entry_operation operations[] = {ENTRY_POINTS(LIST_OPERATION)};
static const char all_expressions[] = ENTRY_POINTS(LIST_EXPRESSIONS);

static struct {
    struct survey *survey;
    const char *expressions;
} enumeration;

/* The slot of the row that is named `prefix` and `length` bytes of `name`, or an empty one. */
static uint16_t *find_row_slot(struct survey *survey, const char *prefix, const char *name,
                               size_t length) {
    char key[MAX_NAME_BYTES + 16];
    *(char *)mempcpy(stpcpy(key, prefix), name, length) = '\0';
    uint32_t hash = 0;
    for (const char *character = key; *character; character++)
        hash = hash * 33 + (unsigned char)*character;
    for (;; hash++) {
        uint16_t *slot = &survey->row_numbers[hash % COUNT_OF(survey->row_numbers)];
        if (!*slot || strcmp(survey->rows.items[*slot - 1].name, key) == 0)
            return slot;
    }
}

static const struct hook_row *find_row(struct survey *survey, const char *prefix, const char *name,
                                       size_t length) {
    uint16_t number = *find_row_slot(survey, prefix, name, length);
    return number ? &survey->rows.items[number - 1] : nullptr;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the row keeps `real`. */
static void add_row(const char *name, uintptr_t *real, uintptr_t hook) {
    struct survey *survey = enumeration.survey;
    static_assert(COUNT_OF(operations) <= COUNT_OF(survey->rows.items));
    const char *text = enumeration.expressions;
    enumeration.expressions += strlen(text) + 1;
    size_t index = survey->rows.count++;
    survey->rows.items[index] =
        (struct hook_row){name, real, hook, operations[index],
                          !*text || (skip_prefix(text, "a,") && !strchr(text, '('))};
    *find_row_slot(survey, "", name, strnlen(name, MAX_NAME_BYTES)) = (uint16_t)(index + 1);
}

/* --- Classifying names --- */

static bool contains_any(const char *name, size_t length, const char *const *fragments) {
    for (; *fragments; fragments++)
        if (memmem(name, length, *fragments, strlen(*fragments)))
            return true;
    return false;
}
#define CONTAINS_ANY(name, length, ...) \
    contains_any(name, length, (const char *const[]){__VA_ARGS__, nullptr})

static bool is_name(const char *name, size_t length, const char *expected) {
    return length == strlen(expected) && memcmp(name, expected, length) == 0;
}

/* tikv-jemalloc-sys adds the first prefix to all names, and jemalloc the second to its private
 * ones, or to all. */
static const char *skip_jemalloc_prefix(const char *name) {
    name = skip_prefix(name, "_rjem_") ?: name;
    while (skip_prefix(name, "je_"))
        name = skip_prefix(name, "je_");
    return name;
}

/* mimalloc may be compiled as C++, which mangles its private names. */
static bool is_mimalloc_name(const char *name) {
    const char *mangled = skip_prefix(name, "_Z");
    if (mangled)
        name = mangled + strspn(mangled, "L0123456789");
    return skip_prefix(name + (*name == '_'), "mi_") || skip_prefix(name, "unix_mmap");
}

static bool is_allocator_name(const struct survey *survey, const char *name) {
    return (survey_has_kind(survey, ALLOCATOR_MIMALLOC) && is_mimalloc_name(name)) ||
           (survey_has_kind(survey, ALLOCATOR_JEMALLOC) &&
            (skip_jemalloc_prefix(name) != name || skip_prefix(name, "os_pages_") ||
             skip_prefix(name, "pages_map") || skip_prefix(name, "pages_commit"))) ||
           (survey_has_kind(survey, ALLOCATOR_TCMALLOC) &&
            (skip_prefix(name, "_ZN8tcmalloc") || skip_prefix(name, "tc_") ||
             skip_prefix(name, "TCMalloc")));
}

static bool is_jemalloc_slow_path(const char *name, size_t length) {
    return is_name(name, length, "malloc_default") || is_name(name, length, "free_default") ||
           is_name(name, length, "sdallocx_default");
}

/* The other functions that the entry points, including operator new and delete, leave out of line.
 */
static bool is_slow_path(const struct survey *survey, const char *name, size_t length) {
    if (survey_has_kind(survey, ALLOCATOR_MIMALLOC) && is_mimalloc_name(name))
        return CONTAINS_ANY(name, length, "mi_malloc_generic", "mi_free_generic",
                            "heap_malloc_zero", "heap_realloc_zero", "mi_page_retire",
                            "mi_try_new");
    return survey_has_kind(survey, ALLOCATOR_JEMALLOC) &&
           (is_name(name, length, "sdallocx_noflags") ||
            (skip_prefix(name, "_Z") &&
             CONTAINS_ANY(name, strnlen(name, 24), "fallback_implILb", "fallbackNewImplILb")));
}

static bool is_vendor_name(const struct survey *survey, const char *name, size_t length) {
    return is_allocator_name(survey, name) ||
           (survey_has_kind(survey, ALLOCATOR_TCMALLOC) &&
            CONTAINS_ANY(name, length, "size_returning", "hot_cold", "alloc_token", "at_least"));
}

/* --- Collecting --- */

static void find_control_function(struct survey *survey, const char *name, uintptr_t address) {
    if (survey_has_kind(survey, ALLOCATOR_JEMALLOC) &&
        strcmp(skip_jemalloc_prefix(name), "mallctl") == 0)
        survey->mallctl = address;
    else if (strcmp(name, "mi_collect") == 0 ||
             strcmp(name, "MallocExtension_ReleaseFreeMemory") == 0)
        survey->purge = address;
    else if (strcmp(name, "MallocExtension_GetNumericProperty") == 0)
        survey->get_property = address;
}

static void add_function(struct survey *survey, struct code_function code, bool is_internalized) {
    static const struct hook_row watched_row = {.operation = OPERATION_WATCH,
                                                .needs_only_leading_arguments = true};
    static const struct hook_row internal_row = {.operation = OPERATION_INTERNAL};
    if (is_allocator_name(survey, code.name))
        APPEND_ITEM(survey, allocator_functions, code);
    const char *name =
        survey_has_kind(survey, ALLOCATOR_JEMALLOC) ? skip_jemalloc_prefix(code.name) : code.name;
    /* gperftools leaks a block of its own here. */
    if (survey_has_kind(survey, ALLOCATOR_TCMALLOC) &&
        strcmp(name, "_ZN15MallocExtension8RegisterEPS_") == 0)
        APPEND_ITEM(survey, entries, (struct builtin_entry){code, &internal_row, true});
    /* Most of a C++ program's symbols. */
    if (skip_prefix(name, "_ZN"))
        return;
    size_t length = strnlen(name, MAX_NAME_BYTES);
    const char *suffix = memchr(name, '.', length);
    length = suffix ? (size_t)(suffix - name) : length;
    const struct hook_row *row = find_row(survey, name != code.name ? "je_" : "", name, length);
    if (!row && name == code.name)
        row = find_row(survey, "builtin_", name, length);
    if (survey_has_kind(survey, ALLOCATOR_JEMALLOC) && is_jemalloc_slow_path(name, length))
        row = &watched_row;
    if (!row) {
        if (!(suffix && strstr(suffix, ".cold")) && is_slow_path(survey, name, length))
            APPEND_ITEM(survey, slow_paths, code);
        find_control_function(survey, code.name, code.start);
        return;
    }
    bool is_allocator_code = row == &watched_row || is_vendor_name(survey, code.name, length);
    if (suffix && strstr(suffix, ".cold")) {
        APPEND_ITEM(survey, cold_parts, code);
    } else if (row == &watched_row) {
        APPEND_ITEM(survey, slow_paths, code);
        APPEND_ITEM(survey, entries, (struct builtin_entry){code, row, true});
    } else if (!suffix) {
        APPEND_ITEM(survey, entries,
                    (struct builtin_entry){code, row, is_allocator_code, is_internalized});
    } else if (is_allocator_code && !strstr(suffix, ".localalias") &&
               row->operation != OPERATION_QUERY_SIZE && row->operation != OPERATION_CALL_ONLY) {
        APPEND_ITEM(survey, slow_paths, code);
        survey->has_clones = true;
    }
}

void survey_collect_functions(struct survey *survey, hook_enumerator *for_each_hook) {
    enumeration.survey = survey;
    enumeration.expressions = all_expressions;
    for_each_hook(add_row);
    /* GNU ld puts the symbols that it made local after a file symbol without a name. Other linkers
     * leave them hidden. */
    bool is_in_source_file = false;
    for (size_t i = 0; i < survey->source.table.count; i++) {
        const Elf64_Sym *symbol = &survey->source.table.symbols[i];
        const char *name = symbol_table_get_name(&survey->source.table, symbol);
        uintptr_t start = survey->source.program.map->l_addr + symbol->st_value;
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FILE)
            is_in_source_file = *name;
        else if (is_function_definition(symbol))
            add_function(survey, (struct code_function){start, start + symbol->st_size, name},
                         is_in_source_file && ELF64_ST_BIND(symbol->st_info) == STB_LOCAL &&
                             ELF64_ST_VISIBILITY(symbol->st_other) == STV_DEFAULT);
        else if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
                 survey_has_kind(survey, ALLOCATOR_JEMALLOC) &&
                 (strcmp(skip_jemalloc_prefix(name), "ehooks_default_extent_hooks") == 0 ||
                  strcmp(skip_jemalloc_prefix(name), "extent_hooks_default") == 0))
            survey->default_extent_hooks = start;
    }
}
