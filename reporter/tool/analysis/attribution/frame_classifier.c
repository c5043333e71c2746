/* The rules that distinguish allocator wrappers and library functions from application code. */
#include "tool/analysis/attribution/frame_classifier.h"

#include <ctype.h>
#include <string.h>

/* Each list is a string of space-delimited words. */

/* Names that only a language's implementation uses, and the containers of well-known libraries. */
static const char library_prefixes[] =
    " __gnu_cxx:: __cxxabiv1:: __cxa_ __libc_ _gfortran _Fortran __gnat_ GOMP_ __kmp __rust"
    " Stdlib__ Stdlib. Camlinternal Memtrace__ hashbrown:: smallvec:: boost::container:: "
    "boost::unordered::"
    " absl::container_internal:: llvm::SmallVector llvm::DenseMap llvm::StringMap llvm::SmallPtrSet"
    " runtime.cgocall runtime.asmcgocall _cgo_ QArrayData:: g_string_ g_array_ g_ptr_array_ "
    "_obstack_ ";

/* Reserved names that an application can also define, as in a specialization of std::hash. */
static const char reserved_prefixes[] =
    " std:: <str>:: <[ ada__ gnat__ interfaces__ system__ gomp_ ";
static const char reserved_functions[] = " _start asprintf vasprintf getline getdelim ";

/* Rust reserves its crates `core` and `alloc`, but C++ programs have namespaces with those names.
 * These are the modules of the two crates that allocate or that call other code. */
static const char rust_modules[] =
    " alloc::alloc:: alloc::borrow:: alloc::boxed:: alloc::collections:: alloc::ffi:: alloc::fmt::"
    " alloc::raw_vec:: alloc::rc:: alloc::slice:: alloc::str:: alloc::string:: alloc::sync::"
    " alloc::task:: alloc::vec:: core::array:: core::cell:: core::clone:: core::convert::"
    " core::default:: core::fmt:: core::future:: core::hash:: core::iter:: core::mem:: core::ops::"
    " core::option:: core::panic:: core::panicking:: core::pin:: core::ptr:: core::result::"
    " core::slice:: core::str:: core::task:: ";

/* Well-known allocators that classify_name would only mark as candidates. */
static const char allocator_prefixes[] =
    " __rust_alloc __rust_realloc __rdl_ __rg_ PyMem_ _PyMem_ PyObject_Malloc PyObject_Calloc"
    " PyObject_Realloc _PyObject_Malloc _PyObject_Calloc _PyObject_Realloc _PyObject_GC_"
    " _PyObject_New PyType_GenericAlloc _PyType_Alloc sqlite3Malloc sqlite3Realloc sqlite3DbMalloc"
    " sqlite3DbRealloc sqlite3DbStr sqlite3_malloc sqlite3_realloc sdsnew _sdsnew sdsempty sdsdup"
    " sdstrynew sdscat sdscpy sdsgrow sdsfrom sdsMakeRoom _sdsMakeRoom sdsResize sdsRemoveFree"
    " g_slice_ Perl_safesys ruby_x ruby_sized_x llvm::allocate_buffer llvm::BumpPtrAllocator ";

static const char strong_verbs[] = " malloc calloc realloc memalign strdup strndup memdup mallocx "
                                   "rallocx reallocarray reallocf zalloc xalloc palloc ";
static const char weak_verbs[] = " alloc allocate allocation mmap ";
static const char growth_verbs[] = " grow reserve resize expand rehash enlarge ";

/* Modifiers that describe how memory is allocated, not what it is used for. */
static const char modifiers[] =
    " x z g my av je mi tc mem memory raw try safe checked must usable zero zeroed cleared clear"
    " impl internal or die fail abort null nothrow sys system posix wrapper wrap num ";
/* Ambiguous modifiers: an application function may be named malloc_small or realloc_buffer. */
static const char ambiguous_modifiers[] =
    " aligned align slow fast path buffer buf array bytes block chunk slab page pages pod sized"
    " size with for and default base new large small printf vprintf ";

static const char container_nouns[] =
    " vector vec map set string array buffer table hashtable deque allocator arena pool zone ";

/* Returns true if `test` accepts `text` with any word of `list`. */
static bool match_any(const char *list, const char *text,
                      bool (*test)(const char *text, const char *word, size_t length)) {
    for (const char *word = list + 1; *word;) {
        size_t length = (size_t)(strchrnul(word, ' ') - word);
        if (test(text, word, length))
            return true;
        word += length + 1;
    }
    return false;
}

