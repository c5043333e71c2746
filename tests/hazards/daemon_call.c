/* The leak is made just before daemon(), and the daemon itself records nothing. */
#include "hazard_support.h"

int main(void) {
    inject_leak();
    print_text("ok\n");
    CHECK(daemon(0, 0) == 0);
    _exit(0);
}
