// Leaks from the kinds of C++ function whose names are hard to get right.
#include <cstdlib>
#include <string>

void *volatile last_block;

#define INLINED __attribute__((always_inline))
#define NOT_INLINED __attribute__((noinline))

namespace shop {
namespace {
struct Cart {
    struct Line;
};
struct Cart::Line {
    static INLINED void grow(size_t bytes) {
        last_block = std::malloc(bytes); /* in grow */
    }
};
} // namespace

template <typename Item> struct Shelf {
    NOT_INLINED void stock(size_t bytes) const {
        Cart::Line::grow(bytes); /* in stock */
    }
};

NOT_INLINED std::string label(size_t bytes) {
    last_block = std::malloc(bytes); /* in label */
    return {};
}
} // namespace shop

int main(int argc, char **) {
    size_t extra = static_cast<size_t>(argc) - 1;
    shop::Shelf<int>().stock(1000 + extra);
    shop::label(2000 + extra);
    auto restock = [extra]() NOT_INLINED {
        last_block = std::malloc(3000 + extra); /* in lambda */
    };
    restock();
}
