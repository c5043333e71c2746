/* An unwind rule says how to get from a frame to its caller. It is computed once for each return
 * address. The CFA (canonical frame address) is the caller's stack pointer. */
#pragma once
#include "runtime/arch/unwind.h"

/* A rule has 32 bits. From the lowest, they hold the kind, the frame pointer's slot (0 if it is not
 * saved), the return address's slot, and an argument. The architecture sets the slots' widths. */
enum unwind_rule_kind {
    RULE_FROM_SP, /* CFA = stack pointer + argument words */
    RULE_FROM_FP, /* CFA = frame pointer + argument words */
    RULE_GENERAL, /* the argument indexes general_rules */
    RULE_STOP,    /* the argument is an enum rule_stop_reason */
};

enum rule_stop_reason {
    STOP_OUTERMOST,
    STOP_UNKNOWN, /* call frame information that a walk cannot follow */
    /* The remaining ones have no call frame information in a module: */
    STOP_NO_MODULE, /* generated code */
    STOP_NO_FDE,    /* code in a module */
    STOP_GO_CODE,
    STOP_REGISTERED, /* generated code; registered_frames_get_rule has its actual rule */
};

enum {
    RULE_SLOTS_SHIFT = 2,
    RULE_RETURN_SLOT_SHIFT = RULE_SLOTS_SHIFT + ARCH_FP_SLOT_BITS,
    RULE_ARGUMENT_SHIFT = RULE_RETURN_SLOT_SHIFT + ARCH_RETURN_SLOT_BITS,
    /* The value of the frame pointer's field that selects the return address's slot. */
    RULE_FP_AT_RETURN_SLOT = ARCH_MAX_FP_SLOT_ABOVE + 1,
    GENERAL_RULE_LIMIT = 1024,
};

enum : uint32_t {
    RULE_OUTERMOST = RULE_STOP | STOP_OUTERMOST << RULE_ARGUMENT_SHIFT,
    RULE_UNKNOWN = RULE_STOP | STOP_UNKNOWN << RULE_ARGUMENT_SHIFT,
    RULE_NO_MODULE = RULE_STOP | STOP_NO_MODULE << RULE_ARGUMENT_SHIFT,
    RULE_NO_FDE = RULE_STOP | STOP_NO_FDE << RULE_ARGUMENT_SHIFT,
    RULE_GO_CODE = RULE_STOP | STOP_GO_CODE << RULE_ARGUMENT_SHIFT,
};

static inline uint32_t rule_encode(enum unwind_rule_kind kind, uint32_t argument, uint32_t slots) {
    return kind | slots << RULE_SLOTS_SHIFT | argument << RULE_ARGUMENT_SHIFT;
}

/* The indexes count words below the CFA; `fp_index` is 0 if the frame pointer is not saved. Returns
 * false if a field overflows. */
static inline bool rule_encode_frame(enum unwind_rule_kind kind, int64_t word_count,
                                     int64_t return_index, int64_t fp_index, uint32_t *rule) {
    int64_t fp_field = fp_index ? fp_index - return_index + RULE_FP_AT_RETURN_SLOT : 0;
    *rule = rule_encode(kind, (uint32_t)word_count,
                        (uint32_t)((return_index - 1) << ARCH_FP_SLOT_BITS | fp_field));
    return word_count >> (32 - RULE_ARGUMENT_SHIFT) == 0 &&
           (return_index - 1) >> ARCH_RETURN_SLOT_BITS == 0 && fp_field >> ARCH_FP_SLOT_BITS == 0 &&
           (fp_field != 0 || fp_index == 0);
}

static inline enum unwind_rule_kind rule_get_kind(uint32_t rule) {
    return rule & 3;
}

static inline uintptr_t rule_get_slots(uint32_t rule) {
    return (rule & ((1U << RULE_ARGUMENT_SHIFT) - 1)) >> RULE_SLOTS_SHIFT;
}

/* Nonzero if the frame saves the frame pointer. */
static inline uintptr_t rule_get_fp_field(uint32_t rule) {
    return (rule & ((1U << RULE_RETURN_SLOT_SHIFT) - 1)) >> RULE_SLOTS_SHIFT;
}

static inline uintptr_t rule_get_return_slot(uint32_t rule, uintptr_t cfa) {
    return cfa - ((rule_get_slots(rule) >> ARCH_FP_SLOT_BITS) + 1) * sizeof(uintptr_t);
}

/* `fp_field` is not 0. */
static inline uintptr_t rule_get_fp_slot(uint32_t rule, uintptr_t fp_field, uintptr_t cfa) {
    return rule_get_return_slot(rule, cfa) -
           (fp_field - RULE_FP_AT_RETURN_SLOT) * sizeof(uintptr_t);
}

static inline uintptr_t rule_get_argument(uint32_t rule) {
    return rule >> RULE_ARGUMENT_SHIFT;
}

static inline bool rule_lacks_cfi(uint32_t rule) {
    return rule_get_kind(rule) == RULE_STOP && rule_get_argument(rule) >= STOP_NO_MODULE;
}

/* BASE_CONTEXT is the ucontext_t of the signal that interrupted the frame: the only source of the
 * frame's other registers. */
enum location_base { BASE_SP, BASE_FP, BASE_CFA, BASE_CONTEXT, BASE_NONE, BASE_UNKNOWN };

struct register_location {
    int32_t base, offset;
};

/* For signal frames, interrupted leaf functions, realigned stacks and very large frames. */
struct general_rule {
    struct register_location cfa;
    int32_t cfa_is_loaded, cfa_addend; /* CFA = *cfa + cfa_addend, rather than cfa itself */
    struct register_location ip, fp;   /* where they are saved; BASE_NONE: unchanged */
    int32_t is_signal_frame;
};

/* An entry never changes once a rule refers to it. */
extern struct general_rule general_rules[GENERAL_RULE_LIMIT];

static inline bool rule_is_signal_frame(uint32_t rule) {
    return rule_get_kind(rule) == RULE_GENERAL &&
           general_rules[rule_get_argument(rule)].is_signal_frame;
}
