/* Compares the sampler's integer logarithm, and the weights of its samples, with libm. */
#include "preload/sampler/sample_interval.h"
#include "shared/core/estimate.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void integer_logarithm_matches_libm(void **) {
    uint64_t random = 1;
    for (int i = 0; i < 100000; i++) {
        uint64_t uniform = generate_random(&random) >> i % 60 | 1;
        double exact = -log(ldexp((double)uniform, -64));
        assert_true(fabs(ldexp((double)compute_negative_log(uniform), -32) - exact) < 3e-6);
    }
}

static void sample_probability_matches_the_weight(void **) {
    enum { DRAWS = 400000 };
    static const uint64_t cases[][2] = {{1, 2}, {16, 4096}, {4096, 4096}, {200000, 65536}};
    uint64_t random = 2;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint64_t size = cases[i][0], rate = cases[i][1], hits = 0;
        for (int draw = 0; draw < DRAWS; draw++)
            hits += size >= sample_interval_draw(&random, rate);
        double probability = -expm1(-(double)size / (double)rate);
        assert_true(fabs((double)hits - DRAWS * probability) <
                    4 * sqrt(DRAWS * probability * (1 - probability)));
        struct estimate estimate =
            estimate_block(&(struct block){.size = size}, &(struct allocation_context){rate});
        assert_true(fabs(estimate.bytes - (double)size / probability) <= 1.0 / 256);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(integer_logarithm_matches_libm),
                                       cmocka_unit_test(sample_probability_matches_the_weight)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
