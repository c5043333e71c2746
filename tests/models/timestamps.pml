/* drain.c, with a counter that may stand still for any number of instructions. One thread allocates
 * a block and passes it to another, which frees it. The merge may take records with equal
 * timestamps in either order, and must never decode the free before the allocation. */
#ifndef WRITER_WAITS
#define WRITER_WAITS true
#endif
#ifndef READER_WAITS
#define READER_WAITS true
#endif
#define ALLOCATION 0
#define FREE 1

byte counter = 1;
byte committed[2]; /* each ring's one record: its timestamp, or 0 */
bool is_block_passed;

active proctype clock() {
end:
    do
    :: d_step { counter < 6; counter++ }
    od
}

inline write_record(ring) {
    timestamp = counter;
    committed[ring] = timestamp;
end_wait:
    !WRITER_WAITS || counter != timestamp
}

active proctype allocating_thread() {
    byte timestamp;
    write_record(ALLOCATION);
    is_block_passed = true
}

active proctype freeing_thread() {
    byte timestamp;
end:
    is_block_passed;
    write_record(FREE)
}

active proctype reporter() {
    byte cutoff, allocation, free;
    cutoff = counter;
end:
    !READER_WAITS || counter != cutoff;
    allocation = committed[ALLOCATION];
    free = committed[FREE];
    assert(free == 0 || free > cutoff || (allocation != 0 && allocation < free))
}
