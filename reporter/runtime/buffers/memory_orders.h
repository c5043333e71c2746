/* The memory orders that the lock-free buffers depend on, each release beside its acquire. The
 * models in tests/models include this file, and must fail if any one of them is relaxed. So it may
 * contain only macros. */
#pragma once

/* A ring's `end`: the reader sees whole records. */
#define ORDER_COMMIT_RECORD memory_order_release
#define ORDER_READ_RECORDS memory_order_acquire

/* A channel's `newest`: the reader sees the new segment's header, and the previous segment's final
 * `end`, records and `next`. */
#define ORDER_ADD_SEGMENT memory_order_release
#define ORDER_READ_NEWEST_SEGMENT memory_order_acquire

/* The journal's free list: the reader has finished with a segment before a writer overwrites it. */
#define ORDER_FREE_SEGMENT memory_order_release
#define ORDER_REUSE_SEGMENT memory_order_acquire

/* A link to a leaf or table of the sample map: a lookup sees the table's slots and its own link. */
#define ORDER_ADD_TABLE memory_order_release
#define ORDER_FIND_TABLE memory_order_acquire

/* A thread's `activity`: during a pause, the reporter sees all that the thread's last hook changed,
 * and that hook reads nothing more. The second is a fence, after the kernel has read the word. */
#define ORDER_LEAVE_HOOK memory_order_release
#define ORDER_CHECK_QUIESCENCE memory_order_acquire
