#include "preload/builtin/code_analysis.h"

#include "shared/core/model.h"

#include <string.h>

enum { MAX_VISITED_BLOCKS = 1024, MAX_ABORT_HANDLER_INSTRUCTIONS = 8 };

static bool contains_address(const struct code_function *function, uintptr_t address) {
    return address >= function->start && address < function->end;
}

static struct code_function get_segment(const struct survey *survey, const Elf64_Phdr *segment) {
    uintptr_t start = survey->source.program.map->l_addr + segment->p_vaddr;
    return segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W | PF_X)) == (PF_R | PF_X)
               ? (struct code_function){start, start + segment->p_filesz}
               : (struct code_function){};
}

struct code_function code_find_segment(const struct survey *survey, uintptr_t address) {
    for (unsigned i = 0; i < survey->source.program.segment_count; i++) {
        struct code_function segment = get_segment(survey, &survey->source.program.segments[i]);
        if (contains_address(&segment, address))
            return segment;
    }
    return (struct code_function){};
}

/* Decodes one function from its start to its end. */
struct code_cursor {
    uintptr_t address, end;
    struct instruction instruction; /* at `address` */
};

static struct code_cursor open_cursor(const struct survey *survey,
                                      const struct code_function *function) {
    uintptr_t limit = code_find_segment(survey, function->start).end;
    return (struct code_cursor){function->start, function->end < limit ? function->end : limit};
}

static bool advance_cursor(struct code_cursor *cursor) {
    cursor->address += cursor->instruction.length;
    return arch_decode_instruction(cursor->address, cursor->end, &cursor->instruction);
}

bool code_branches_to(const struct survey *survey, const struct code_function *function,
                      bool (*is_target)(const struct survey *, uintptr_t)) {
    for (struct code_cursor cursor = open_cursor(survey, function); advance_cursor(&cursor);)
        if (cursor.instruction.target && !contains_address(function, cursor.instruction.target) &&
            is_target(survey, cursor.instruction.target))
            return true;
    return false;
}

/* A breadth-first search of the direct branches and calls. */
bool code_clobbers_all_registers(const struct survey *survey, uintptr_t start) {
    static BOUNDED_ARRAY(uintptr_t, MAX_VISITED_BLOCKS) blocks;
    blocks.count = 1;
    blocks.items[0] = start;
    FOR_EACH_ITEM (block, blocks) {
        struct code_cursor cursor = {*block, code_find_segment(survey, *block).end};
        while (advance_cursor(&cursor)) {
            if (cursor.instruction.flow == FLOW_INDIRECT_CALL)
                return true;
            bool is_new = cursor.instruction.target && blocks.count < MAX_VISITED_BLOCKS;
            for (size_t i = 0; is_new && i < blocks.count; i++)
                is_new = blocks.items[i] != cursor.instruction.target;
            if (is_new)
                blocks.items[blocks.count++] = cursor.instruction.target;
            if (cursor.instruction.flow == FLOW_JUMP || cursor.instruction.flow == FLOW_STOP)
                break;
        }
    }
    return false;
}

/* --- Uses of the displaced bytes --- */

static bool is_displaced(const struct builtin_entry *entry, uintptr_t address) {
    return address - entry->patch.address < entry->patch.displaced_bytes;
}

/* Code that cannot be decoded may contain such a branch too. */
static bool may_branch_into_patch(const struct survey *survey, const struct code_function *function,
                                  const struct builtin_entry *entry) {
    struct code_cursor cursor = open_cursor(survey, function);
    while (advance_cursor(&cursor))
        if (is_displaced(entry, cursor.instruction.target) &&
            !(cursor.instruction.flow == FLOW_CALL &&
              cursor.instruction.target == entry->code.start))
            return true;
    return cursor.address != function->end;
}

/* struct rseq_cs of the kernel's interface. */
struct restartable_sequence {
    uint32_t version, flags;
    uint64_t start, length, abort_handler;
};

static bool restarts_in_patch(const struct survey *survey, uintptr_t handler,
                              const struct builtin_entry *entry) {
    struct code_cursor cursor = {handler, code_find_segment(survey, handler).end};
    for (int i = 0; i < MAX_ABORT_HANDLER_INSTRUCTIONS && advance_cursor(&cursor); i++)
        if (cursor.instruction.flow != FLOW_NEXT)
            return is_displaced(entry, cursor.instruction.target);
    return false;
}

