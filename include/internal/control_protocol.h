/* How the command sends requests to a traced process without a signal, which would interrupt the
 * application's system calls.
 *
 * The reporter thread is named CONTROL_THREAD_NAME. Its private descriptor table holds a memfd that
 * starts with this page; the command opens /proc/PID/task/TID/fd/CONTROL_DESCRIPTOR, checks the
 * magic, maps it shared and takes an flock. It sets `kind`, increments `request_sequence`, then
 * increments `wake_sequence` and wakes that futex. The reporter thread responds by setting
 * `response_sequence` to `request_sequence` and waking that futex. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#define CONTROL_THREAD_NAME "heaptap"
constexpr uint64_t CONTROL_MAGIC = 0x316c727470617468ULL; /* "htaptrl1" */

enum { CONTROL_DESCRIPTOR = 0, CONTROL_BYTES = 8192 };

enum control_kind {
    CONTROL_SNAPSHOT = 1,  /* take a numbered snapshot */
    CONTROL_PEEK,          /* return the current state without creating a file */
    CONTROL_PEEK_RESIDENT, /* the same, with the resident bytes of each sample */
    CONTROL_PEEK_PINNED,   /* and also with the free memory */
    /* Stop tracing and complete the trace, also in a preloaded process; its children continue. The
       response is CONTROL_IN_FILE with the trace's path. The reporter thread then exits. */
    CONTROL_DETACH,
};

enum control_result {
    CONTROL_IN_FILE = 1, /* `text` is the snapshot's absolute path in the traced process */
    /* A complete trace of `length` bytes follows the page in the memfd: always for CONTROL_PEEK,
       and for a snapshot whose file could not be written; `text` is then its path. The command
       truncates the memfd to CONTROL_BYTES after reading it. */
    CONTROL_IN_MEMFD,
    CONTROL_FAILED, /* `text` is the error message */
};

struct control_page {
    uint64_t magic;
    _Atomic uint32_t wake_sequence; /* application threads increment it too */
    _Atomic uint32_t request_sequence, response_sequence;
    uint32_t kind, result;
    uint64_t length;
    char text[4352];
};
