#include "tool/attach/thread/transfer.h"

#include <limits.h>
#include <linux/major.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

static bool push_bytes(const struct target *target, uintptr_t *stack_top, const void *bytes,
                       size_t length) {
    *stack_top = (*stack_top - length) / 16 * 16;
    return target_write(target, *stack_top, bytes, length);
}

static bool advance_vector(const struct target *target, uintptr_t *address, size_t *count,
                           size_t completed_bytes, uintptr_t *stack_top) {
    struct iovec vector[IOV_MAX];
    if (*count > IOV_MAX || !target_read(target, *address, vector, *count * sizeof *vector))
        return false;
    struct iovec *first = vector;
    for (; *count > 0 && completed_bytes >= first->iov_len; first++, --*count)
        completed_bytes -= first->iov_len;
    if (*count == 0)
        return false;
    *first =
        (struct iovec){(char *)first->iov_base + completed_bytes, first->iov_len - completed_bytes};
    bool succeeded = push_bytes(target, stack_top, first, *count * sizeof *first);
    *address = *stack_top;
    return succeeded;
}

/* The control messages have gone with the first part. */
static bool advance_message(const struct target *target, struct syscall_state *call,
                            uintptr_t *stack_top) {
    struct msghdr original;
    if (!target_read(target, call->arguments[1], &original, sizeof original))
        return false;
    uintptr_t vector = (uintptr_t)original.msg_iov;
    if (!advance_vector(target, &vector, &original.msg_iovlen, (size_t)call->result, stack_top))
        return false;
    struct msghdr remainder = {.msg_iov = (struct iovec *)vector,
                               .msg_iovlen = original.msg_iovlen};
    bool succeeded = push_bytes(target, stack_top, &remainder, sizeof remainder);
    call->arguments[1] = *stack_top;
    return succeeded;
}

/* `buffer` is NULL if the call has none. */
static bool advance_buffer(uintptr_t *buffer, uintptr_t *length, size_t completed_bytes) {
    if (completed_bytes >= *length)
        return false;
    if (buffer)
        *buffer += completed_bytes;
    *length -= completed_bytes;
    return true;
}

/* /dev/zero and /dev/urandom fill the whole buffer, unless they are interrupted. */
static bool is_memory_device(const struct target *target, int descriptor) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", target->tid, descriptor);
    struct stat status;
    return stat(path, &status) == 0 && S_ISCHR(status.st_mode) &&
           major(status.st_rdev) == MEM_MAJOR && minor(status.st_rdev) <= 9;
}

/* On any other socket, the end of a message completes a receive even with MSG_WAITALL. */
static bool is_stream_socket(const struct target *target, int descriptor) {
    int process = (int)syscall(SYS_pidfd_open, target->pid, 0), type = SOCK_STREAM;
    int copy = (int)syscall(SYS_pidfd_getfd, process, descriptor, 0);
    getsockopt(copy, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (copy >= 0)
        close(copy);
    if (process >= 0)
        close(process);
    return type == SOCK_STREAM;
}

bool transfer_skip_completed_bytes(const struct target *target, struct syscall_state *call,
                                   uintptr_t *stack_top) {
    uintptr_t *arguments = call->arguments;
    size_t completed_bytes = (size_t)call->result;
    if (call->result <= 0)
        return false;
    switch (call->number) {
    case SYS_writev:
        return advance_vector(target, &arguments[1], &arguments[2], completed_bytes, stack_top);
    case SYS_sendmsg:
        return advance_message(target, call, stack_top);
    case SYS_recvmsg:
        return syscall_receives_all(arguments[2]) && is_stream_socket(target, (int)arguments[0]) &&
               advance_message(target, call, stack_top);
    case SYS_recvfrom:
        return syscall_is_partial_transfer(call) && is_stream_socket(target, (int)arguments[0]) &&
               advance_buffer(&arguments[1], &arguments[2], completed_bytes);
    case SYS_sendfile:
        return advance_buffer(nullptr, &arguments[3], completed_bytes);
    case SYS_getrandom:
        return advance_buffer(&arguments[0], &arguments[1], completed_bytes);
    case SYS_read:
        return is_memory_device(target, (int)arguments[0]) &&
               advance_buffer(&arguments[1], &arguments[2], completed_bytes);
    default:
        return syscall_is_partial_transfer(call) &&
               advance_buffer(&arguments[1], &arguments[2], completed_bytes);
    }
}
