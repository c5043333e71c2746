// Threads that hand blocks to each other: producers build messages, a consumer indexes and drops
// them, so most blocks are freed by a thread that did not allocate them.
//
// usage: handoff [messages per producer] [producers]
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace {

struct Message {
    std::string topic;
    std::map<std::string, std::string> headers;
    std::vector<char> body;
};
using Batch = std::vector<std::shared_ptr<Message>>;

class Channel {
  public:
    void send(Batch batch) {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [this] { return batches.size() < 8; });
        batches.push_back(std::move(batch));
        changed.notify_all();
    }

    Batch receive() {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [this] { return !batches.empty(); });
        Batch batch = std::move(batches.front());
        batches.pop_front();
        changed.notify_all();
        return batch;
    }

  private:
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Batch> batches;
};

void produce(Channel &channel, long count) {
    Batch batch;
    for (long i = 0; i < count; i++) {
        auto message = std::make_shared<Message>();
        message->topic = "warehouse/orders/region-" + std::to_string(i * 7919 % 5000);
        for (long header = 0; header <= i % 3; header++)
            message->headers["x-forwarded-header-" + std::to_string(header)] = message->topic;
        message->body.resize(static_cast<size_t>(32 + i * 31 % 700));
        batch.push_back(std::move(message));
        if (batch.size() == 512 || i + 1 == count) {
            channel.send(std::move(batch));
            batch = Batch();
        }
    }
}

} // namespace

int main(int argc, char **argv) {
    long count = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 150000;
    long producers = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 2;
    Channel channel;
    std::vector<std::thread> threads(static_cast<size_t>(producers));
    for (auto &thread : threads)
        thread = std::thread(produce, std::ref(channel), count);
    std::unordered_map<std::string, std::shared_ptr<Message>> latest;
    for (long received = 0; received < count * producers;)
        for (const auto &message : channel.receive()) {
            latest[message->topic] = message;
            received++;
        }
    for (auto &thread : threads)
        thread.join();
    std::printf("%zu\n", latest.size());
}
