#include "preload/unwind/registered_frames.h"

#include "preload/unwind/unwind_rule.h"
#include "runtime/base/raw_syscall.h"
#include "shared/core/array.h"

#include <stdatomic.h>
#include <string.h>

enum { RULE_LIMIT = 1024 };
static_assert(RULE_LIMIT <= 1 << (RULE_ARGUMENT_SHIFT - RULE_SLOTS_SHIFT));

/* The start of a frame description entry (FDE), or of a common information entry (CIE). */
struct entry_header {
    uint32_t length;       /* after this field; 0 ends the section */
    uint32_t cie_distance; /* 0 in a CIE */
};

struct registered_function {
    struct code_range code;
    uintptr_t section, fde;
    bool has_rule;
};

static struct {
    ARRAY(struct registered_function) functions;
    /* Indexed by the fields of a STOP_REGISTERED that otherwise locate the slots. */
    uint32_t rules[RULE_LIMIT], rule_count;
    _Atomic bool is_disabled;
} registry;

/* LLVM's unwinder takes a single FDE, with no terminator. libgcc takes a section, which starts
 * with a CIE. */
void registered_frames_add(const void *section) {
    struct entry_header header;
    for (uintptr_t entry = (uintptr_t)section; is_address_readable(entry);
         entry += sizeof header.length + header.length) {
        memcpy(&header, (const void *)entry, sizeof header);
        if (header.length == 0 || header.length == UINT32_MAX)
            return;
        if (header.cie_distance == 0)
            continue;
        array_push(&registry.functions, (struct registered_function){cfi_get_fde_range(entry),
                                                                     (uintptr_t)section, entry});
        if (entry == (uintptr_t)section)
            return;
    }
}

struct code_range registered_frames_remove(const void *section) {
    struct code_range range = {UINTPTR_MAX, 0};
    for (size_t i = registry.functions.count; i-- > 0;) {
        struct registered_function *function = &registry.functions.items[i];
        if (function->section != (uintptr_t)section)
            continue;
        if (function->has_rule && function->code.start < range.start)
            range.start = function->code.start;
        if (function->has_rule && function->code.end > range.end)
            range.end = function->code.end;
        *function = registry.functions.items[--registry.functions.count];
    }
    return range;
}

static uint32_t intern_rule(uint32_t rule) {
    uint32_t index = 0;
    while (index < registry.rule_count && registry.rules[index] != rule)
        index++;
    if (index == COUNT_OF(registry.rules))
        return rule;
    if (index == registry.rule_count)
        registry.rules[registry.rule_count++] = rule;
    return rule_encode(RULE_STOP, STOP_REGISTERED, index);
}

uint32_t registered_frames_get_rule(uint32_t rule) {
    return rule_get_kind(rule) == RULE_STOP && rule_get_argument(rule) == STOP_REGISTERED
               ? registry.rules[rule_get_slots(rule)]
               : rule;
}

uint32_t registered_frames_compute_rule(uintptr_t return_address) {
    for (size_t i = registry.is_disabled ? 0 : registry.functions.count; i-- > 0;) {
        struct registered_function *function = &registry.functions.items[i];
        if (return_address > function->code.start && return_address <= function->code.end) {
            function->has_rule = true;
            uint32_t rule = cfi_compute_rule_from_fde(function->fde, return_address);
            return rule_get_kind(rule) == RULE_STOP ? RULE_NO_MODULE : intern_rule(rule);
        }
    }
    return RULE_NO_MODULE;
}

void registered_frames_disable(void) {
    registry.is_disabled = true;
}
