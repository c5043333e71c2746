#include "tool/attach/arch/register_sets.h"

#include <sys/uio.h>

size_t register_set_read(pid_t tid, long set, void *bytes, size_t capacity) {
    struct iovec buffer = {bytes, capacity};
    return ptrace(PTRACE_GETREGSET, tid, set, &buffer) == 0 ? buffer.iov_len : 0;
}

bool register_set_write(pid_t tid, long set, const void *bytes, size_t length) {
    return ptrace(PTRACE_SETREGSET, tid, set, &(struct iovec){(void *)bytes, length}) == 0;
}

bool register_set_read_extended(pid_t tid, int set, struct extended_registers *extended) {
    extended->register_set = set;
    extended->length = register_set_read(tid, set, extended->bytes, sizeof extended->bytes);
    return extended->length > 0;
}

bool processor_write_extended(pid_t tid, const struct extended_registers *extended) {
    return register_set_write(tid, extended->register_set, extended->bytes, extended->length);
}

bool processor_write_registers(pid_t tid, const struct processor_registers *registers) {
    return register_set_write(tid, NT_PRSTATUS, &registers->values, sizeof registers->values);
}
