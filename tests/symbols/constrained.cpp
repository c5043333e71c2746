// Templates whose constraints are part of their mangled names: one called, one inlined.
#include <concepts>
#include <cstdlib>

void *volatile last_block;

namespace shop {

template <std::integral Count> [[gnu::always_inline]] inline void allocate(Count bytes) {
    last_block = std::malloc(bytes);
}

template <std::integral Count>
    requires(sizeof(Count) > 2)
[[gnu::noinline]] void reserve(Count bytes) {
    allocate(bytes);
}

} // namespace shop

int main(int argc, char **) {
    shop::reserve(999 + argc);
}
