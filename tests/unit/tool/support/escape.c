/* Escaping of arbitrary bytes for each destination. */
#include "tool/support/escape.h"
#include "shared/core/memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void assert_prints(void (*print)(FILE *, const char *), const char *text,
                          const char *expected) {
    char *printed;
    size_t length;
    FILE *out = open_memstream(&printed, &length);
    print(out, text);
    fclose(out);
    assert_string_equal(printed, expected);
    free(printed);
}

static void control_characters_are_escaped(void **) {
    assert_prints(escape_print, "caf\xc3\xa9 \xe6\x97\xa5", "caf\xc3\xa9 \xe6\x97\xa5");
    assert_prints(escape_print, "\x1b[2J\n\x7f", "\\x1b[2J\\x0a\\x7f");
    assert_prints(escape_print, "\xc2\x9b \xe2\x80\xa8", "\\u009b \\u2028");
    assert_prints(escape_print, "\xc0\xaf \xed\xa0\x80 \xe6\x97",
                  "\\xc0\\xaf \\xed\\xa0\\x80 \\xe6\\x97");
}

static void shell_arguments_are_quoted(void **) {
    assert_prints(escape_print_shell, "a/b.htap", "a/b.htap");
    assert_prints(escape_print_shell, "", "''");
    assert_prints(escape_print_shell, "it's $HOME", "'it'\\''s $HOME'");
    assert_prints(escape_print_shell, "a\n'b", "$'a\\012\\047b'");
}

static void markup_characters_are_escaped(void **) {
    assert_prints(escape_print_markup, "<a b=\"'\">&\x01",
                  "&lt;a b=&quot;&#39;&quot;&gt;&amp;\\x01");
}

/* jansson's UTF-8 validation is the reference. */
static void random_bytes_become_valid_utf8(void **) {
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        char bytes[6];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)(rand_r(&seed) % 3 ? rand_r(&seed) | 0x80 : rand_r(&seed));
        size_t length;
        char *valid = escape_to_utf8(bytes, sizeof bytes, &length);
        json_t *result = json_stringn(valid, length), *original = json_stringn(bytes, sizeof bytes);
        assert_non_null(result);
        assert_int_equal(original != nullptr, json_equal(result, original));
        json_decref(result);
        json_decref(original);
        memory_free(valid);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(control_characters_are_escaped),
        cmocka_unit_test(shell_arguments_are_quoted),
        cmocka_unit_test(markup_characters_are_escaped),
        cmocka_unit_test(random_bytes_become_valid_utf8),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
