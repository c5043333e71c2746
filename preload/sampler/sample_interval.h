/* Exponentially distributed sample intervals, in integer arithmetic: a hook must not raise the
 * application's floating-point flags, nor depend on its rounding mode. */
#pragma once
#include <stdint.h>

static inline uint64_t generate_random(uint64_t *state) {
    *state += 0xa0761d6478bd642fULL;
    __uint128_t product = (__uint128_t)*state * (*state ^ 0xe7037ed1a0b428dbULL);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* -ln(uniform / 2^64), with 32 bits after the point; good to about 1e-6. */
static inline uint64_t compute_negative_log(uint64_t uniform) {
    const uint64_t one = 1ULL << 32;
    const uint64_t ln_2 = 0xb17217f8;
    int exponent = __builtin_clzll(uniform | 1);
    uint64_t fraction = (uniform | 1) << exponent >> 32; /* from a half to one */
    /* -ln x = 2 atanh z, where z = (1 - x) / (1 + x) is at most a third. */
    uint64_t z = ((one - fraction) << 32) / (one + fraction);
    uint64_t square = z * z >> 32;
    uint64_t series = one / 7 + (square * (one / 9) >> 32);
    series = one / 5 + (square * series >> 32);
    series = one / 3 + (square * series >> 32);
    series = one + (square * series >> 32);
    return (uint64_t)exponent * ln_2 + (z * series >> 31);
}

/* At least 1. A block of S bytes reaches it with probability 1 - exp(-S / mean). */
static inline uint64_t sample_interval_draw(uint64_t *state, uint64_t mean_bytes) {
    return (uint64_t)((__uint128_t)compute_negative_log(generate_random(state)) * mean_bytes >>
                      32) +
           1;
}
