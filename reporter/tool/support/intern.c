#include "tool/support/intern.h"

#include <stdarg.h>
#include <stdio.h>

uint32_t intern_format(struct model *model, const char *format, ...) {
    va_list arguments, copy;
    va_start(arguments, format);
    va_copy(copy, arguments);
    size_t length = (size_t)vsnprintf(nullptr, 0, format, copy);
    char *text = memory_allocate(length + 1);
    vsnprintf(text, length + 1, format, arguments);
    va_end(copy);
    va_end(arguments);
    uint32_t string_id = model_intern_bytes(model, text, length);
    memory_free(text);
    return string_id;
}
