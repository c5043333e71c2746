// C++ containers: one set that globals hold, one that is lost, and a cycle of shared pointers.
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace shop {
struct Store {
    std::map<int, std::string> names;
    std::unordered_map<std::string, std::vector<int>> orders;
    std::deque<std::unique_ptr<long>> queue;
    std::list<std::string> history;
};

struct Partner {
    std::shared_ptr<Partner> other;
    std::string note = std::string(500, 'p');
};

Store *open_store;
std::string *labels;

__attribute__((noinline)) Store *create_store(int count) {
    auto *store = new Store;
    for (int i = 0; i < count; i++) {
        store->names[i] = std::string(40 + i % 50, 'n');
        store->orders["customer number " + std::to_string(i % 70)].push_back(i);
        store->queue.push_back(std::make_unique<long>(i));
        store->history.emplace_back(100, 'h');
    }
    return store;
}

__attribute__((noinline)) void create_cycle() {
    auto first = std::make_shared<Partner>();
    first->other = std::make_shared<Partner>();
    first->other->other = first;
}
} // namespace shop

int main() {
    shop::open_store = shop::create_store(1000);
    // The pointer to an array of objects lies past its count, inside the block.
    shop::labels = new std::string[3]{std::string(99, 'l')};
    shop::create_store(300);
    shop::create_cycle();
}
