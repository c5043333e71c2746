/* Demangles with libiberty, and removes the suffixes that compilers and linkers add. */
#include "tool/symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

/* The demangler's stack grows with its input, by about 100 bytes a character, and back
 * references can make its output exponentially longer. */
enum { MANGLED_LIMIT_BYTES = 8192, DEMANGLED_LIMIT_BYTES = 8192 };

struct name_buffer {
    char bytes[DEMANGLED_LIMIT_BYTES + sizeof "..."];
    size_t length;
    jmp_buf overflow_jump;
};

/* gdc names an interface thunk "_DTi", an offset, and the symbol of its target. */
static const char *skip_d_thunk_prefix(const char *symbol) {
    return strncmp(symbol, "_DTi", 4) == 0 ? symbol + 4 + strspn(symbol + 4, "0123456789") : symbol;
}

static bool is_d_symbol(const char *symbol) {
    symbol = skip_d_thunk_prefix(symbol);
    return symbol[0] == '_' && symbol[1] == 'D' &&
           ((symbol[2] >= '1' && symbol[2] <= '9') || strcmp(symbol, "_Dmain") == 0);
}

bool symbol_is_mangled(const char *symbol) {
    return (symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R')) || is_d_symbol(symbol);
}

/* Excludes only known suffixes: dots also occur in Go's names and in Rust's legacy mangling. */
static size_t get_length_without_suffixes(const char *symbol) {
    static const char *const clone_suffixes[] = {"isra",        "part",       "cold",   "constprop",
                                                 "lto_priv",    "localalias", "__uniq", "llvm",
                                                 "specialized", "abi0"};
    size_t length = strcspn(symbol, "@"), stem_length = strcspn(symbol, ".");
    if (stem_length < length &&
        stem_length + 1 + strspn(symbol + stem_length + 1, "0123456789") == length)
        return stem_length; /* GCC numbers a function's static variables and nested functions */
    for (size_t dot = 1; dot < length; dot++) {
        if (symbol[dot] != '.' || symbol[dot - 1] == '.')
            continue;
        const char *suffix = symbol + dot + 1;
        size_t suffix_length = strcspn(suffix, ".@");
        for (size_t i = 0; i < COUNT_OF(clone_suffixes); i++)
            if (strlen(clone_suffixes[i]) == suffix_length &&
                memcmp(suffix, clone_suffixes[i], suffix_length) == 0)
                return dot;
    }
    return length;
}

static void append_output(const char *bytes, size_t length, void *context) {
    struct name_buffer *output = context;
    size_t remaining = DEMANGLED_LIMIT_BYTES - output->length;
    size_t copied = length < remaining ? length : remaining;
    memcpy(output->bytes + output->length, bytes, copied);
    output->length += copied;
    if (copied < length)
        longjmp(output->overflow_jump, 1);
}

/* The D demangler has no option to omit parameters. Each function, including an enclosing one, is
 * followed by its parameters and qualifiers: "a.outer(int) const.inner!(int).inner()". */
static bool demangle_d(const char *mangled, struct name_buffer *output) {
    char *name = dlang_demangle(skip_d_thunk_prefix(mangled), DMGL_NO_OPTS);
    if (!name)
        return false;
    output->length = 0;
    size_t depth = 0;
    bool in_signature = false;
    for (const char *next = name; *next; next++) {
        if (depth == 0 && *next == '.')
            in_signature = false;
        else if (depth == 0 && *next == '(' && next > name && next[-1] != '!')
            in_signature = true;
        depth += (*next == '(') - (*next == ')' && depth > 0);
        if (in_signature)
            continue;
        if (output->length == DEMANGLED_LIMIT_BYTES) {
            output->length =
                (size_t)(stpcpy(output->bytes + output->length, "...") - output->bytes);
            break;
        }
        output->bytes[output->length++] = *next;
    }
    free(name);
    return true;
}

static bool run_demanglers(const char *mangled, struct name_buffer *output) {
    if (is_d_symbol(mangled))
        return demangle_d(mangled, output);
    if (setjmp(output->overflow_jump)) {
        memcpy(output->bytes + output->length, "...", sizeof "...");
        output->length += strlen("...");
        return true;
    }
    /* Rust first: its legacy mangling is also valid C++ mangling. */
    output->length = 0;
    if (rust_demangle_callback(mangled, DMGL_NO_OPTS, append_output, output))
        return true;
    /* libiberty's default limit rejects symbols over 1024 bytes, which templates often produce. */
    output->length = 0;
    return cplus_demangle_v3_callback(mangled, DMGL_NO_RECURSE_LIMIT, append_output, output);
}

static void remove_abi_tags(struct name_buffer *output) {
    output->bytes[output->length] = '\0';
    for (char *tag = output->bytes, *end;
         (tag = strstr(tag, "[abi:")) && (end = strchr(tag, ']'));) {
        memmove(tag, end + 1, (size_t)(output->bytes + output->length - end));
        output->length -= (size_t)(end + 1 - tag);
    }
}

static bool demangle_prefix(const char *symbol, size_t length, struct name_buffer *output) {
    if (!symbol_is_mangled(symbol) || length > MANGLED_LIMIT_BYTES)
        return false;
    char mangled[MANGLED_LIMIT_BYTES + 1];
    memcpy(mangled, symbol, length);
    mangled[length] = '\0';
    return run_demanglers(mangled, output);
}

bool symbol_is_unsupported(const char *symbol) {
    struct name_buffer output;
    return symbol_is_mangled(symbol) &&
           !demangle_prefix(symbol, get_length_without_suffixes(symbol), &output);
}

uint32_t demangle_symbol(struct model *model, const char *symbol) {
    size_t length = get_length_without_suffixes(symbol);
    struct name_buffer output;
    if (!demangle_prefix(symbol, length, &output))
        return model_intern_bytes(model, symbol, length);
    remove_abi_tags(&output);
    return model_intern_bytes(model, output.bytes, output.length);
}
