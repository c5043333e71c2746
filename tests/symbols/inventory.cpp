// Allocates in code that is inlined from the standard library.
#include <vector>

std::vector<int> *volatile stock;

[[gnu::noinline]] void grow_stock(unsigned count) {
    stock = new std::vector<int>(count); /* in grow_stock */
}

int main(int argc, char **) {
    grow_stock(2500 * argc);
}
