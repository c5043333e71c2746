#include "tool/trace/read_ahead.h"

#include <pthread.h>
#include <sched.h>

/* A wakeup is expensive, so a thread that waits is signaled only when half of the queue is ready.
 */
enum { QUEUE_BATCHES = 16, WAKEUP_BATCHES = QUEUE_BATCHES / 2, BATCH_EVENTS = 4096 };

struct read_ahead {
    struct event_reader reader; /* a copy, so that it shares no cache line with the caller's data */
    struct event_reader *original;
    struct packed_batch batches[QUEUE_BATCHES];
    pthread_t thread;

    pthread_mutex_t lock;   /* protects the fields below */
    pthread_cond_t changed; /* at most one of the two threads waits */
    size_t written_count, released_count, read_count;
    bool is_finished; /* either thread has stopped */
};

/* Publishes `written_count` batches. Returns false if the consumer has stopped. */
static bool wait_for_free_batch(struct read_ahead *queue, size_t written_count) {
    pthread_mutex_lock(&queue->lock);
    queue->written_count = written_count;
    bool should_signal = written_count - queue->released_count == WAKEUP_BATCHES;
    while (!queue->is_finished && written_count - queue->released_count == QUEUE_BATCHES)
        pthread_cond_wait(&queue->changed, &queue->lock);
    bool is_finished = queue->is_finished;
    pthread_mutex_unlock(&queue->lock);
    if (should_signal)
        pthread_cond_signal(&queue->changed);
    return !is_finished;
}

static void finish_queue(struct read_ahead *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->is_finished = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
}

static void *decode_batches(void *argument) {
    struct read_ahead *queue = argument;
    for (size_t count = 0;
         wait_for_free_batch(queue, count) &&
         event_reader_read_packed(&queue->reader, &queue->batches[count % QUEUE_BATCHES],
                                  BATCH_EVENTS);)
        count++;
    finish_queue(queue);
    return nullptr;
}

static bool has_several_processors(void) {
    cpu_set_t processors;
    return sched_getaffinity(0, sizeof processors, &processors) != 0 || CPU_COUNT(&processors) > 1;
}

struct read_ahead *read_ahead_start(struct event_reader *reader) {
    if (!has_several_processors())
        return nullptr;
    struct read_ahead *queue = memory_allocate(sizeof *queue);
    *queue = (struct read_ahead){*reader, reader, .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&queue->thread, nullptr, decode_batches, queue) == 0)
        return queue;
    memory_free(queue);
    return nullptr;
}

const struct packed_batch *read_ahead_get_batch(struct read_ahead *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->released_count = queue->read_count;
    bool should_signal = queue->written_count - queue->released_count == WAKEUP_BATCHES;
    while (!queue->is_finished && queue->written_count == queue->read_count)
        pthread_cond_wait(&queue->changed, &queue->lock);
    const struct packed_batch *batch = queue->read_count < queue->written_count
                                           ? &queue->batches[queue->read_count++ % QUEUE_BATCHES]
                                           : nullptr;
    pthread_mutex_unlock(&queue->lock);
    if (should_signal)
        pthread_cond_signal(&queue->changed);
    return batch;
}

void read_ahead_stop(struct read_ahead *queue) {
    if (!queue)
        return;
    finish_queue(queue);
    pthread_join(queue->thread, nullptr);
    *queue->original = queue->reader;
    for (size_t i = 0; i < QUEUE_BATCHES; i++)
        packed_batch_free(&queue->batches[i]);
    memory_free(queue);
}
