/* Relocation of the instructions of the processor that runs the test. */
#ifdef __x86_64__
#include "tests/unit/runtime/arch/x86_64/code_patch_cases.h"
#else
#include "tests/unit/runtime/arch/aarch64/code_patch_cases.h"
#endif

int main(void) {
    return run_cases();
}
