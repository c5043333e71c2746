/* A known heap in an allocator whose C functions start with PREFIX. Each scenario has its own block
 * size. With an argument, it instead allocates 270 MB and prints the allocator's own total. */
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <pthread.h>

#define PASTE(prefix, name) prefix##name
#define EXPAND_AND_PASTE(prefix, name) PASTE(prefix, name)
#define API(name) EXPAND_AND_PASTE(PREFIX, name)

extern "C" {
/* NOLINTBEGIN(readability-redundant-declaration,bugprone-reserved-identifier) */
void *API(malloc)(size_t) noexcept;
void *API(calloc)(size_t, size_t) noexcept;
void *API(realloc)(void *, size_t) noexcept;
int API(posix_memalign)(void **, size_t, size_t) noexcept;
void API(free)(void *) noexcept;
[[gnu::weak]] void *API(mallocx)(size_t, int);
[[gnu::weak]] void *API(rallocx)(void *, size_t, int);
[[gnu::weak]] size_t API(xallocx)(void *, size_t, size_t, int);
[[gnu::weak]] void API(sdallocx)(void *, size_t, int);
[[gnu::weak]] int API(mallctl)(const char *, void *, size_t *, void *, size_t);
[[gnu::weak]] size_t API(malloc_usable_size)(void *) noexcept;
[[gnu::weak]] int MallocExtension_GetNumericProperty(const char *, size_t *);
/* NOLINTEND(readability-redundant-declaration,bugprone-reserved-identifier) */
}

enum { BLOCK_COUNT = 100 };
static void *volatile live_blocks[16 * BLOCK_COUNT], *reserve;
static size_t live_count;

/* Allocates 100 blocks, and frees 60 of them. */
template <typename Allocate, typename Free>
[[gnu::noinline]] static void run_scenario(Allocate allocate, Free release) {
    for (int i = 0; i < BLOCK_COUNT; i++) {
        void *block = allocate();
        if (i < 60)
            release(block);
        else
            live_blocks[live_count++] = block;
    }
}

static void *run_thread(void *) {
    run_scenario([] { return API(malloc)(1010); }, API(free));
    return nullptr;
}

static void release_reserve() {
    API(free)(reserve);
    std::set_new_handler(nullptr);
}

static bool fails_with_exception() {
    reserve = API(malloc)(2001);
    std::set_new_handler(release_reserve);
    try {
        live_blocks[0] = operator new(SIZE_MAX / 4);
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

/* Its frame is far below that of the call which threw. */
[[gnu::noinline]] static void *allocate_in_deep_frame() {
    volatile char padding[4096];
    padding[0] = 0;
    void *block = API(malloc)(1001);
    return padding[0] ? nullptr : block;
}

[[gnu::noinline]] static void leak_block() {
    memset(API(malloc)(3001), 1, 3001);
    /* The only pointer to the second block lies beyond the size requested for the first. */
    void **holder = static_cast<void **>(API(malloc)(65));
    live_blocks[live_count++] = static_cast<void *>(holder);
    size_t word_count = API(malloc_usable_size) ? API(malloc_usable_size)(holder) / 8 : 8;
    holder[word_count - 1] = API(malloc)(3002);
}

static void run_scenarios() {
    constexpr std::align_val_t ALIGNMENT{256};
    run_scenario(allocate_in_deep_frame, API(free));
    run_scenario([] { return API(calloc)(2, 501); }, API(free));
    run_scenario([] { return API(realloc)(API(malloc)(10), 1003); }, API(free));
    run_scenario(
        [] {
            void *block = nullptr;
            return API(posix_memalign)(&block, 512, 1004) == 0 ? block : nullptr;
        },
        API(free));
    run_scenario([] { return operator new(1005); },
                 [](void *block) { operator delete(block, 1005); });
    run_scenario([] { return operator new[](1006, std::nothrow); },
                 [](void *block) { operator delete[](block); });
    run_scenario([] { return operator new(1280, ALIGNMENT); },
                 [](void *block) { operator delete(block, 1280, ALIGNMENT); });
    /* These may be glibc's. */
    run_scenario([] { return malloc(1008); }, free);
    run_scenario([] { return reallocarray(malloc(10), 1, 1009); }, free);
    pthread_t thread;
    pthread_create(&thread, nullptr, run_thread, nullptr);
    pthread_join(thread, nullptr);
    if (API(mallocx))
        run_scenario([] { return API(rallocx)(API(mallocx)(10, 0), 1011, 0); },
                     [](void *block) { API(sdallocx)(block, API(xallocx)(block, 1011, 0, 0), 0); });
}

static size_t read_allocated_bytes() {
    size_t bytes = 0, length = sizeof bytes;
    if (API(mallctl))
        API(mallctl)("thread.allocated", &bytes, &length, nullptr, 0);
    else if (MallocExtension_GetNumericProperty)
        MallocExtension_GetNumericProperty("generic.current_allocated_bytes", &bytes);
    return bytes;
}

int main(int argument_count, char **) {
    if (argument_count > 1) {
        for (size_t i = 0; i < 100'000; i++)
            live_blocks[0] = API(malloc)(size_t{256} << i % 6);
        printf("%zu\n", read_allocated_bytes());
        return 0;
    }
    leak_block();
    if (!fails_with_exception())
        return 1;
    run_scenarios();
}
