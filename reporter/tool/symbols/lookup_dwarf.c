/* Finds the function, inlined calls and source line of each address in DWARF. Reads only the
 * compilation units, and within them the functions, that contain an address. */
#include "tool/symbols/dwarf_names.h"
#include "tool/symbols/lookup.h"
#include "tool/symbols/split_dwarf.h"

#include <dwarf.h>

/* Linkers move the code that they discard to address 0 or 1, where no real code lies. */
enum { DISCARDED_BELOW = 2, INLINE_LIMIT = 1024 };

/* A function or inlined call that contains an address. */
struct function_scope {
    Dwarf_Die entry;
    uint32_t outer, depth;
};

struct lookup_state {
    Dwarf_CU *unit; /* the first that contains the address: the linker kept its copy of the code */
    uint32_t scope; /* the innermost so far */
};

struct dwarf_stack_entry {
    Dwarf_Die entry;
    uint32_t first_scope; /* scopes from here on were opened by the function being walked */
};

struct dwarf_walk {
    struct lookup *lookups;
    struct lookup_state *states; /* parallel to `lookups` */
    size_t count;
    location_array *locations;
    struct dwarf_names names;
    ARRAY(struct dwarf_stack_entry) stack;
    struct split_dwarf *split;
    struct error *error;
    bool is_complete;

    /* State of the current compilation unit. */
    Dwarf_Die unit;
    struct split_unit *split_unit; /* NULL unless `unit` is its skeleton */
    ARRAY(uint32_t) unit_lookups;
    ARRAY(struct function_scope) scopes;
    size_t unmatched_count;
    uint64_t discarded_end;
};

static uint64_t get_number_attribute(Dwarf_Die *entry, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

/* Also searches the declaration of `entry`. */
static uint64_t get_declared_number(Dwarf_Die *entry, unsigned name) {
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_names_find_attribute(entry, name, &(Dwarf_Attribute){}), &number);
    return number;
}

/* Calls `visit` with the index of each lookup in the code of `entry`. ORs the results. */
static bool visit_contained_lookups(struct dwarf_walk *walk, Dwarf_Die *entry,
                                    bool (*visit)(struct dwarf_walk *, Dwarf_Die *, size_t)) {
    bool any_true = false;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0;;) {
        next = walk->split_unit
                   ? split_unit_read_range(walk->split_unit, entry, next, &base, &start, &end)
                   : dwarf_ranges(entry, next, &base, &start, &end);
        if (next <= 0)
            return any_true;
        if (start < DISCARDED_BELOW) {
            walk->discarded_end = end > walk->discarded_end ? end : walk->discarded_end;
            continue;
        }
        for (size_t i = lookup_find_lower_bound(walk->lookups, walk->count, start);
             i < walk->count && walk->lookups[i].address < end; i++)
            any_true |= visit(walk, entry, i);
    }
}

static bool assign_to_unit(struct dwarf_walk *walk, Dwarf_Die *unit, size_t index) {
    if (walk->states[index].unit)
        return false;
    walk->states[index].unit = unit->cu;
    array_push(&walk->unit_lookups, (uint32_t)index);
    return true;
}

static void open_scope(struct dwarf_walk *walk, Dwarf_Die *entry, struct lookup_state *state) {
    struct function_scope scope = {*entry, state->scope,
                                   walk->scopes.items[state->scope].depth + 1};
    state->scope = (uint32_t)walk->scopes.count;
    array_push(&walk->scopes, scope);
}

static bool enter_function(struct dwarf_walk *walk, Dwarf_Die *entry, size_t index) {
    struct lookup_state *state = &walk->states[index];
    if (state->unit != walk->unit.cu || state->scope)
        return false;
    open_scope(walk, entry, state);
    walk->unmatched_count--;
    return true;
}

static bool enter_inlined(struct dwarf_walk *walk, Dwarf_Die *entry, size_t index) {
    struct lookup_state *state = &walk->states[index];
    if (state->unit != walk->unit.cu ||
        state->scope < walk->stack.items[walk->stack.count - 1].first_scope ||
        walk->scopes.items[state->scope].depth == INLINE_LIMIT)
        return false;
    open_scope(walk, entry, state);
    return true;
}

/* Returns whether to descend into `current`, and updates its `first_scope`. */
static bool visit_entry(struct dwarf_walk *walk, struct dwarf_stack_entry *current,
                        bool enter_types) {
    Dwarf_Die *entry = &current->entry;
    uint32_t next_scope = (uint32_t)walk->scopes.count;
    switch (dwarf_tag(entry)) {
    case DW_TAG_subprogram:
        if (dwarf_hasattr(entry, DW_AT_declaration))
            return enter_types;
        current->first_scope =
            visit_contained_lookups(walk, entry, enter_function) ? next_scope : UINT32_MAX;
        return enter_types || current->first_scope == next_scope;
    case DW_TAG_inlined_subroutine:
        if (current->first_scope == UINT32_MAX ||
            !visit_contained_lookups(walk, entry, enter_inlined))
            return false;
        current->first_scope = next_scope;
        return true;
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
        return true;
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
        return enter_types;
    default:
        return false;
    }
}

