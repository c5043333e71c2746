/* glibc's thread descriptors (struct pthread), read with the offsets that it publishes for
 * debuggers in its _thread_db_* symbols. Nothing is written, and every pointer is validated. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct glibc_thread {
    uintptr_t descriptor, descriptor_end; /* one of them is the thread pointer */
    uintptr_t dtv_slot; /* the address of its pointer to the dynamic thread vector (DTV) */
    /* The memory block that holds its stack, and above that its static TLS and descriptor. The main
     * thread's stack is elsewhere: its `stack_start` is 0. */
    uintptr_t stack_start, end;
    int tid;          /* at most 0 after exit, except for the main thread from glibc 2.43 */
    bool is_exiting;  /* its start routine has returned, or it has called pthread_exit */
    bool is_released; /* it was joined, or was detached and has exited */
};

/* Looks up the layout. Call it at startup; without it, no descriptor is recognized. */
void glibc_load_thread_layout(void);
/* Returns false if `thread_pointer` does not point to a descriptor. */
bool glibc_read_thread(uintptr_t thread_pointer, struct glibc_thread *thread);
/* The size of a thread's static TLS if that lies above its descriptor, and otherwise 0. Any thread
 * may call this and the next function, which do not need glibc_load_thread_layout. */
size_t glibc_get_tls_bytes_above(void);
/* Whether `words`, a copy of the memory at `address`, contain a descriptor. */
bool glibc_contains_descriptor(const uintptr_t *words, size_t word_count, uintptr_t address);
/* The start of the static TLS and descriptor of `thread`, known to be at least `min_address`. */
uintptr_t glibc_find_static_tls(const struct glibc_thread *thread, uintptr_t min_address);
/* Visits each thread, running or exited, whose stack glibc allocated and has not unmapped. */
void glibc_visit_threads(void (*visit)(void *context, const struct glibc_thread *), void *context);
/* Returns the caller's thread pointer if the main thread's is unknown. */
uintptr_t glibc_find_main_thread_pointer(void);
/* The main thread's initial stack pointer. The arguments and the environment are above it. */
uintptr_t glibc_get_main_stack_end(void);
/* glibc's count of its threads, or NULL. It calls dlsym. */
const volatile unsigned *glibc_find_thread_count(void);
