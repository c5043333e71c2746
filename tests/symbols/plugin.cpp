// A library for loader.c, with an exported C++ function. Build it without optimization.
#include <cstdlib>

#ifndef SECOND
#define NAMESPACE first
constexpr size_t BLOCK_BYTES = 5001;
#else
#define NAMESPACE other
constexpr size_t BLOCK_BYTES = 5002;
#endif

static void *volatile table;

namespace NAMESPACE {
void fill_table() {
    table = malloc(BLOCK_BYTES); /* in fill_table */
}
} // namespace NAMESPACE

extern "C" void plugin_start() {
    NAMESPACE::fill_table();
}
