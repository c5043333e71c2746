/* The one failure convention: a function that can fail takes a `struct error *` last, and
 * returns false (or NULL) after filling it. Callers add context on the way up. */
#pragma once

struct error {
    char text[1024]; /* one line, no final period; may contain unescaped user input */
};

/* Both return false, so that `return error_set(...)` reads as a failure. */
[[gnu::format(printf, 2, 3)]] bool error_set(struct error *error, const char *format, ...);
/* Prepends the formatted context and ": " to the message. */
[[gnu::format(printf, 2, 3)]] bool error_wrap(struct error *error, const char *format, ...);
