/* Runs machine code before and after it is patched. The including file defines the cases. */
#pragma once
#include "runtime/arch/code_patch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

/* Each is in another 4 KiB page, so that a page-relative address changes. */
enum { TRAMPOLINE_OFFSET = 0x1000, THUNK_OFFSET = 0x2000, CODE_BYTES = 0x3000 };

typedef long test_function(long);
static unsigned char *code;
static int hook_call_count;

static long count_call(long argument, double context) {
    test_function *trampoline;
    memcpy((void *)&trampoline, &context, sizeof context);
    hook_call_count++;
    return trampoline(argument);
}

static void load_code(const void *bytes, size_t length) {
    memset(code, 0, CODE_BYTES);
    memcpy(code, bytes, length);
    __builtin___clear_cache((char *)code, (char *)code + CODE_BYTES);
}

static bool prepare_patch(size_t function_bytes, struct code_patch *patch) {
    return arch_prepare_patch((uintptr_t)code, (uintptr_t)code + function_bytes,
                              (uintptr_t)code + THUNK_OFFSET, code + TRAMPOLINE_OFFSET, patch);
}

static void apply_patch(const struct code_patch *patch) {
    memcpy((void *)patch->address, patch->bytes, patch->length);
    __builtin___clear_cache((char *)code, (char *)code + CODE_BYTES);
}

/* The function at the start of `code` must return `if_zero` for 0 and `if_one` for 1, with and
 * without a patch. Returns the patch. */
static struct code_patch assert_relocates(size_t function_bytes, long if_zero, long if_one) {
    struct code_patch patch = {};
    for (int is_patched = 0; is_patched < 2; is_patched++) {
        if (is_patched) {
            assert_true(prepare_patch(function_bytes, &patch));
            arch_write_thunk(code + THUNK_OFFSET, (uintptr_t)count_call,
                             (uintptr_t)code + TRAMPOLINE_OFFSET);
            apply_patch(&patch);
        }
        hook_call_count = 0;
        assert_int_equal(((test_function *)code)(0), if_zero);
        assert_int_equal(((test_function *)code)(1), if_one);
        assert_int_equal(hook_call_count, 2 * is_patched);
    }
    return patch;
}

static void assert_refuses(size_t function_bytes) {
    assert_false(prepare_patch(function_bytes, &(struct code_patch){}));
}

static void assert_flow(size_t offset, enum instruction_flow flow, uintptr_t target) {
    struct instruction instruction;
    assert_true(
        arch_decode_instruction((uintptr_t)code + offset, (uintptr_t)code + 64, &instruction));
    assert_int_equal(instruction.flow, flow);
    assert_int_equal(instruction.target, target);
}

static int map_code(void **) {
    code = mmap(nullptr, CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return code == MAP_FAILED || !arch_open_decoder();
}
