/* A weight is the estimate of one metric, with its variance. Conversions and formatting. */
#pragma once
#include "shared/core/units.h"
#include "shared/pipeline/profile.h"

struct weight {
    double value;
    double variance; /* 0 when exact */
};

static inline void weight_add(struct weight *sum, struct weight part) {
    sum->value += part.value;
    sum->variance += part.variance;
}

static inline struct weight weight_from_bytes(const struct estimate *estimate) {
    return (struct weight){estimate->bytes, estimate->variance};
}

struct weight weight_from_count(const struct estimate *estimate);
struct weight weight_from_stats(const struct allocation_stats *stats, enum metric metric);

/* The value of a metric, indexed by allocation context. The caller frees it with array_free. */
typedef ARRAY(struct weight) context_weights;
context_weights weight_list_by_context(const struct profile *profile, enum metric metric);

/* Returns the margin of error: half the width of the 95% confidence interval. */
double weight_get_margin(struct weight weight);
/* A value in the metric's unit: "7.8 MiB", "2,000", "1.50 s". */
struct formatted_value weight_format_value(double value, enum metric metric);
/* "±3%", or "" when exact. */
struct formatted_value weight_format_margin(struct weight weight);
/* The value and its margin: "7.8 MiB ±3%". */
struct formatted_value weight_format_estimate(struct weight weight, enum metric metric);
/* "52%", "<1%". */
struct formatted_value weight_format_percent(double part, double total);
/* Returns the name of `metric` for a heading: "live bytes". */
const char *weight_get_metric_title(enum metric metric);
