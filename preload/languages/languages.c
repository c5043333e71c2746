#include "preload/languages/languages.h"

#include "preload/unwind/language_runtime.h"

/* One row for each enum runtime_kind: the name of the struct that its file defines. Runtimes are
 * offered a frame in this order. */
// clang-format off
#define LANGUAGE_RUNTIMES(ROW) \
    ROW(python_runtime) \
    ROW(jvm_runtime) \
    ROW(v8_runtime) \
    ROW(perf_map_runtime) \
    /* end of table */
// clang-format on

#define DECLARE_RUNTIME(name) extern const struct language_runtime name;
LANGUAGE_RUNTIMES(DECLARE_RUNTIME)

void languages_start(void) {
#define LIST_RUNTIME(name) &(name),
    static const struct language_runtime *const table[RUNTIME_COUNT + 1] = {
        LANGUAGE_RUNTIMES(LIST_RUNTIME)};
    language_runtimes_start(table);
}
