/* The arena, mutexes, sample map and request channel, linked as they are in the library. The unit
 * tests cannot hold these, because they link another implementation of memory.h. */
#include "preload/sampler/sample_interval.h"
#include "runtime/base/arena.h"
#include "runtime/base/mutex.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/safe_memory.h"
#include "runtime/base/timeouts.h"
#include "runtime/buffers/sample_map.h"
#include "runtime/threads/request_channel.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static void add_mapping_bytes(void *total, uintptr_t, size_t bytes) {
    *(size_t *)total += bytes;
}

static size_t get_mapped_bytes(void) {
    size_t total = 0;
    arena_visit_mappings(add_mapping_bytes, &total);
    return total;
}

static void fork_and_unmap(void *pages, uintptr_t, size_t) {
    if (fork() != 0)
        return;
    arena_after_fork();
    arena_unmap(((void **)pages)[2]);
    arena_unmap(((void **)pages)[1]);
    _exit(get_mapped_bytes() != 2 * PAGE_BYTES);
}

static void a_fork_during_a_visit_inherits_a_usable_mapping_list(void **) {
    void *pages[3] = {arena_map(1), arena_map(1), arena_map(1)};
    arena_visit_mappings(fork_and_unmap, pages);
    int success_count = 0;
    for (int status; wait(&status) > 0;)
        success_count += status == 0;
    assert_int_equal(success_count, 3);
}

static void a_stack_has_a_guard_page(void **) {
    uintptr_t stack = (uintptr_t)arena_map_stack(PAGE_BYTES);
    assert_true(is_address_readable(stack) && is_address_readable(stack + PAGE_BYTES - 8));
    assert_false(is_address_readable(stack - 8));
}

static volatile sig_atomic_t signal_count;

static void count_signal(int) {
    signal_count++;
}

static void signals_are_deferred_until_the_last_unlock(void **) {
    struct mutex outer = {RANK_SESSION}, inner = {RANK_CALL_SITES};
    signal(SIGUSR1, count_signal);
    mutex_lock(&outer);
    assert_true(mutex_try_lock(&inner));
    raise(SIGUSR1);
    assert_false(mutex_lock_with_timeout(&inner, 10));
    mutex_unlock(&outer);
    assert_int_equal(signal_count, 0);
    mutex_unlock(&inner);
    assert_int_equal(signal_count, 1);
}

static struct mutex reserved_mutex = {RANK_SESSION};

static void *lock_and_unlock(void *timeout_ms) {
    if (!mutex_lock_with_timeout(&reserved_mutex, (unsigned)(uintptr_t)timeout_ms))
        return nullptr;
    mutex_unlock(&reserved_mutex);
    return &reserved_mutex;
}

static bool can_another_thread_lock(uintptr_t timeout_ms) {
    pthread_t thread;
    void *result = nullptr;
    pthread_create(&thread, nullptr, lock_and_unlock, (void *)timeout_ms);
    pthread_join(thread, &result);
    return result;
}

static void a_reservation_excludes_other_threads_until_it_times_out(void **) {
    mutex_lock(&reserved_mutex);
    mutex_unlock_and_reserve(&reserved_mutex);
    assert_non_null(lock_and_unlock(nullptr));
    assert_false(can_another_thread_lock(10));
    mutex_cancel_reservation(&reserved_mutex);
    assert_true(can_another_thread_lock(0));
    mutex_lock(&reserved_mutex);
    mutex_unlock_and_reserve(&reserved_mutex);
    assert_true(can_another_thread_lock(FORK_RESERVATION_TIMEOUT_MS));
    assert_true(can_another_thread_lock(0));
}

/* Thousands of waiters that each woke up often would starve the holder. */
static void a_waiter_sleeps_instead_of_polling(void **) {
    struct mutex mutex = {RANK_SESSION};
    struct rusage before, after;
    mutex_lock(&mutex);
    getrusage(RUSAGE_THREAD, &before);
    assert_false(mutex_lock_with_timeout(&mutex, 200));
    getrusage(RUSAGE_THREAD, &after);
    mutex_unlock(&mutex);
    assert_in_range(after.ru_nvcsw - before.ru_nvcsw, 1, 6);
}

static void the_sample_map_holds_every_address_of_a_region(void **) {
    static struct sample_map map;
    const uintptr_t base = 1ULL << 40, count = 1 << SAMPLE_REGION_SHIFT;
    for (uintptr_t i = 0; i < count; i++)
        assert_int_equal(sample_map_insert(&map, base + i, i + 1), 0);
    for (uintptr_t i = 0; i < count; i++)
        assert_int_equal(sample_map_insert(&map, base + i, i + 2), i + 1);
    for (uintptr_t i = 0; i < count; i++) {
        assert_int_equal(sample_map_find(&map, base + i), i + 2);
        assert_int_equal(sample_map_remove(&map, base + i), i + 2);
    }
    for (uintptr_t i = 0; i < count; i++)
        assert_int_equal(sample_map_find(&map, base + i), 0);
}

