#include "runtime/base/safe_memory.h"

#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

bool safe_memory_copy(void *destination, uintptr_t address, size_t bytes) {
    if (address < MIN_PAGE_BYTES || address + bytes < address)
        return false;
    struct iovec local = {destination, bytes}, remote = {(void *)address, bytes};
    long result = RAW_SYSCALL(process_vm_readv, tracer.pid, &local, 1, &remote, 1, 0);
    if (result >= 0 || result == -EFAULT)
        return result == (long)bytes;
    for (uintptr_t page = address & -(uintptr_t)MIN_PAGE_BYTES; page < address + bytes;
         page += MIN_PAGE_BYTES)
        if (!is_address_readable(page))
            return false;
    memcpy(destination, (const void *)address, bytes);
    return true;
}
