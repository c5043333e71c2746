/* A frame's rule, stack pointer and frame pointer determine where its caller's frame is. So once a
 * walk reaches a frame of the previous stack, the outer frames are still valid if each return
 * address slot is unchanged. That check consists of independent loads, with no table lookup. Frames
 * whose CFA does not depend on the stack pointer alone are stepped again. In both cases nothing is
 * read that a full walk would not read. */
#include "preload/unwind/unwinder.h"

#include "preload/unwind/frame_pointer.h"
#include "preload/unwind/language_runtime.h"
#include "preload/unwind/registered_frames.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/code_map/call_sites.h"

enum { WORD = sizeof(uintptr_t), MAX_GAP_BYTES = 64 * MIN_PAGE_BYTES };

size_t unwinder_get_buffer_size(uint32_t depth_limit) {
    return (2 * (size_t)depth_limit + 1) * sizeof(struct walked_frame);
}

void unwinder_init(struct unwinder *unwinder, uint32_t depth_limit, void *buffer) {
    struct walked_frame *frames = buffer;
    *unwinder = (struct unwinder){
        .frames = frames, .depth_limit = depth_limit, .scratch = frames + depth_limit + 1};
    unwinder_invalidate(unwinder);
}

void unwinder_invalidate(struct unwinder *unwinder) {
    unwinder->frames[0].sp = UINTPTR_MAX; /* ends the search for a shared frame */
    unwinder->count = 1;
}

/* Tests `address` with a system call. Extends the known readable range to it, or replaces the range
 * if `address` is on another stack. */
[[gnu::noinline]] static bool probe_address(struct unwinder *unwinder, uintptr_t address) {
    uintptr_t page = address & -(uintptr_t)PAGE_BYTES;
    if (address % WORD != 0 || !is_address_readable(page))
        return false;
    uintptr_t start = unwinder->readable_start;
    uintptr_t end = start + unwinder->readable_words * WORD;
    if (page - end < MAX_GAP_BYTES && are_pages_readable(end, page)) {
        end = page + PAGE_BYTES;
    } else if (start - page < MAX_GAP_BYTES && are_pages_readable(page + PAGE_BYTES, start)) {
        start = page;
    } else {
        start = page;
        end = page + PAGE_BYTES;
    }
    unwinder->readable_start = start;
    unwinder->readable_words = (end - start) / WORD;
    return true;
}

static inline uintptr_t load_word(uintptr_t address) {
    return *(const uintptr_t *)address;
}

static inline uintptr_t load_return_address(uint32_t rule, uintptr_t cfa) {
    return arch_strip_return_address(load_word(rule_get_return_slot(rule, cfa)));
}

static inline bool is_readable(struct unwinder *unwinder, uintptr_t address) {
    /* The rotation makes a misaligned distance too large, so one comparison tests both. */
    uintptr_t distance = address - unwinder->readable_start;
    return __builtin_expect((distance >> 3 | distance << 61) < unwinder->readable_words, 1) ||
           probe_address(unwinder, address);
}

bool unwinder_read_word(struct unwinder *unwinder, uintptr_t address, uintptr_t *value) {
    if (!is_readable(unwinder, address))
        return false;
    *value = load_word(address);
    return true;
}

[[gnu::noinline]] static struct unwind_registers apply_general_rule(struct unwinder *unwinder,
                                                                    const struct general_rule *rule,
                                                                    uintptr_t ip, uintptr_t sp,
                                                                    uintptr_t fp) {
    bool interrupted = ip == unwinder->interrupted.ip && sp == unwinder->interrupted.sp;
    uintptr_t bases[] = {[BASE_SP] = sp,
                         [BASE_FP] = fp,
                         [BASE_CONTEXT] = interrupted ? unwinder->signal_context : 0};
    struct unwind_registers caller = {0, bases[rule->cfa.base] + (uintptr_t)rule->cfa.offset, fp};
    if (rule->cfa_is_loaded && !unwinder_read_word(unwinder, caller.sp, &caller.sp))
        return caller;
    bases[BASE_CFA] = caller.sp += (uintptr_t)rule->cfa_addend;
    if ((rule->fp.base != BASE_NONE &&
         !unwinder_read_word(unwinder, bases[rule->fp.base] + (uintptr_t)rule->fp.offset,
                             &caller.fp)) ||
        !unwinder_read_word(unwinder, bases[rule->ip.base] + (uintptr_t)rule->ip.offset,
                            &caller.ip))
        return caller;
    caller.ip = arch_strip_return_address(caller.ip);
    if (rule->is_signal_frame) {
        caller.ip++; /* lookups subtract 1, as for a return address */
        unwinder->interrupted = caller;
        unwinder->signal_context = sp + ARCH_SIGNAL_CONTEXT_OFFSET;
    }
    return caller;
}

