/* C's relaxed, release and acquire atomics, for spin, which is sequentially consistent by itself.
 *
 * Each location keeps every value that was stored to it. A thread's view is the oldest value of
 * each location that it may still read; a load picks any value from there on. A release store
 * attaches the thread's view to its value, and an acquire load of that value merges it.
 *
 * Not modelled: a load that reads from a store that is later in the execution, and two threads'
 * unordered plain stores to one location. The includer defines THREAD_COUNT, LOCATION_COUNT and
 * HISTORY_LENGTH. A thread's index is its _pid. Every location starts as 0. */
#define memory_order_relaxed 0
#define memory_order_acquire 1
#define memory_order_release 2
#include "memory_orders.h"

byte latest[LOCATION_COUNT];
byte values[LOCATION_COUNT * HISTORY_LENGTH];
byte attached_views[LOCATION_COUNT * HISTORY_LENGTH * LOCATION_COUNT];
byte views[THREAD_COUNT * LOCATION_COUNT];
hidden byte other;

#define VIEW(location) views[_pid * LOCATION_COUNT + (location)]
#define VERSION(location) ((location) * HISTORY_LENGTH + VIEW(location))
#define ATTACHED(location, index) attached_views[VERSION(location) * LOCATION_COUNT + (index)]
#define RAISE(target, value) target = ((value) > target -> (value) : target)
#define FOR_EACH_LOCATION for (other : 0 .. LOCATION_COUNT - 1)

/* An acquire fence after a relaxed load of `location`. */
inline apply_acquire(location, order) {
    d_step {
        FOR_EACH_LOCATION {
            RAISE(VIEW(other), (order == memory_order_acquire -> ATTACHED(location, other) : 0))
        };
        skip
    }
}

inline load(result, location, order) {
    atomic {
        do
        :: VIEW(location) < latest[location] -> VIEW(location)++
        :: true -> break
        od;
        result = values[VERSION(location)];
        apply_acquire(location, order)
    }
}

inline store(location, value, order) {
    d_step {
        latest[location]++;
        assert(latest[location] < HISTORY_LENGTH);
        VIEW(location) = latest[location];
        values[VERSION(location)] = value;
        FOR_EACH_LOCATION {
            ATTACHED(location, other) = (order == memory_order_release -> VIEW(other) : 0)
        };
        skip
    }
}

/* Reads the latest value into `result` and stores `value`, which may refer to `result`. It
 * continues a release sequence. */
inline modify(result, location, value, order) {
    d_step {
        VIEW(location) = latest[location];
        result = values[VERSION(location)];
        apply_acquire(location, order);
        store(location, value, order);
        FOR_EACH_LOCATION {
            RAISE(ATTACHED(location, other), ATTACHED(location, other - LOCATION_COUNT))
        };
        skip
    }
}

/* Memory that is not atomic. It is a data race if the previous access, by any thread, does not
 * happen before this one. So a read counts as a store of the same value. */
inline write_plain(location, value) {
    d_step {
        assert(VIEW(location) == latest[location]);
        store(location, value, memory_order_relaxed)
    }
}

inline expect_plain(location, value) {
    d_step {
        assert(values[VERSION(location)] == value);
        write_plain(location, value)
    }
}
