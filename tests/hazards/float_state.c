/* Unmasks every floating-point exception, and looks for symbols that only other allocators and
 * libraries have. A hook must raise none of the first, and a tracer must add none of the second. */
#include "hazard_support.h"

/* <fenv.h> would link libm, whose symbols must be absent. Few aarch64 processors can trap, so there
 * the exception flags reveal any arithmetic. */
static void unmask_fp_exceptions(void) {
#ifdef __aarch64__
    const uint64_t all_traps_and_rounding_up = 0x409f00;
    __asm__ volatile("msr fpcr, %0; msr fpsr, xzr" : : "r"(all_traps_and_rounding_up));
#else
    __builtin_ia32_ldmxcsr(0);
#endif
}

static uint64_t read_fp_state(void) {
#ifdef __aarch64__
    uint64_t control, status;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(control), "=r"(status));
    return control << 32 | status;
#else
    return __builtin_ia32_stmxcsr();
#endif
}

extern void *mallocx(size_t size, int flags) __attribute__((weak));

int main(void) {
    static const char *const absent[] = {"mallocx", "sdallocx", "_Znwm",         "tc_malloc",
                                         "deflate", "exp",      "_Unwind_Resume"};
    CHECK(mallocx == NULL);
    for (int i = 0; i < COUNT_OF(absent); i++)
        CHECK(dlsym(RTLD_DEFAULT, absent[i]) == NULL);
    unmask_fp_exceptions();
    uint64_t expected_state = read_fp_state();
    allocate_and_free(100000);
    inject_leak();
    CHECK(read_fp_state() == expected_state);
    print_text("ok\n");
    return 0;
}