/* Returns false if the caller's frame cannot be determined. */
static inline bool step_to_caller(struct unwinder *unwinder, uint32_t rule,
                                  struct unwind_registers *current) {
    if (__builtin_expect(rule_get_kind(rule) > RULE_FROM_FP, 0)) {
        if (rule_get_kind(rule) == RULE_STOP)
            return false;
        *current = apply_general_rule(unwinder, &general_rules[rule_get_argument(rule)],
                                      current->ip, current->sp, current->fp);
        return current->ip >= PAGE_BYTES;
    }
    uintptr_t fp_field = rule_get_fp_field(rule);
    uintptr_t cfa = current->sp + rule_get_argument(rule) * WORD;
    if (__builtin_expect(rule_get_kind(rule) == RULE_FROM_FP, 0)) {
        cfa = current->fp + rule_get_argument(rule) * WORD;
        if (cfa <= current->sp)
            return false;
    }
    /* Whether the frame pointer is saved is hard to predict, so to avoid a branch the return
     * address slot is read twice if it is not. */
    uintptr_t fp_slot =
        rule_get_fp_slot(rule, fp_field + !fp_field * (uintptr_t)RULE_FP_AT_RETURN_SLOT, cfa);
    if (!is_readable(unwinder, fp_slot) || !is_readable(unwinder, rule_get_return_slot(rule, cfa)))
        return false;
    uintptr_t fp = load_word(fp_slot);
    *current =
        (struct unwind_registers){load_return_address(rule, cfa), cfa, fp_field ? fp : current->fp};
    return current->ip >= PAGE_BYTES;
}

/* The frame pointer in `frame`, given its value `fp` in `inner`. All frames between them have
 * RULE_FROM_SP. */
static inline uintptr_t recover_frame_pointer(const struct walked_frame *frame,
                                              const struct walked_frame *inner, uintptr_t fp) {
    for (; frame < inner; frame++) {
        uint32_t rule = frame[1].site.rule;
        if (rule_get_fp_field(rule))
            return load_word(rule_get_fp_slot(rule, rule_get_fp_field(rule), frame->sp));
    }
    return fp;
}

/* Moves outwards while frames have RULE_FROM_SP and unchanged return addresses. Not inlined, so
 * that its few variables stay in registers. */
[[gnu::noinline]] static const struct walked_frame *
skip_unchanged_frames(const struct walked_frame *frame, const struct walked_frame *outermost) {
    while (frame > outermost && rule_get_kind(frame->site.rule) == RULE_FROM_SP &&
           load_return_address(frame->site.rule, frame[-1].sp) == frame[-1].ip)
        frame--;
    return frame;
}

/* Moves outwards from `frame`, which both stacks share, and returns the last shared frame. Unless
 * that is the outermost, sets `*fp` to its frame pointer. */
static inline const struct walked_frame *
match_previous_stack(struct unwinder *unwinder, const struct walked_frame *frame, uintptr_t *fp) {
    const struct walked_frame *outermost = unwinder->frames + 1;
    for (;; frame--) {
        const struct walked_frame *inner = frame;
        frame = skip_unchanged_frames(frame, outermost);
        if (rule_get_kind(frame->site.rule) == RULE_STOP)
            return frame;
        *fp = recover_frame_pointer(frame, inner, *fp);
        struct unwind_registers current = {frame->ip, frame->sp, *fp};
        if (frame == outermost || rule_get_kind(frame->site.rule) == RULE_FROM_SP ||
            !step_to_caller(unwinder, frame->site.rule, &current) || current.ip != frame[-1].ip ||
            current.sp != frame[-1].sp)
            return frame;
        *fp = current.fp;
    }
}