static bool has_prefix(const char *text, const char *word, size_t length) {
    return *text == *word && strncmp(text, word, length) == 0;
}

static bool equals(const char *text, const char *word, size_t length) {
    return has_prefix(text, word, length) && text[length] == '\0';
}

static bool has_suffix(const char *text, const char *word, size_t length) {
    size_t text_length = strlen(text);
    return text_length >= length && has_prefix(text + text_length - length, word, length);
}

enum { WORD_BYTES = 32 };

/* Copies the next word of a snake_case or CamelCase name to `word`, in lower case. Returns the
 * address after it, or NULL if there is none before `end`. */
static const char *read_word(const char *cursor, const char *end, char word[WORD_BYTES]) {
    while (cursor < end && !isalpha((unsigned char)*cursor))
        cursor++;
    size_t length = 0;
    for (; cursor < end && isalpha((unsigned char)*cursor); cursor++) {
        if (length > 0 && isupper((unsigned char)*cursor) &&
            (islower((unsigned char)cursor[-1]) || islower((unsigned char)cursor[1])))
            break;
        if (length + 1 < WORD_BYTES)
            word[length++] = (char)tolower((unsigned char)*cursor);
    }
    word[length] = '\0';
    return length > 0 ? cursor : nullptr;
}

/* A verb may have a prefix, as in xmalloc and palloc, but "de" and "pre" change its meaning. */
static bool is_verb(const char *verbs, const char *word) {
    return match_any(verbs, word, has_suffix) && !match_any(" dealloc prealloc ", word, has_prefix);
}

static bool is_container(const char *scope, const char *end) {
    char word[WORD_BYTES];
    for (const char *cursor = scope; (cursor = read_word(cursor, end, word));)
        if (match_any(container_nouns, word, equals))
            return true;
    return false;
}

/* The name of a wrapper is an allocation verb, with at most a library prefix before it and no noun
 * after it: ngx_alloc and xmalloc_zero, but not alloc_user. */
static struct frame_class classify_name(const char *name) {
    const char *separator = strrchr(name, ':'), *base_name = separator ? separator + 1 : name;
    enum { NONE, GROWTH, WEAK, STRONG } verb = NONE;
    size_t prefix_count = 0, noun_count = 0, ambiguous_count = 0;
    char word[WORD_BYTES];
    for (const char *cursor = base_name, *end = base_name + strlen(base_name);
         (cursor = read_word(cursor, end, word));) {
        if (is_verb(strong_verbs, word))
            verb = STRONG;
        else if (verb != STRONG && is_verb(weak_verbs, word))
            verb = WEAK;
        else if (verb == NONE && match_any(growth_verbs, word, equals))
            verb = GROWTH;
        else if (match_any(modifiers, word, equals))
            continue;
        else if (strlen(word) <= 2 || match_any(ambiguous_modifiers, word, equals))
            ambiguous_count++;
        else
            ++*(verb == NONE ? &prefix_count : &noun_count);
    }
    if (verb != NONE && noun_count == 0 && prefix_count <= 2) {
        if (verb == STRONG)
            return (struct frame_class){true,
                                        prefix_count + ambiguous_count == 0 ? ALWAYS_RUNTIME : 2};
        return (struct frame_class){verb == WEAK, verb == WEAK ? 3 : MAX_CALLER_THRESHOLD};
    }
    return (struct frame_class){verb >= WEAK,
                                is_container(name, base_name) ? MAX_CALLER_THRESHOLD : 0};
}

static bool is_reserved(const char *name) {
    return match_any(reserved_prefixes, name, has_prefix) ||
           match_any(reserved_functions, name, equals) || match_any(rust_modules, name, has_prefix);
}

struct frame_class frame_classify(const char *name, bool has_file) {
    if (strstr(name, "operator new") || match_any(allocator_prefixes, name, has_prefix))
        return (struct frame_class){true, ALWAYS_RUNTIME};
    struct frame_class class = classify_name(name);
    bool is_cgo_wrapper = strstr(name, "._Cfunc_") || strstr(name, "._cgo_");
    if (is_cgo_wrapper || match_any(library_prefixes, name, has_prefix) ||
        (!has_file && is_reserved(name)))
        class.caller_threshold = ALWAYS_RUNTIME;
    return class;
}
