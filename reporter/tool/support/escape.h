/* Escapes strings from a trace, which may hold any bytes, for a terminal, a shell, JSON or
 * markup. */
#pragma once
#include <jansson.h>
#include <stddef.h>
#include <stdio.h>

/* Valid UTF-8 with U+FFFD for each bad byte, NUL-terminated. The caller frees it with
 * memory_free. */
char *escape_to_utf8(const char *bytes, size_t length, size_t *result_length);
/* escape_to_utf8 as a JSON string. Dump it with JSON_ENSURE_ASCII to escape control characters. */
json_t *escape_to_json(const char *bytes, size_t length);
/* escape_to_json, serialized: quoted and in ASCII. The caller frees it with free. */
char *escape_to_json_source(const char *bytes, size_t length);
/* Valid UTF-8 with control characters (C1 and direction overrides too) written as \xNN or
 * \uNNNN, so that none reaches a terminal. The caller frees it with memory_free. */
char *escape_to_printable(const char *text);
/* Writes escape_to_printable(text). */
void escape_print(FILE *out, const char *text);
/* As one word of a POSIX shell, quoted only if it must be. */
void escape_print_shell(FILE *out, const char *text);
/* As printable character data or an attribute value of HTML and XML. */
void escape_print_markup(FILE *out, const char *text);
