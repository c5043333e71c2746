// One unit of the large C++ program whose frames are named: heavy on templates and inlining. The
// build links many private copies of it, each of which runs before main.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

template <typename Key> size_t index_words(const std::vector<std::string> &words) {
    std::map<Key, std::vector<std::string>> by_length;
    std::unordered_map<std::string, std::shared_ptr<std::set<Key>>> lengths;
    std::vector<std::function<size_t()>> deferred;
    for (const auto &word : words) {
        by_length[static_cast<Key>(word.size())].push_back(word + word);
        lengths[word] = std::make_shared<std::set<Key>>(std::set<Key>{1, 2});
        deferred.emplace_back([word] { return (word + " and something longer").size(); });
    }
    for (auto &group : by_length)
        std::stable_sort(group.second.begin(), group.second.end(),
                         [](const std::string &a, const std::string &b) { return a + b < b + a; });
    return deferred.back()() + lengths.size();
}

__attribute__((constructor)) void run_unit() {
    std::ostringstream text;
    for (int i = 0; i < 12; i++)
        text << "item" << i * 37 << "@example-" << i << ".org, ";
    std::string all = text.str();
    std::regex address("([a-z]+[0-9]{1,4})@(?:\\w|-)+\\.(org|net)\\b", std::regex::icase);
    std::vector<std::string> words(std::sregex_token_iterator(all.begin(), all.end(), address), {});
    text << index_words<int>(words) << index_words<long>(words) << index_words<double>(words)
         << std::regex_replace(all, address, "$2:$1");
}

} // namespace
