/* The scenarios in C++, and one that only C++ has. */
#include "scenarios.h"

static void throw_in_span(void *) {
    HEAPTAP_SPAN("thrown");
    keep(20);
    throw 1;
}

static void capture_throwing(void *) {
    heaptap_capture_run(nullptr, throw_in_span, nullptr);
}

static int exceptions() {
    static event_counts event_count;
    try {
        heaptap_reporter_with(heaptap_reporter_new(count, &event_count), capture_throwing, nullptr);
    } catch (int) {
        keep(300);
    }
    CHECK(!heaptap_reporter_get());
    CHECK_TRACED(event_count.counts[HEAPTAP_SPAN_END] == 1);
    return 0;
}

int main(int count, char **arguments) {
    const char *name = count > 1 ? arguments[1] : nullptr;
    return name && strcmp(name, "exceptions") == 0 ? exceptions() : run_scenario(name);
}