/* Types make up most of a unit and rarely contain code (lambdas, local classes, Rust's methods), so
 * they are skipped unless `enter_types` is set. */
static void walk_unit(struct dwarf_walk *walk, Dwarf_Die *root, bool enter_types) {
    struct dwarf_stack_entry current = {.first_scope = UINT32_MAX};
    if (dwarf_child(root, &current.entry) == 0)
        array_push(&walk->stack, current);
    while (walk->stack.count > 0) {
        current = walk->stack.items[walk->stack.count - 1];
        if (visit_entry(walk, &current, enter_types) &&
            dwarf_child(&current.entry, &current.entry) == 0) {
            array_push(&walk->stack, current);
            continue;
        }
        for (; walk->stack.count > 0; walk->stack.count--) {
            Dwarf_Die *top = &walk->stack.items[walk->stack.count - 1].entry;
            if (dwarf_siblingof(top, top) == 0)
                break;
        }
    }
}

static bool has_scopes(Dwarf_Die *root) {
    int language = dwarf_srclang(root);
    return language != DW_LANG_C89 && language != DW_LANG_C && language != DW_LANG_C99 &&
           language != DW_LANG_C11 && language != DW_LANG_Mips_Assembler;
}

/* GCC splits a function in two, inlines one part into the other, and describes that as a call at
 * the line and column of the function's declaration. The source has no such call. */
static bool is_partial_inline(Dwarf_Die *call, Dwarf_Die *caller) {
    uint64_t line = get_declared_number(call, DW_AT_decl_line);
    uint64_t column = get_declared_number(call, DW_AT_decl_column);
    return line && line == get_number_attribute(call, DW_AT_call_line) && column &&
           column == get_number_attribute(call, DW_AT_call_column) &&
           dwarf_names_get_declaration(call).addr == dwarf_names_get_declaration(caller).addr;
}

static struct location get_address_location(struct dwarf_walk *walk, uint64_t address) {
    /* libdw sorts the rows of discarded code in among those of real code at low addresses. */
    Dwarf_Line *row =
        address < walk->discarded_end ? nullptr : dwarf_getsrc_die(&walk->unit, address);
    int line = 0;
    if (!row || dwarf_lineno(row, &line) != 0)
        return (struct location){};
    return (struct location){.file = dwarf_names_intern_path(&walk->names, &walk->unit,
                                                             dwarf_linesrc(row, nullptr, nullptr)),
                             .line = (uint32_t)line};
}

static struct location get_call_location(struct dwarf_walk *walk, Dwarf_Die *call) {
    Dwarf_Files *files;
    if (!dwarf_hasattr(call, DW_AT_call_file) ||
        dwarf_getsrcfiles(&walk->unit, &files, nullptr) != 0)
        return (struct location){};
    const char *path =
        dwarf_filesrc(files, get_number_attribute(call, DW_AT_call_file), nullptr, nullptr);
    return (struct location){.file = dwarf_names_intern_path(&walk->names, &walk->unit, path),
                             .line = (uint32_t)get_number_attribute(call, DW_AT_call_line)};
}

/* The file index belongs to the unit that has the attribute, which differs after LTO or dwz. A
 * split unit uses the file table of its skeleton. */
static void set_definition(struct dwarf_walk *walk, Dwarf_Die *function,
                           struct location *location) {
    Dwarf_Attribute attribute;
    Dwarf_Word file_index;
    Dwarf_Die unit = walk->unit;
    Dwarf_Files *files;
    uint64_t line = get_declared_number(function, DW_AT_decl_line);
    if (!line ||
        dwarf_formudata(dwarf_names_find_attribute(function, DW_AT_decl_file, &attribute),
                        &file_index) ||
        (!walk->split_unit && !dwarf_cu_die(attribute.cu, &unit, nullptr, nullptr, nullptr, nullptr,
                                            nullptr, nullptr)) ||
        dwarf_getsrcfiles(&unit, &files, nullptr) != 0)
        return;
    location->definition_file = dwarf_names_intern_path(
        &walk->names, &walk->unit, dwarf_filesrc(files, file_index, nullptr, nullptr));
    location->definition_line = (uint32_t)line;
}

