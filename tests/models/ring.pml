/* ring.c and the journal's free list. A writer fills two segments and then reuses the first. The
 * reader must receive each record once and in order, with no data race. */
#define THREAD_COUNT 2
#define LOCATION_COUNT 10
#define HISTORY_LENGTH 7
#include "memory.pml"

#define RECORD_COUNT 6
#define RECORDS_PER_SEGMENT 2
#define NEWEST 0
#define FREE_LIST 1 /* a segment's index + 1 */
#define END(segment) (2 + segment)
#define NEXT(segment) (4 + segment)
#define DATA(segment, index) (6 + segment * RECORDS_PER_SEGMENT + index)

active proctype writer() {
    byte record, segment, used_count, added = 1;
    for (record : 1 .. RECORD_COUNT) {
        if
        :: used_count == RECORDS_PER_SEGMENT -> /* channel_add_segment */
            if
            :: record > 2 * RECORDS_PER_SEGMENT ->
                latest[FREE_LIST] > 0;
                modify(added, FREE_LIST, 0, ORDER_REUSE_SEGMENT);
                added--
            :: else
            fi;
            store(END(added), 0, memory_order_relaxed);
            store(NEXT(segment), added + 1, memory_order_relaxed);
            store(NEWEST, added, ORDER_ADD_SEGMENT);
            segment = added;
            used_count = 0
        :: else
        fi;
        write_plain(DATA(segment, used_count), record);
        used_count++;
        store(END(segment), used_count, ORDER_COMMIT_RECORD)
    }
}

active proctype reader() {
    byte expected = 1, segment, index, end, next, oldest, visible_segment, visible_end;
    do
    :: expected > RECORD_COUNT -> break
    :: else ->
        load(visible_segment, NEWEST, ORDER_READ_NEWEST_SEGMENT); /* ring_refresh */
        load(visible_end, END(visible_segment), ORDER_READ_RECORDS);
        do /* ring_read */
        ::  if
            :: segment == visible_segment -> end = visible_end
            :: else -> load(end, END(segment), memory_order_relaxed)
            fi;
            do
            :: index < end -> expect_plain(DATA(segment, index), expected); index++; expected++
            :: else -> break
            od;
            if
            :: segment == visible_segment -> break
            :: else ->
                load(next, NEXT(segment), memory_order_relaxed);
                assert(next != 0);
                segment = next - 1;
                index = 0
            fi
        od;
        if /* ring_release */
        :: oldest != segment -> modify(next, FREE_LIST, oldest + 1, ORDER_FREE_SEGMENT); oldest = segment
        :: else
        fi
    od
}