/* Appends the frames in `scratch`, which are innermost first, to the `shared_count` shared ones. */
static inline uint32_t append_new_frames(struct unwinder *unwinder, uint32_t shared_count,
                                         const struct walked_frame *new_end) {
    struct walked_frame *frame = unwinder->frames + (shared_count ? shared_count : 1);
    while (new_end > unwinder->scratch)
        *frame++ = *--new_end;
    unwinder->count = (uint32_t)(frame - unwinder->frames);
    return shared_count;
}

/* Does not intern an address in generated code, which a runtime may name instead. */
static struct call_site find_call_site(uintptr_t ip) {
    struct call_site site = {CALL_SITE_NONE, RULE_NO_MODULE};
    call_site_cache_find(ip, &site);
    return site.rule == RULE_NO_MODULE ? call_site_cache_revalidate(ip, site) : site;
}

struct fallback_walk {
    struct generated_frame frame; /* the current one */
    uint32_t inferred_step_count; /* that remain in the chain that was last validated */
    bool is_complete, is_shareable;
    bool is_sp_exact; /* otherwise it is the end of the callee's frame record */
};

static bool add_entry(struct generated_frame *frame, struct call_site site) {
    if (frame->next_entry == frame->entry_limit)
        return false;
    *frame->next_entry++ = (struct walked_frame){frame->registers.ip, frame->registers.sp, site};
    return true;
}

bool generated_frame_add_call_site(struct generated_frame *frame, uint32_t call_site) {
    return add_entry(frame, (struct call_site){call_site, RULE_NO_MODULE});
}

static bool infer_caller(struct fallback_walk *walk, uint32_t validated_step_count) {
    struct generated_frame *frame = &walk->frame;
    uint32_t count = validated_step_count
                         ? validated_step_count
                         : frame_pointer_count_inferred_steps(frame->unwinder, &frame->registers);
    if (count == 0 || !frame_pointer_step(frame->unwinder, &frame->registers))
        return false;
    walk->inferred_step_count = count - 1;
    walk->is_shareable = false;
    if (count == 1 ||
        !rule_lacks_cfi(registered_frames_get_rule(find_call_site(frame->registers.ip).rule)))
        generated_frame_add_call_site(frame, call_site_cache_get_inference_marker());
    return true;
}

static bool step_in_go(struct fallback_walk *walk) {
    struct generated_frame *frame = &walk->frame;
    const struct walked_frame *entry = frame->next_entry - 1;
    walk->is_shareable = false;
    bool calls_c = entry == frame->unwinder->scratch || entry[-1].site.rule != RULE_GO_CODE;
    bool has_fp = ARCH_GO_KEEPS_FP_IN_C || !calls_c;
    walk->is_complete = has_fp && frame->registers.fp == 0;
    return has_fp && !walk->is_complete &&
           frame_pointer_step_in_go(frame->unwinder, &frame->registers, calls_c);
}

/* Adds the current frame's entries, and moves to its caller. Returns false if there is none. */
static bool step_with_fallback(struct fallback_walk *walk) {
    struct generated_frame *frame = &walk->frame;
    uint32_t validated_step_count = walk->inferred_step_count;
    walk->inferred_step_count = 0;
    frame->caller = (struct unwind_registers){};
    frame->call_site = CALL_SITE_NONE;
    frame->truncates_stack = frame->is_omitted = false;
    struct call_site site = find_call_site(frame->registers.ip);
    bool has_sp = ARCH_FRAME_RECORD_ENDS_AT_CFA || walk->is_sp_exact;
    walk->is_sp_exact = false;
    if (rule_lacks_cfi(site.rule) && language_runtimes_step_frame(frame))
        walk->is_shareable = false;
    bool is_stepped = frame->caller.ip || frame->truncates_stack;
    if (site.rule == RULE_NO_MODULE && !(is_stepped && (frame->call_site || frame->is_omitted)))
        site = call_site_cache_look_up(call_site_cache_get_table(), frame->registers.ip);
    if (frame->call_site)
        site.id = frame->call_site;
    if (!frame->is_omitted && !add_entry(frame, site))
        return false;
    if (is_stepped) {
        /* Omitted frames do not count towards the depth limit, so they must make progress. */
        bool makes_progress = !frame->is_omitted || frame->caller.sp > frame->registers.sp;
        frame->registers = frame->caller;
        walk->is_complete = frame->is_outermost && frame->next_entry < frame->entry_limit;
        return makes_progress && frame->registers.ip >= PAGE_BYTES;
    }
    if (site.rule == RULE_GO_CODE)
        return step_in_go(walk);
    uint32_t rule = registered_frames_get_rule(site.rule);
    walk->is_shareable &= rule == site.rule;
    walk->is_complete = rule == RULE_OUTERMOST;
    if (rule_lacks_cfi(rule))
        return infer_caller(walk, validated_step_count);
    walk->is_sp_exact = true;
    return (has_sp || frame_pointer_recover_sp(rule, &frame->registers)) &&
           step_to_caller(frame->unwinder, rule, &frame->registers);
}

