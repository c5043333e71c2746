/* sample_map.c. Two threads each insert a block, into a region whose inline slot is taken, where
 * both blocks have the same slot and the same count of the filter. Each then passes its block to
 * the other, through the program's own release and acquire. The free must find the block. */
#define THREAD_COUNT 2
#define LOCATION_COUNT 8
#define HISTORY_LENGTH 6
#include "memory.pml"

/* Thread i's block, and the table that it may add, are numbered i + 1. */
#define BLOCK (_pid + 1)
#define OTHER_BLOCK (2 - _pid)
#define FIRST_LINK 0
#define FILTER_COUNT 1
#define SLOT(table) (1 + table)
#define NEXT_LINK(table) (3 + table)
#define MAILBOX(block) (5 + block)

inline find_slot(block) {
    found = 0;
    empty_table = 0;
    load(table, FIRST_LINK, ORDER_FIND_TABLE);
    do
    :: table == 0 || found -> break
    :: else ->
        load(loaded, SLOT(table), memory_order_relaxed);
        found = (loaded == block -> table : 0);
        empty_table = (loaded == 0 -> table : empty_table);
        /* Not atomic, and constant once the table is published. */
        assert(VIEW(NEXT_LINK(table)) == latest[NEXT_LINK(table)]);
        table = values[VERSION(NEXT_LINK(table))]
    od
}

active [2] proctype application() {
    byte table, loaded, found, empty_table;

    modify(loaded, FILTER_COUNT, loaded + 1, memory_order_relaxed); /* sample_map_insert */
    do
    ::  find_slot(BLOCK);
        assert(!found);
        if
        :: empty_table -> /* a compare-and-swap with 0 */
            modify(loaded, SLOT(empty_table), loaded + !loaded * BLOCK, memory_order_relaxed);
            if
            :: loaded == 0 -> break
            :: else
            fi
        :: else ->
            store(SLOT(BLOCK), BLOCK, memory_order_relaxed);
            atomic { /* the attempt that succeeds */
                write_plain(NEXT_LINK(BLOCK), values[FIRST_LINK * HISTORY_LENGTH + latest[FIRST_LINK]]);
                modify(loaded, FIRST_LINK, BLOCK, ORDER_ADD_TABLE)
            };
            break
        fi
    od;

    store(MAILBOX(BLOCK), true, memory_order_release);
    do
    ::  load(loaded, MAILBOX(OTHER_BLOCK), memory_order_acquire);
        if
        :: loaded -> break
        :: else
        fi
    od;

    load(loaded, FILTER_COUNT, memory_order_relaxed); /* free, and sample_map_remove */
    assert(loaded > 0);
    find_slot(OTHER_BLOCK);
    assert(found);
    store(SLOT(found), 0, memory_order_relaxed);
    modify(loaded, FILTER_COUNT, loaded - 1, memory_order_relaxed)
}
