/* The scenarios in C, in a program that is not position-independent. With no name, lists them. */
#include "scenarios.h"

int main(int count, char **arguments) {
    return run_scenario(count > 1 ? arguments[1] : NULL);
}