/* Continues a walk from `entry`, which has no call frame information. If it gets any further, the
 * frames' rules do not determine their callers, so the next walk cannot share them. */
[[gnu::noinline]] static uint32_t
finish_walk_with_fallback(struct unwinder *unwinder, struct walked_frame *entry, uintptr_t fp) {
    struct fallback_walk walk = {{unwinder,
                                  {entry->ip, entry->sp, fp},
                                  .next_entry = entry,
                                  .entry_limit = unwinder->scratch + unwinder->depth_limit},
                                 .is_shareable = true,
                                 .is_sp_exact = true};
    while (walk.frame.next_entry < walk.frame.entry_limit && step_with_fallback(&walk))
        continue;
    unwinder->shareable_generation -= !walk.is_shareable;
    unwinder->frames[0].site.id = walk.is_complete ? CALL_SITE_NONE : CALL_SITE_TRUNCATED;
    return append_new_frames(unwinder, 0, walk.frame.next_entry);
}

uint32_t unwinder_walk(struct unwinder *unwinder, const struct unwind_registers *start) {
    uint32_t generation = atomic_load_explicit(&call_site_generation, memory_order_relaxed);
    if (__builtin_expect(generation != unwinder->shareable_generation, 0)) {
        unwinder->generation = unwinder->shareable_generation = generation;
        unwinder_invalidate(unwinder);
    }
    struct unwind_registers current = *start;
    struct walked_frame *frames = unwinder->frames;
    const struct walked_frame *old_frame = frames + unwinder->count - 1;
    struct walked_frame *new_frame = unwinder->scratch;
    const struct walked_frame *new_limit = new_frame + unwinder->depth_limit;
    const struct call_site_table *sites = call_site_cache_get_table();
    struct call_site site;
    do {
        while (old_frame->sp < current.sp)
            old_frame--;
        if (old_frame->sp == current.sp && old_frame->ip == current.ip) {
            const struct walked_frame *last_shared =
                match_previous_stack(unwinder, old_frame, &current.fp);
            ptrdiff_t spare_count = (new_limit - new_frame) - (old_frame - frames);
            if (last_shared == frames + 1 &&
                (rule_get_kind(last_shared->site.rule) == RULE_STOP ? spare_count >= 0
                                                                    : spare_count == 0))
                return append_new_frames(unwinder, (uint32_t)(old_frame - frames) + 1, new_frame);
            while (old_frame > last_shared && new_frame + 1 < new_limit)
                *new_frame++ = *old_frame--;
            current.ip = old_frame->ip;
            current.sp = old_frame->sp;
            site = old_frame->site;
            old_frame--;
        } else {
            site = call_site_cache_look_up(sites, current.ip);
            if (__builtin_expect(site.rule == RULE_NO_MODULE, 0))
                site = call_site_cache_revalidate(current.ip, site);
        }
        *new_frame++ = (struct walked_frame){current.ip, current.sp, site};
    } while (new_frame < new_limit && step_to_caller(unwinder, site.rule, &current));
    if (rule_lacks_cfi(site.rule) && new_frame < new_limit)
        return finish_walk_with_fallback(unwinder, new_frame - 1, current.fp);
    frames[0].site.id = site.rule == RULE_OUTERMOST ? CALL_SITE_NONE : CALL_SITE_TRUNCATED;
    return append_new_frames(unwinder, 0, new_frame);
}
