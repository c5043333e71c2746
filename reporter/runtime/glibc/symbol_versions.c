/* Keeps both libraries loadable on glibc 2.35, wherever they are built.
 *
 * Headers from glibc 2.38 redirect these functions to __isoc23_*@GLIBC_2.38, also in the static
 * libraries that are linked in. The hidden definitions here satisfy those references at link time,
 * and call the original symbols, which differ only in not parsing a "0b" prefix. The linker drops
 * the unused ones. This file must not include a header that performs the redirection. */
#include <stdarg.h>

#define DEFINE_INTEGER_PARSER(type, name)                          \
    type name(const char *text, char **end, int base);             \
    type __isoc23_##name(const char *text, char **end, int base) { \
        return name(text, end, base);                              \
    }
DEFINE_INTEGER_PARSER(long, strtol)
DEFINE_INTEGER_PARSER(long, strtoimax)
DEFINE_INTEGER_PARSER(long long, strtoll)
DEFINE_INTEGER_PARSER(unsigned long, strtoul)
DEFINE_INTEGER_PARSER(unsigned long, strtoumax)
DEFINE_INTEGER_PARSER(unsigned long long, strtoull)

int __isoc99_vsscanf(const char *text, const char *format, va_list arguments);

int __isoc23_sscanf(const char *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments);
    int match_count = __isoc99_vsscanf(text, format, arguments);
    va_end(arguments);
    return match_count;
}