/* The kernel restarts a sequence only if the thread is preempted at its original address. */
static bool overlaps_restartable_sequence(const struct survey *survey,
                                          const struct builtin_entry *entry) {
    const Elf64_Shdr *section = executable_file_find_section(&survey->source.file, "__rseq_cs");
    if (!section)
        return false;
    bool is_loaded = false;
    for (unsigned i = 0; i < survey->source.program.segment_count; i++) {
        const Elf64_Phdr *segment = &survey->source.program.segments[i];
        uint64_t offset = section->sh_addr - segment->p_vaddr;
        is_loaded |= segment->p_type == PT_LOAD && offset <= segment->p_memsz &&
                     section->sh_size <= segment->p_memsz - offset;
    }
    const struct restartable_sequence *sequence =
        (const void *)(survey->source.program.map->l_addr + section->sh_addr);
    for (size_t i = 0; is_loaded && i < section->sh_size / sizeof *sequence; i++)
        if (is_displaced(entry, sequence[i].start) ||
            entry->patch.address - sequence[i].start < sequence[i].length ||
            is_displaced(entry, sequence[i].abort_handler) ||
            restarts_in_patch(survey, sequence[i].abort_handler, entry))
            return true;
    return !is_loaded;
}

static bool contains_other_function(const struct survey *survey,
                                    const struct builtin_entry *entry) {
    uintptr_t first = entry->code.start + 1 - survey->source.program.map->l_addr;
    size_t length = entry->patch.address + entry->patch.displaced_bytes - (entry->code.start + 1);
    for (size_t i = 0; i < survey->source.table.count; i++)
        if (survey->source.table.symbols[i].st_value - first < length &&
            is_function_definition(&survey->source.table.symbols[i]))
            return true;
    return false;
}

bool code_has_other_use(const struct survey *survey, const struct builtin_entry *entry) {
    if (may_branch_into_patch(survey, &entry->code, entry) ||
        overlaps_restartable_sequence(survey, entry))
        return true;
    size_t length = strlen(entry->code.name);
    FOR_EACH_ITEM (part, survey->cold_parts)
        if (strncmp(part->name, entry->code.name, length) == 0 && part->name[length] == '.' &&
            may_branch_into_patch(survey, part, entry))
            return true;
    return entry->patch.address + entry->patch.displaced_bytes > entry->code.end &&
           contains_other_function(survey, entry);
}

/* --- Inlined calls --- */

static bool is_in_allocator(const struct survey *survey, uintptr_t address) {
    FOR_EACH_ITEM (entry, survey->entries)
        if (contains_address(&entry->code, address))
            return true;
    FOR_EACH_ITEM (function, survey->allocator_functions)
        if (contains_address(function, address))
            return true;
    FOR_EACH_ITEM (part, survey->cold_parts)
        if (contains_address(part, address))
            return true;
    return false;
}

/* Otherwise the bytes at `address` only resemble an instruction. */
static bool is_instruction_start(const struct survey *survey, uintptr_t address) {
    for (size_t i = 0; i < survey->source.table.count; i++) {
        const Elf64_Sym *symbol = &survey->source.table.symbols[i];
        uintptr_t start = survey->source.program.map->l_addr + symbol->st_value;
        if (address - start >= symbol->st_size || !is_function_definition(symbol))
            continue;
        struct code_cursor cursor =
            open_cursor(survey, &(struct code_function){start, start + symbol->st_size});
        while (advance_cursor(&cursor) && cursor.address < address) {
        }
        return cursor.address <= address;
    }
    return false;
}

static unsigned classify_branch(const struct survey *survey, uintptr_t address, uintptr_t end) {
    struct instruction branch;
    if (!arch_decode_instruction(address, end, &branch))
        return 0;
    FOR_EACH_ITEM (path, survey->slow_paths) {
        if (path->start != branch.target || is_in_allocator(survey, address))
            continue;
        bool only_frees = strstr(path->name, "free") || strstr(path->name, "retire") ||
                          strstr(path->name, "delete") || strstr(path->name, "dallocx");
        return only_frees                      ? BUILTIN_HIDDEN_FREES
               : strstr(path->name, "realloc") ? BUILTIN_HIDDEN_FREES | BUILTIN_HIDDEN_ALLOCATIONS
                                               : BUILTIN_HIDDEN_ALLOCATIONS;
    }
    return 0;
}

unsigned code_find_inlined_calls(const struct survey *survey) {
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    FOR_EACH_ITEM (path, survey->slow_paths) {
        lowest = path->start < lowest ? path->start : lowest;
        highest = path->start > highest ? path->start : highest;
    }
    unsigned hidden = 0;
    for (unsigned i = 0; highest && i < survey->source.program.segment_count; i++) {
        struct code_function segment = get_segment(survey, &survey->source.program.segments[i]);
        for (uintptr_t address = segment.start;
             (address = arch_find_branch(address, segment.end, lowest, highest)) < segment.end;
             address++) {
            unsigned bits = classify_branch(survey, address, segment.end);
            if (bits & ~hidden && is_instruction_start(survey, address))
                hidden |= bits;
        }
    }
    return hidden;
}
