#include "shared/core/units.h"

#include "shared/core/array.h"
#include "shared/core/keywords.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>
#include <string.h>

struct unit {
    const char *suffixes;
    uint64_t factor;
};

struct quantity {
    const char *noun, *examples;
    const struct unit *units;
    size_t unit_count;
    uint64_t bare_factor; /* of a number with no unit; 0 if it needs one */
};

constexpr uint64_t SECOND_NS = 1000000000ULL;

static const struct unit size_units[] = {
    {"b byte bytes", 1},         {"k kb ki kib", 1ULL << 10}, {"m mb mi mib", 1ULL << 20},
    {"g gb gi gib", 1ULL << 30}, {"t tb ti tib", 1ULL << 40},
};
static const struct unit time_units[] = {
    {"ns", 1},
    {"us \xc2\xb5s \xce\xbcs", 1000},
    {"ms", 1000000},
    {"s sec secs second seconds", SECOND_NS},
    {"m min mins minute minutes", 60 * SECOND_NS},
    {"h hr hour hours", 3600 * SECOND_NS},
    {"d day days", 86400 * SECOND_NS},
};
static const struct unit count_units[] = {{"k", 1000}, {"m", 1000000}, {"g", 1000000000}};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static const char *skip_whitespace(const char *text) {
    return text + strspn(text, WHITESPACE);
}

/* A separator counts only before exactly three digits: "1,5M" is not fifteen. */
static bool at_thousands_separator(const char *text) {
    return (*text == ',' || *text == '_') && strspn(text + 1, "0123456789") == 3;
}

/* Reads a decimal number as digits / scale. Returns where it ends, or NULL. */
static const char *read_decimal(const char *text, __uint128_t *digits, uint64_t *scale) {
    bool has_digits = false;
    for (*digits = 0; is_digit(*text) || (*digits && at_thousands_separator(text)); text++) {
        if (is_digit(*text) && *digits <= UINT64_MAX)
            *digits = *digits * 10 + (unsigned)(*text - '0');
        has_digits = true;
    }
    *scale = 1;
    if (*text == '.') {
        for (text++; is_digit(*text); text++) {
            if (*scale < SECOND_NS) {
                *digits = *digits * 10 + (unsigned)(*text - '0');
                *scale *= 10;
            }
            has_digits = true;
        }
    }
    return has_digits ? text : nullptr;
}

/* The factor of the unit whose suffix is `text`, or 0. */
static uint64_t read_unit(const char *text, const struct quantity *quantity) {
    for (size_t i = 0; i < quantity->unit_count; i++)
        if (keywords_contain(quantity->units[i].suffixes, text))
            return quantity->units[i].factor;
    return *text ? 0 : quantity->bare_factor;
}

static bool parse_quantity(const char *text, const struct quantity *quantity, uint64_t *value,
                           struct error *error) {
    __uint128_t digits = 0;
    uint64_t scale = 1;
    const char *rest = read_decimal(skip_whitespace(text), &digits, &scale);
    uint64_t factor = rest ? read_unit(skip_whitespace(rest), quantity) : 0;
    if (factor == 0 && !(rest && digits == 0 && !*skip_whitespace(rest)))
        return error_set(error, "'%.200s' is not a %s; write one like %s", text, quantity->noun,
                         quantity->examples);
    if (ckd_mul(&digits, digits, factor) || digits / scale >= INT64_MAX)
        return error_set(error, "'%.200s' is too large a %s", text, quantity->noun);
    *value = (uint64_t)((digits + scale / 2) / scale);
    return true;
}

bool parse_size(const char *text, uint64_t *bytes, struct error *error) {
    static const struct quantity size = {"size", "4096, 64K or 1.5M", size_units,
                                         COUNT_OF(size_units), 1};
    return parse_quantity(text, &size, bytes, error);
}

bool parse_duration(const char *text, uint64_t *time_ns, struct error *error) {
    static const struct quantity time = {"time", "250us, 10ms, 1.5s, 2m or 1h", time_units,
                                         COUNT_OF(time_units)};
    return parse_quantity(text, &time, time_ns, error);
}

bool parse_count(const char *text, uint64_t *count, struct error *error) {
    static const struct quantity number = {"count", "500, 20k or 1.5M", count_units,
                                           COUNT_OF(count_units), 1};
    return parse_quantity(text, &number, count, error);
}

/* Saturates at 2^63, because a corrupt input can hold any value. */
static uint64_t round_magnitude(double value) {
    double magnitude = value < 0 ? -value : value;
    return magnitude < 0x1p63 ? (uint64_t)(magnitude + 0.5) : 1ULL << 63;
}

struct formatted_value format_size(double bytes) {
    static const char *const names[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct formatted_value result;
    const char *sign = bytes <= -0.5 ? "-" : "";
    if (round_magnitude(bytes) < 1024) {
        snprintf(result.text, sizeof result.text, "%s%" PRIu64 " B", sign, round_magnitude(bytes));
        return result;
    }
    size_t unit = 0;
    double tenths = bytes * 10 / 1024;
    for (; round_magnitude(tenths) >= 10240 && unit + 1 < COUNT_OF(names); unit++)
        tenths /= 1024;
    snprintf(result.text, sizeof result.text, "%s%" PRIu64 ".%" PRIu64 " %s", sign,
             round_magnitude(tenths) / 10, round_magnitude(tenths) % 10, names[unit]);
    return result;
}

struct formatted_value format_duration(uint64_t time_ns) {
    struct formatted_value result;
    char *text = result.text;
    uint64_t seconds = time_ns / SECOND_NS;
    if (time_ns == 0)
        snprintf(text, sizeof result.text, "0 s");
    else if (time_ns < 1000)
        snprintf(text, sizeof result.text, "%" PRIu64 " ns", time_ns);
    else if (time_ns < 1000000)
        snprintf(text, sizeof result.text, "%" PRIu64 " us", time_ns / 1000);
    else if (seconds == 0)
        snprintf(text, sizeof result.text, "%" PRIu64 ".%" PRIu64 " ms", time_ns / 1000000,
                 time_ns / 100000 % 10);
    else if (seconds < 60)
        snprintf(text, sizeof result.text, "%" PRIu64 ".%02" PRIu64 " s", seconds,
                 time_ns / 10000000 % 100);
    else if (seconds < 3600)
        snprintf(text, sizeof result.text, "%" PRIu64 "m %02" PRIu64 "s", seconds / 60,
                 seconds % 60);
    else
        snprintf(text, sizeof result.text, "%" PRIu64 "h %02" PRIu64 "m", seconds / 3600,
                 seconds / 60 % 60);
    return result;
}

struct formatted_value format_count(double count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, round_magnitude(count));
    struct formatted_value result = {{}};
    char *out = result.text;
    if (count <= -0.5)
        *out++ = '-';
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return result;
}
