/* A thread that glibc does not know of.
 *
 * Once pthread_create has been called, glibc locks in malloc and stdio permanently, which costs a
 * single-threaded program more than all the sampling. Such a thread would also keep the process
 * alive after its last pthread_exit. This one is made with clone, and has a zeroed thread block of
 * its own, which is enough for errno, heaptap's variables and functions that only compute. It must
 * call nothing that allocates, locks, or uses another library's thread-local storage. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

struct raw_thread {
    _Atomic uint32_t tid; /* the kernel clears it, and wakes this futex, when the thread ends */
    unsigned char *memory;
};

/* Starts `function` with all signals blocked. The memory of an earlier thread is reused. */
bool raw_thread_start(struct raw_thread *thread, void (*function)(void));
/* Waits until the kernel no longer counts it among the process's threads. */
void raw_thread_join(struct raw_thread *thread, uint32_t tid);
