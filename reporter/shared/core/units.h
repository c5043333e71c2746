/* Parses and formats sizes, durations and counts, independently of the locale. */
#pragma once
#include "shared/core/error.h"

#include <stdint.h>

/* "65536", "64k", "64KB", "64 KiB", "1.5M": powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes, struct error *error);
/* "250us", "10ms", "1.5s", "2m", "1h". A unit is needed, except for 0. */
bool parse_duration(const char *text, uint64_t *time_ns, struct error *error);
/* "1500", "1,500", "1_500", "2k", "1.5M": powers of 1000. */
bool parse_count(const char *text, uint64_t *count, struct error *error);

/* Returned by value: printf("%s", format_size(n).text). */
struct formatted_value {
    char text[40];
};

struct formatted_value format_size(double bytes);         /* "512 B", "7.8 MiB", "-12.0 KiB" */
struct formatted_value format_duration(uint64_t time_ns); /* "250 us", "1.50 s", "2m 05s" */
struct formatted_value format_count(double count);        /* "2,000" */
