#include "tool/symbols/dwarf_names.h"

#include "tool/support/intern.h"
#include "tool/symbols/demangle.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* These exceed any real program, and end reference cycles in a corrupt file. */
enum { REFERENCE_LIMIT = 16, SCOPE_LIMIT = 64 };

void dwarf_names_free(struct dwarf_names *names) {
    array_free(&names->cache);
    array_free(&names->children);
    hash_index_free(&names->index);
}

/* Adds an empty entry if `key` has none. The pointer is valid until the next call. */
static struct dwarf_cache_entry *get_cache_entry(struct dwarf_names *names, const void *key) {
    uint32_t id = intern_item(&names->cache, &names->index, hash_integer((uintptr_t)key),
                              &(struct dwarf_cache_entry){key}, sizeof key);
    return &names->cache.items[id - 1];
}

/* Replaces `entry` with the entry that it completes, if there is one. */
static bool follow_reference(Dwarf_Die *entry) {
    Dwarf_Attribute link;
    if (!dwarf_attr(entry, DW_AT_abstract_origin, &link) &&
        !dwarf_attr(entry, DW_AT_specification, &link) &&
        !dwarf_attr(entry, DW_AT_signature, &link))
        return false;
    /* libdw 0.188 and 0.192 apply this offset in the alt file to the referring file. */
    if (link.form == DW_FORM_ref_sup4)
        link.form = DW_FORM_GNU_ref_alt;
    Dwarf_Die target;
    if (!dwarf_formref_die(&link, &target))
        return false;
    *entry = target;
    return true;
}

Dwarf_Die dwarf_names_get_declaration(Dwarf_Die *function) {
    Dwarf_Die entry = *function;
    for (int i = 0; i < REFERENCE_LIMIT && follow_reference(&entry); i++)
        continue;
    return entry;
}

Dwarf_Attribute *dwarf_names_find_attribute(Dwarf_Die *entry, unsigned name,
                                            Dwarf_Attribute *attribute) {
    Dwarf_Die current = *entry;
    for (int i = 0; !dwarf_attr(&current, name, attribute); i++)
        if (i == REFERENCE_LIMIT || !follow_reference(&current))
            return nullptr;
    return attribute;
}

static const char *get_string_attribute(Dwarf_Die *entry, unsigned name) {
    return dwarf_formstring(dwarf_names_find_attribute(entry, name, &(Dwarf_Attribute){}));
}

static const char *get_mangled_name(Dwarf_Die *entry) {
    const char *name = get_string_attribute(entry, DW_AT_linkage_name);
    if (!name)
        name = get_string_attribute(entry, DW_AT_MIPS_linkage_name);
    return name && symbol_is_mangled(name) ? name : nullptr;
}

const char *dwarf_names_get_linkage(Dwarf_Die *function) {
    const char *name = get_mangled_name(function);
    return name ? name : get_string_attribute(function, DW_AT_name);
}

/* DWARF entries have no parent pointer, but each lies between its parent and that parent's next
 * sibling. A namespace has thousands of children, so they are listed once for binary search. */