/* Returns the string id of the unit's main source file, which DWARF 5 lists first; or 0. */
static uint32_t get_primary_file(struct dwarf_walk *walk) {
    const char *path = dwarf_diename(&walk->unit);
    Dwarf_Files *files;
    if (!path && dwarf_getsrcfiles(&walk->unit, &files, nullptr) == 0)
        path = dwarf_filesrc(files, 0, nullptr, nullptr);
    return dwarf_names_intern_path(&walk->names, &walk->unit, path);
}

static void store_locations(struct dwarf_walk *walk, size_t index, bool is_scoped) {
    struct lookup *lookup = &walk->lookups[index];
    struct function_scope *scopes = walk->scopes.items, *scope = &scopes[walk->states[index].scope];
    /* Scopes are visited innermost first, so the range is filled from its end. */
    size_t end = walk->locations->count + (scope->depth ? scope->depth : 1), first = end;
    array_extend(walk->locations, end);
    struct location location = get_address_location(walk, lookup->address);
    /* With inlined calls unknown, a line in a library's header would be paired with the name of its
     * caller, which would then count as library code. */
    if (lookup->lacks_split_unit && !scope->depth && location.file != get_primary_file(walk))
        location = (struct location){};
    for (; scope->outer; scope = &scopes[scope->outer]) {
        if (is_partial_inline(&scope->entry, &scopes[scope->outer].entry))
            continue;
        location.function = dwarf_names_intern_function(&walk->names, &scope->entry, is_scoped);
        set_definition(walk, &scope->entry, &location);
        /* An unnamed call (its alt file is missing) must not set the line of its caller. */
        if (location.function)
            walk->locations->items[--first] = location;
        location = get_call_location(walk, &scope->entry);
    }
    if (scope->depth) {
        lookup->linkage_name = dwarf_names_get_linkage(&scope->entry);
        location.function = dwarf_names_intern_function(&walk->names, &scope->entry, is_scoped);
        set_definition(walk, &scope->entry, &location);
    }
    walk->locations->items[--first] = location;
    lookup->first_location = (uint32_t)first;
    lookup->location_count = (uint32_t)(end - first);
}

static void read_unit(struct dwarf_walk *walk) {
    bool is_skeleton = split_dwarf_get_file_name(&walk->unit);
    struct error cause;
    if (is_skeleton && walk->split) {
        walk->split_unit = split_dwarf_find_unit(walk->split, &walk->unit, &cause);
        if (!walk->split_unit)
            walk->is_complete = error_set(
                walk->error, "%s; pass the directory of this build's .dwo or .dwp to --debug-dir",
                cause.text);
    }
    Dwarf_Die root = walk->split_unit ? walk->split_unit->root : walk->unit;
    walk->scopes.count = 0;
    array_extend(&walk->scopes, 1);
    walk->unmatched_count = walk->unit_lookups.count;
    walk_unit(walk, &root, false);
    if (walk->unmatched_count > 0)
        walk_unit(walk, &root, true);
    bool is_scoped = has_scopes(&root);
    for (size_t i = 0; i < walk->unit_lookups.count; i++) {
        uint32_t index = walk->unit_lookups.items[i];
        walk->lookups[index].lacks_split_unit = is_skeleton && !walk->split_unit;
        store_locations(walk, index, is_scoped);
    }
    walk->split_unit = nullptr;
}

bool lookup_in_dwarf(Dwarf *dwarf, struct split_dwarf *split, struct lookup *lookups, size_t count,
                     struct model *model, location_array *locations, struct error *error) {
    struct dwarf_walk walk = {.lookups = lookups,
                              .states = memory_allocate(count * sizeof *walk.states),
                              .count = count,
                              .locations = locations,
                              .names = {.model = model},
                              .split = split,
                              .error = error,
                              .is_complete = true};
    /* Reads the ranges of each unit, because Clang emits no .debug_aranges. */
    size_t unassigned_count = count;
    for (Dwarf_CU *unit = nullptr; unassigned_count > 0;) {
        int status = dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &walk.unit, nullptr);
        if (status < 0)
            walk.is_complete =
                error_set(error, "its DWARF is corrupt (%s); replace the file, or rebuild it",
                          dwarf_errmsg(-1));
        if (status != 0)
            break;
        walk.unit_lookups.count = 0;
        walk.discarded_end = 0;
        if (walk.unit.addr && visit_contained_lookups(&walk, &walk.unit, assign_to_unit))
            read_unit(&walk);
        unassigned_count -= walk.unit_lookups.count;
    }
    dwarf_names_free(&walk.names);
    array_free(&walk.stack);
    array_free(&walk.unit_lookups);
    array_free(&walk.scopes);
    memory_free(walk.states);
    return walk.is_complete;
}
