/* Converts timestamps of the processor's counter to time since the process started. */
#pragma once
#include "shared/encoding/serializer.h"

/* The counter and the monotonic clock, read at the same instant. */
struct clock_sample {
    uint64_t timestamp, time_ns;
};

struct clock_calibration {
    uint64_t start_timestamp;
    struct clock_sample previous, latest; /* their times count from the start */
    double timestamps_per_ns;
};

void clock_init(struct clock_calibration *clock, uint64_t start_timestamp);
/* Earlier timestamps are converted relative to this sample. */
void clock_add_sample(struct clock_calibration *clock, struct clock_sample sample);
/* Adds a sample for a later timestamp, assuming that the counter kept its frequency. */
void clock_extrapolate(struct clock_calibration *clock, uint64_t timestamp);
/* Returns the time of `timestamp` rounded down to a tick, and the next tick's first timestamp. */
uint64_t clock_get_tick_ns(const struct clock_calibration *clock, uint64_t timestamp,
                           uint64_t *next_tick_timestamp);
uint64_t clock_get_duration_ns(const struct clock_calibration *clock, uint64_t timestamp_count);
void clock_serialize(struct clock_calibration *clock, struct serializer *serializer);
