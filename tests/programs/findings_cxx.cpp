// Short-lived blocks that the standard library allocates for two functions of the program.
#include <map>
#include <string>
#include <vector>

namespace shop {

struct Cart {
    std::map<std::string, int> items;

    __attribute__((noinline)) size_t render_labels() const {
        std::vector<std::string> labels;
        for (const auto &item : items)
            labels.emplace_back(item.first + " x " + std::to_string(item.second));
        return labels.size();
    }
};

template <typename Count> __attribute__((noinline)) void stock(Cart &cart, Count count) {
    for (Count i = 0; i < count; i++)
        cart.items["an item with a long name " + std::to_string(i)] = i;
}

} // namespace shop

int main() {
    shop::Cart cart;
    shop::stock(cart, 20);
    size_t labels = 0;
    for (int i = 0; i < 500; i++)
        labels += cart.render_labels();
    return labels != 10000;
}
