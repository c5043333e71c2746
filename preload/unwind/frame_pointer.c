#include "preload/unwind/frame_pointer.h"

#include "runtime/base/raw_syscall.h"
#include "runtime/elf/elf_image.h"
#include "runtime/glibc/thread_layout.h"

enum {
    WORD = sizeof(uintptr_t),
    RECORD_BYTES = 2 * WORD,
    /* The kernel maps nothing else within 128 MiB below the main stack's end. */
    MAX_STACK_BYTES = 127 << 20,
};

bool frame_pointer_step(struct unwinder *unwinder, struct unwind_registers *registers) {
    uintptr_t record = registers->fp;
    struct unwind_registers caller = {.sp = record + RECORD_BYTES};
    if (!unwinder_read_word(unwinder, record, &caller.fp) ||
        !unwinder_read_word(unwinder, record + WORD, &caller.ip))
        return false;
    caller.ip = arch_strip_return_address(caller.ip);
    if (caller.ip < PAGE_BYTES)
        return false;
    *registers = caller;
    return true;
}

/* Returns the end of the thread's own stack if that contains `sp`, and otherwise 0. Unlike other
 * memory that was readable once, the range from `sp` to that end cannot be unmapped. */
static uintptr_t find_own_stack_end(struct unwinder *unwinder, uintptr_t sp) {
    uintptr_t main_stack_end = glibc_get_main_stack_end();
    if (main_stack_end - sp < MAX_STACK_BYTES)
        return main_stack_end;
    /* Another thread's stack is between a guard page and its thread pointer. */
    uintptr_t end = (uintptr_t)__builtin_thread_pointer();
    if (end - sp >= MAX_STACK_BYTES)
        return 0;
    if (!unwinder->own_stack_start)
        unwinder->own_stack_start =
            RAW_SYSCALL(gettid) == RAW_SYSCALL(getpid) ? UINTPTR_MAX : end & -(uintptr_t)PAGE_BYTES;
    for (; sp < unwinder->own_stack_start; unwinder->own_stack_start -= PAGE_BYTES)
        if (unwinder->own_stack_start == UINTPTR_MAX ||
            !is_address_readable(unwinder->own_stack_start - PAGE_BYTES))
            return 0;
    return end;
}

static bool is_record_between(uintptr_t record, uintptr_t start, uintptr_t end) {
    return record % WORD == 0 && record >= start && record < end && end - record >= RECORD_BYTES;
}

enum address_kind { ADDRESS_OUTSIDE_MODULES, ADDRESS_AFTER_CALL, ADDRESS_OTHER };

static enum address_kind classify_address(uintptr_t address) {
    struct call_site site;
    if (call_site_cache_find(address, &site) && site.rule != RULE_NO_MODULE)
        return ADDRESS_AFTER_CALL;
    struct elf_image image;
    if (!elf_image_find(address - 1, &image))
        return ADDRESS_OUTSIDE_MODULES;
    return elf_image_is_executable(&image, address - 1) &&
                   is_address_readable(address - ARCH_MAX_CALL_BYTES) && arch_follows_call(address)
               ? ADDRESS_AFTER_CALL
               : ADDRESS_OTHER;
}

/* Go calls C on the thread's own stack, so the record of the frame that calls C is on the
 * goroutine's. Other frames on the thread's stack are the scheduler's; before Go 1.22 their chain
 * leads to a goroutine that may be running elsewhere. */
bool frame_pointer_step_in_go(struct unwinder *unwinder, struct unwind_registers *registers,
                              bool calls_c) {
    uintptr_t stack_end = find_own_stack_end(unwinder, registers->sp);
    if (!calls_c &&
        !is_record_between(registers->fp, registers->sp, stack_end ? stack_end : UINTPTR_MAX))
        return false;
    if (!frame_pointer_step(unwinder, registers))
        return false;
    /* The return address of a goroutine's first function, in runtime.goexit, follows no call. */
    struct call_site site;
    struct elf_image image;
    return call_site_cache_find(registers->ip, &site) ||
           (elf_image_find(registers->ip - 1, &image) &&
            elf_image_is_executable(&image, registers->ip - 1));
}

uint32_t frame_pointer_count_inferred_steps(struct unwinder *unwinder,
                                            const struct unwind_registers *frame) {
    uintptr_t start = frame->sp, end = find_own_stack_end(unwinder, start), record = frame->fp;
    for (uint32_t count = 1; is_record_between(record, start, end); count++) {
        const uintptr_t *words = (const uintptr_t *)record;
        uintptr_t ip = arch_strip_return_address(words[1]);
        if (ip < PAGE_BYTES || ip >> ARCH_ADDRESS_BITS || ip - start < end - start)
            return 0;
        enum address_kind kind = classify_address(ip);
        if (kind != ADDRESS_OUTSIDE_MODULES)
            return kind == ADDRESS_AFTER_CALL ? count : 0;
        start = record + RECORD_BYTES;
        record = words[0];
    }
    return 0;
}

bool frame_pointer_recover_sp(uint32_t rule, struct unwind_registers *registers) {
    if (rule_get_kind(rule) == RULE_GENERAL)
        return general_rules[rule_get_argument(rule)].cfa.base == BASE_FP;
    if (rule_get_kind(rule) != RULE_FROM_SP)
        return true;
    /* A function that saves the frame pointer just below the return address has a frame record. */
    uintptr_t fp_field = rule_get_fp_field(rule);
    uintptr_t record_offset = rule_get_fp_slot(rule, fp_field, rule_get_argument(rule) * WORD);
    if (fp_field != RULE_FP_AT_RETURN_SLOT + 1 || registers->fp < registers->sp + record_offset)
        return false;
    registers->sp = registers->fp - record_offset;
    return true;
}
