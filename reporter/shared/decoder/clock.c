#include "shared/decoder/clock.h"

#include "shared/core/event.h"
#include "shared/encoding/format.h"

/* The frequency is measured over seconds, not since the start: a machine may sleep or migrate. */
constexpr uint64_t CALIBRATION_PERIOD_NS = 2'000'000'000;

void clock_init(struct clock_calibration *clock, uint64_t start_timestamp) {
    *clock = (struct clock_calibration){start_timestamp, {start_timestamp}, {start_timestamp}, 1};
}

void clock_add_sample(struct clock_calibration *clock, struct clock_sample sample) {
    struct clock_sample previous = clock->previous;
    if (sample.time_ns > previous.time_ns && sample.timestamp > previous.timestamp)
        clock->timestamps_per_ns = (double)(sample.timestamp - previous.timestamp) /
                                   (double)(sample.time_ns - previous.time_ns);
    if (clock->latest.time_ns - previous.time_ns > CALIBRATION_PERIOD_NS)
        clock->previous = clock->latest;
    clock->latest = sample;
}

void clock_extrapolate(struct clock_calibration *clock, uint64_t timestamp) {
    if (timestamp <= clock->latest.timestamp)
        return;
    clock->latest.time_ns += clock_get_duration_ns(clock, timestamp - clock->latest.timestamp);
    clock->latest.timestamp = timestamp;
}

uint64_t clock_get_tick_ns(const struct clock_calibration *clock, uint64_t timestamp,
                           uint64_t *next_tick_timestamp) {
    struct clock_sample latest = clock->latest;
    uint64_t age_ns = timestamp < latest.timestamp
                          ? clock_get_duration_ns(clock, latest.timestamp - timestamp)
                          : 0;
    uint64_t time_ns = latest.time_ns > age_ns ? latest.time_ns - age_ns : 0;
    *next_tick_timestamp =
        timestamp + (uint64_t)((double)(TICK_NS - time_ns % TICK_NS) * clock->timestamps_per_ns);
    return round_down_to_tick(time_ns);
}

uint64_t clock_get_duration_ns(const struct clock_calibration *clock, uint64_t timestamp_count) {
    double duration_ns = (double)(int64_t)(timestamp_count & INT64_MAX) / clock->timestamps_per_ns;
    return (uint64_t)(int64_t)(duration_ns < 0x1p60 ? duration_ns : 0x1p60);
}

void clock_serialize(struct clock_calibration *clock, struct serializer *serializer) {
    SERIALIZE(serializer, clock->start_timestamp);
    SERIALIZE(serializer, clock->latest.timestamp);
    SERIALIZE_AT_MOST(serializer, clock->latest.time_ns, TIME_LIMIT_NS / 2);
    serialize_real(serializer, &clock->timestamps_per_ns);
    serializer->failed |= clock->timestamps_per_ns <= 0 || clock->timestamps_per_ns > 1e12;
}