static void *find_enclosing_child(struct dwarf_names *names, Dwarf_Die *scope,
                                  const void *address) {
    struct dwarf_cache_entry *cached = get_cache_entry(names, scope->addr);
    Dwarf_Die child;
    if (cached->child_count == 0 && dwarf_child(scope, &child) == 0) {
        cached->first_child = (uint32_t)names->children.count;
        do
            array_push(&names->children, child.addr);
        while (dwarf_siblingof(&child, &child) == 0);
        cached->child_count = (uint32_t)names->children.count - cached->first_child;
    }
    size_t low = cached->first_child, high = low + cached->child_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (names->children.items[middle] <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low > cached->first_child ? names->children.items[low - 1] : nullptr;
}

/* Fills `path`, outermost first, and returns the number of entries. */
static size_t find_ancestors(struct dwarf_names *names, Dwarf_Die *entry,
                             Dwarf_Die path[SCOPE_LIMIT]) {
    Dwarf_Die scope;
    size_t depth = 0;
    if (!dwarf_diecu(entry, &scope, nullptr, nullptr))
        return 0;
    while (depth < SCOPE_LIMIT) {
        void *child = find_enclosing_child(names, &scope, entry->addr);
        if (!child || child == entry->addr)
            break;
        path[depth++] = scope = (Dwarf_Die){.addr = child, .cu = entry->cu};
    }
    return depth;
}

/* Matches the demangler's output. Returns NULL for an anonymous scope, such as a lexical block. */
static const char *get_scope_name(Dwarf_Die *scope, const char *member) {
    const char *name = get_string_attribute(scope, DW_AT_name);
    switch (dwarf_tag(scope)) {
    case DW_TAG_namespace:
        return name ? name : "(anonymous namespace)";
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
        return name                                                       ? name
               : strncmp(member, "operator()", strlen("operator()")) == 0 ? "{lambda}"
                                                                          : "{unnamed type}";
    default:
        return name;
    }
}

/* GCC emits no mangled name for unit-local functions: static functions, lambdas, and templates
 * instantiated with them. Their names, and those that cannot be demangled, are built from the
 * scopes that enclose the declaration. */
static uint32_t intern_qualified_name(struct dwarf_names *names, Dwarf_Die *function,
                                      const char *name) {
    struct model *model = names->model;
    const char *parts[SCOPE_LIMIT] = {name}; /* innermost first */
    size_t count = 1;
    Dwarf_Die path[SCOPE_LIMIT], declaration = dwarf_names_get_declaration(function);
    size_t depth = find_ancestors(names, &declaration, path);
    for (int iteration = 1; depth > 0 && iteration < SCOPE_LIMIT; iteration++) {
        Dwarf_Die scope = path[--depth];
        const char *mangled =
            dwarf_tag(&scope) == DW_TAG_subprogram ? get_mangled_name(&scope) : nullptr;
        if (mangled && !symbol_is_unsupported(mangled)) {
            parts[count++] = model_get_string(model, demangle_symbol(model, mangled));
            break;
        }
        declaration = dwarf_names_get_declaration(&scope);
        const char *part = get_scope_name(&declaration, parts[count - 1]);
        if (part)
            parts[count++] = part;
        if (declaration.addr != scope.addr)
            depth = find_ancestors(names, &declaration, path);
    }
    byte_array joined = {};
    while (count-- > 0) {
        byte_array_append(&joined, parts[count], strlen(parts[count]));
        if (count > 0)
            byte_array_append(&joined, "::", 2);
    }
    uint32_t string_id = model_intern_bytes(model, (const char *)joined.items, joined.count);
    array_free(&joined);
    return string_id;
}

uint32_t dwarf_names_intern_function(struct dwarf_names *names, Dwarf_Die *function,
                                     bool is_scoped) {
    const char *name = dwarf_names_get_linkage(function);
    if (!name)
        return 0;
    bool mangled = symbol_is_mangled(name);
    const void *key = mangled ? name : dwarf_names_get_declaration(function).addr;
    uint32_t string_id = get_cache_entry(names, key)->string_id;
    if (!string_id) {
        string_id = is_scoped && !mangled ? intern_qualified_name(names, function, name)
                                          : demangle_symbol(names->model, name);
        const char *source_name;
        if (symbol_is_mangled(model_get_string(names->model, string_id)) &&
            (source_name = get_string_attribute(function, DW_AT_name)))
            string_id = intern_qualified_name(names, function, source_name);
        get_cache_entry(names, key)->string_id = string_id;
    }
    return string_id;
}

/* Removes "." and "name/.." in place, so that a header has one path. Returns the new length. */
static size_t normalize_path(char *path) {
    char *lower_bound = path + (*path == '/'), *end = lower_bound;
    for (const char *part = lower_bound; *part;) {
        size_t length = strcspn(part, "/");
        const char *next = part + length + (part[length] == '/');
        bool is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        if (is_parent && end > lower_bound) {
            for (end--; end > lower_bound && end[-1] != '/';)
                end--;
        } else if (length > 1 || (length == 1 && *part != '.')) {
            memmove(end, part, (size_t)(next - part));
            end += next - part;
            if (is_parent)
                lower_bound = end;
        }
        part = next;
    }
    return (size_t)(end - path);
}

uint32_t dwarf_names_intern_path(struct dwarf_names *names, Dwarf_Die *unit, const char *path) {
    if (!path)
        return 0;
    uint32_t *string_id = &get_cache_entry(names, path)->string_id;
    if (!*string_id) {
        /* A relative directory was remapped by the build, and libdw has already prepended it. */
        const char *directory = get_string_attribute(unit, DW_AT_comp_dir);
        bool is_relative = *path != '/' && directory && *directory == '/';
        char full_path[2 * PATH_MAX];
        snprintf(full_path, sizeof full_path, "%s%s%s", is_relative ? directory : "",
                 is_relative ? "/" : "", path);
        *string_id = model_intern_bytes(names->model, full_path, normalize_path(full_path));
    }
    return *string_id;
}
