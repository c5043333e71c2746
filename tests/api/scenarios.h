/* What the C API must do, written in the part of C that is also C++. Each scenario checks what the
 * program itself can see, traced or not; api.bats checks the trace. */
#pragma once
#include "captures.h"
#include "misuse.h"
#include "reporters.h"
#include "sampling.h"
#include "spans.h"
#include "tasks.h"

static int run_scenario(const char *name) {
#define SCENARIO(function)  \
    {                       \
        #function, function \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {SCENARIO(spans),           SCENARIO(span_time), SCENARIO(marks),
                     SCENARIO(compaction),      SCENARIO(forks),     SCENARIO(tasks),
                     SCENARIO(captures),        SCENARIO(custom),    SCENARIO(pauses),
                     SCENARIO(rates),           SCENARIO(reporters), SCENARIO(exchanges),
                     SCENARIO(reentrancy),      SCENARIO(blocked),   SCENARIO(last_thread),
                     SCENARIO(single_threaded), SCENARIO(misuse),    SCENARIO(edges)};
    for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++) {
        if (!name)
            puts(scenarios[i].name);
        else if (strcmp(name, scenarios[i].name) == 0)
            return scenarios[i].run(), 0;
    }
    return name ? 2 : 0;
}
