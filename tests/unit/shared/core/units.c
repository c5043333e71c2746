/* Parsing and formatting of sizes, durations and counts, and parsing of settings. */
#include "shared/core/units.h"
#include "shared/core/array.h"
#include "shared/core/settings.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

typedef bool parser(const char *, uint64_t *, struct error *);

static void valid_quantities_are_parsed(void **) {
    static const struct {
        parser *parse;
        const char *text;
        uint64_t value;
    } cases[] = {
        {parse_size, "65536", 65536},          {parse_size, "64k", 65536},
        {parse_size, "64KB", 65536},           {parse_size, " 64 KiB\r", 65536},
        {parse_size, "1.5M", 1572864},         {parse_size, "65,536", 65536},
        {parse_size, ".5g", 1U << 29},         {parse_size, "12 bytes", 12},
        {parse_duration, "250us", 250000},     {parse_duration, "250\xc2\xb5s", 250000},
        {parse_duration, "1.5s", 1500000000},  {parse_duration, "2m", 120000000000},
        {parse_duration, "1h", 3600000000000}, {parse_duration, "0", 0},
        {parse_count, "1_500", 1500},          {parse_count, "1.5M", 1500000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value = 1;
        struct error error;
        assert_true(cases[i].parse(cases[i].text, &value, &error));
        assert_int_equal(value, cases[i].value);
    }
}

static void errors_quote_the_invalid_quantity(void **) {
    static const struct {
        parser *parse;
        const char *text;
    } cases[] = {
        {parse_size, "-1"},          {parse_size, "1,5M"},
        {parse_size, "64KX"},        {parse_size, "1e3"},
        {parse_size, "K"},           {parse_size, "1 2"},
        {parse_size, "0,500"},       {parse_duration, "10"},
        {parse_duration, "5 weeks"}, {parse_size, "99999999999999999999999999999999999999999999T"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value;
        struct error error;
        assert_false(cases[i].parse(cases[i].text, &value, &error));
        assert_non_null(strstr(error.text, cases[i].text));
    }
}

static void quantities_are_formatted(void **) {
    assert_string_equal(format_size(1023).text, "1023 B");
    assert_string_equal(format_size(1048575).text, "1.0 MiB");
    assert_string_equal(format_size(-12288).text, "-12.0 KiB");
    assert_string_equal(format_duration(1500000000).text, "1.50 s");
    assert_string_equal(format_duration(125000000000).text, "2m 05s");
    assert_string_equal(format_count(1234567).text, "1,234,567");
}

static void settings_are_read_from_the_environment(void **) {
    static struct settings settings;
    struct error warning, error;
    char *environment[] = {"HEAPTAP_RATE=4 KiB", "HEAPTAP_SIGNAL=sigusr2",     "HEAPTAP_RAET=1",
                           "HEAPTAP_KEEP=",      "HEAPTAP_FILTER=--size 1K..", nullptr};
    assert_true(settings_read(&settings, environment, &warning, &error));
    assert_int_equal(settings.rate_bytes, 4096);
    assert_int_equal(settings.signal, SIGUSR2);
    assert_int_equal(settings.keep, 100);
    assert_true(settings.live);
    assert_non_null(strstr(warning.text, "HEAPTAP_RAET"));

    assert_true(settings_read(&settings, nullptr, &warning, &error));
    assert_int_equal(settings.signal, SIGRTMIN + 10);
    assert_false(settings.live);

    char *invalid[] = {"HEAPTAP_RATE=0",    "HEAPTAP_SIGNAL=KILL", "HEAPTAP_SIGNAL=RTMIN+99",
                       "HEAPTAP_MODE=both", "HEAPTAP_OUTPUT=a%z",  "HEAPTAP_INTERVAL=5"};
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        assert_false(settings_read(&settings, (char *[]){invalid[i], nullptr}, &warning, &error));
        assert_memory_equal(error.text, invalid[i], strcspn(invalid[i], "="));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(valid_quantities_are_parsed),
                                       cmocka_unit_test(errors_quote_the_invalid_quantity),
                                       cmocka_unit_test(quantities_are_formatted),
                                       cmocka_unit_test(settings_are_read_from_the_environment)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
