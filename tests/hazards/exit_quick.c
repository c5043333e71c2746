/* Ends through quick_exit, whose handler makes the leak. */
#include "hazard_support.h"

int main(void) {
    CHECK(at_quick_exit(inject_leak) == 0);
    print_text("ok\n");
    quick_exit(4);
}
