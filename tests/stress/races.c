/* Threads insert addresses into the sample map and remove each other's, and report both through
 * their rings. The reader must see every record once and in order, and every id must be removed
 * from the map exactly once. */
#include "preload/sampler/sample_interval.h"
#include "runtime/buffers/ring.h"
#include "runtime/buffers/sample_map.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREAD_COUNT = 6,
    STEP_COUNT = 40000,
    BLOCK_COUNT = 4096,
    ID_COUNT = THREAD_COUNT * STEP_COUNT + 1,
    SEGMENT_LIMIT = 4
};
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static struct sample_map *const map = &sampled_blocks;
static struct ring rings[THREAD_COUNT];
/* 0 if free; 1 while a thread owns the block; otherwise its sample id plus one. */
static _Atomic uint64_t block_states[BLOCK_COUNT];
static _Atomic int running_count;

/* Addresses at every distance from each other, over a few regions and two leaves. */
static uintptr_t get_block_address(size_t block_index) {
    return (1ULL << 40) - 40000 + block_index * block_index / 200 + block_index;
}

static void write_record(struct ring *ring, enum record_kind kind, uint64_t sequence, uint64_t id) {
    size_t bytes = sizeof(struct value_record) + id % 20 * 8;
    struct value_record *record;
    while (!(record = ring_reserve(ring, bytes)))
        if (ring_get_backlog(ring) >= SEGMENT_LIMIT || !ring_extend(ring, bytes))
            sched_yield();
    *record =
        (struct value_record){{.kind = kind, .bytes = (uint16_t)bytes, .timestamp = sequence}, id};
    ring_commit(ring, &record->head);
}

static void *insert_and_remove(void *argument) {
    struct ring *ring = argument;
    uint64_t first_id = (uint64_t)(ring - rings) * STEP_COUNT + 1, random = first_id, sequence = 0;
    for (uint64_t id = first_id; id < first_id + STEP_COUNT; id++) {
        size_t block_index = generate_random(&random) % (id % 2 ? BLOCK_COUNT : 16);
        uint64_t state = atomic_exchange(&block_states[block_index], 1);
        uintptr_t address = get_block_address(block_index);
        if (state == 0) {
            CHECK(sample_map_remove(map, address) == 0 && sample_map_insert(map, address, id) == 0);
            write_record(ring, RECORD_ALLOC, sequence++, id);
            block_states[block_index] = id + 1;
        } else if (state != 1) {
            CHECK(sample_filter_may_contain(address) &&
                  sample_map_remove(map, address) == state - 1);
            write_record(ring, RECORD_FREE, sequence++, state - 1);
            block_states[block_index] = 0;
        }
    }
    running_count--;
    return nullptr;
}

static void read_rings(signed char *balance) {
    uint64_t sequences[THREAD_COUNT] = {};
    struct record_range ranges[THREAD_COUNT] = {};
    for (bool is_last_pass = false; !is_last_pass; sched_yield()) {
        is_last_pass = running_count == 0;
        for (int i = 0; i < THREAD_COUNT; i++) {
            ring_refresh(&rings[i]);
            while (ring_read(&rings[i], &ranges[i])) {
                const struct record *record = (const struct record *)ranges[i].next;
                CHECK(record->timestamp == sequences[i]++);
                balance[((const struct value_record *)record)->value] +=
                    record->kind == RECORD_ALLOC ? 1 : -1;
                ranges[i].next += record->bytes;
            }
            ring_release(&rings[i]);
        }
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        CHECK(sequences[i] > STEP_COUNT / 4);
}

static void run_stress_test(bool dense) {
    pthread_t threads[THREAD_COUNT];
    signed char *balance = calloc(ID_COUNT, 1);
    map->dense = dense;
    running_count = THREAD_COUNT;
    for (int i = 0; i < THREAD_COUNT; i++)
        CHECK(ring_open(&rings[i]) &&
              pthread_create(&threads[i], nullptr, insert_and_remove, &rings[i]) == 0);
    read_rings(balance);
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], nullptr);
        channel_close(&rings[i].channel);
    }
    for (size_t block_index = 0; block_index < BLOCK_COUNT; block_index++) {
        uint64_t id = sample_map_remove(map, get_block_address(block_index));
        CHECK(id == (block_states[block_index] ? block_states[block_index] - 1 : 0));
        balance[id] -= id != 0;
        block_states[block_index] = 0;
    }
    for (size_t id = 0; id < ID_COUNT; id++)
        CHECK(balance[id] == 0);
    for (size_t block_index = 0; !dense && block_index < BLOCK_COUNT; block_index++)
        CHECK(!sample_filter_may_contain(get_block_address(block_index)));
    free(balance);
}

int main(void) {
    journal_start(-1, 0, 0);
    run_stress_test(false);
    run_stress_test(true);
    return 0;
}
