// Each function makes 100 blocks of 1024 bytes through one entry point, and frees 60 of them.
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <new>

#define USER extern "C" __attribute__((noinline))

enum { BYTES = 1024 };
static void *volatile blocks[100];
static const auto aligned = std::align_val_t(256);
extern "C" void *mallocx(size_t, int) __attribute__((weak));
extern "C" void *rallocx(void *, size_t, int) __attribute__((weak));

#define EXERCISE(name, make, drop)     \
    USER void name() {                 \
        for (auto &block : blocks)     \
            block = make;              \
        for (int i = 0; i < 60; i++) { \
            void *block = blocks[i];   \
            drop;                      \
        }                              \
    }

static void (*sized_free)(void *, size_t, int);

EXERCISE(by_malloc, malloc(BYTES), free(block))
EXERCISE(by_new, operator new(BYTES), operator delete(block, BYTES))
EXERCISE(by_array, operator new[](BYTES, std::nothrow), operator delete[](block))
EXERCISE(by_aligned, operator new(BYTES, aligned), operator delete(block, BYTES, aligned))
EXERCISE(by_mallocx, mallocx(BYTES, 0), sized_free(block, BYTES, 0))
EXERCISE(by_rallocx, rallocx(mallocx(BYTES / 2, 0), BYTES, 0), free(block))

int main() {
    by_malloc();
    by_new();
    by_array();
    by_aligned();
    sized_free = reinterpret_cast<decltype(sized_free)>(dlsym(RTLD_DEFAULT, "sdallocx"));
    if ((mallocx != nullptr) != (sized_free != nullptr))
        return 1;
    if (mallocx) {
        by_mallocx();
        by_rallocx();
    }
    puts(mallocx ? "jemalloc" : "another");
}