/* Addresses that are 4 GiB apart share a count, which saturates at 255. */
static void the_sample_filter_has_no_false_negatives(void **) {
    for (uintptr_t count = 254; count <= 257; count++) {
        const uintptr_t base = (1ULL << 41) + (count << SAMPLE_CELL_SHIFT);
        assert_false(sample_filter_may_contain(base));
        for (uintptr_t i = 0; i < count; i++)
            assert_int_equal(sample_map_insert(&sampled_blocks, base + i + (i % 3 << 32), 1), 0);
        for (uintptr_t i = 0; i < count; i++) {
            assert_true(sample_filter_may_contain(base + i + (i % 3 << 32)));
            assert_int_equal(sample_map_remove(&sampled_blocks, base + i + (i % 3 << 32)), 1);
        }
        assert_int_equal(sample_filter_may_contain(base), count > 254);
    }
}

/* A heap of 64 MiB sampled at 64K, whose samples are all replaced 1000 times. */
static void the_sample_map_stays_small_under_churn(void **) {
    enum { HEAP_BYTES = 64 << 20, SAMPLE_COUNT = HEAP_BYTES / (64 << 10) };
    static uintptr_t addresses[SAMPLE_COUNT];
    uint64_t random = 1;
    for (size_t i = 0; i < (size_t)1000 * SAMPLE_COUNT; i++) {
        uintptr_t *address = &addresses[i % SAMPLE_COUNT];
        sample_map_remove(&sampled_blocks, *address);
        *address = (1ULL << 40) + (generate_random(&random) % HEAP_BYTES & -32ULL);
        sample_map_insert(&sampled_blocks, *address, i + 1);
    }
    assert_in_range(sampled_blocks.table_bytes, 0, HEAP_BYTES / 100);
}

static struct request_channel channel = {UINT32_MAX - 1, UINT32_MAX - 1};

/* Advances for three polls, and then either responds or stalls. */
static struct server_progress get_test_progress(void *poll_count) {
    unsigned count = ++*(unsigned *)poll_count;
    if (count == 3)
        request_channel_respond(&channel, channel.request_sequence);
    return (struct server_progress){count < 3 ? count : 3, PROGRESS_POLL_MS};
}

static void a_wait_lasts_only_while_the_server_makes_progress(void **) {
    unsigned poll_count = 0;
    request_channel_send(&channel); /* the next sequence number wraps around */
    assert_true(wait_for_progress(&channel, request_channel_send(&channel), get_test_progress,
                                  &poll_count));
    assert_false(wait_for_progress(&channel, request_channel_send(&channel), get_test_progress,
                                   &poll_count));
    assert_int_equal(poll_count, 5);
}

static void assert_copies_only_readable_bytes(const char *pages) {
    char copy[16] = {};
    uintptr_t end = (uintptr_t)pages + PAGE_BYTES;
    assert_true(safe_memory_copy(copy, end - sizeof copy, sizeof copy));
    assert_memory_equal(copy, pages, sizeof copy);
    assert_false(safe_memory_copy(copy, end - sizeof copy + 1, sizeof copy));
    assert_false(safe_memory_copy(copy, end + PAGE_BYTES, sizeof copy));
    assert_false(safe_memory_copy(copy, 0, sizeof copy));
    assert_false(safe_memory_copy(copy, UINTPTR_MAX - 1, sizeof copy));
}

/* The pages are readable, inaccessible and unmapped. The policy is permanent, so this runs last. */
static void a_safe_copy_never_faults_with_or_without_the_system_call(void **) {
    char *pages = mmap(nullptr, 3UL * PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages, PAGE_BYTES, PROT_READ | PROT_WRITE), 0);
    assert_int_equal(munmap(pages + 2UL * PAGE_BYTES, PAGE_BYTES), 0);
    memset(pages, 'x', PAGE_BYTES);
    tracer.pid = getpid();
    assert_copies_only_readable_bytes(pages);
    seccomp_restrict_policy(SYSCALL_POLICY_COMMON);
    assert_copies_only_readable_bytes(pages);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fork_during_a_visit_inherits_a_usable_mapping_list),
        cmocka_unit_test(a_stack_has_a_guard_page),
        cmocka_unit_test(signals_are_deferred_until_the_last_unlock),
        cmocka_unit_test(a_reservation_excludes_other_threads_until_it_times_out),
        cmocka_unit_test(a_waiter_sleeps_instead_of_polling),
        cmocka_unit_test(the_sample_map_holds_every_address_of_a_region),
        cmocka_unit_test(the_sample_filter_has_no_false_negatives),
        cmocka_unit_test(the_sample_map_stays_small_under_churn),
        cmocka_unit_test(a_wait_lasts_only_while_the_server_makes_progress),
        cmocka_unit_test(a_safe_copy_never_faults_with_or_without_the_system_call)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
