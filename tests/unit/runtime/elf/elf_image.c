/* This program is linked with gaps between its segments, as those for aarch64 are. */
#include "runtime/elf/elf_image.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static void executable_contains_all_of_its_segments(void **) {
    static int variable;
    uintptr_t addresses[] = {(uintptr_t)&variable, (uintptr_t)elf_image_find};
    for (size_t i = 0; i < 2; i++) {
        struct elf_image image;
        assert_true(elf_image_find(addresses[i], &image));
        assert_true(elf_image_contains(&image, addresses[1 - i]));
        assert_false(elf_image_contains(&image, (uintptr_t)&image));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(executable_contains_all_of_its_segments)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
