#include "tool/attach/library_loader.h"

#include "internal/attach_protocol.h"
#include "tool/control/remote.h"
#include "tool/support/procfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Copies `text` into the process, and calls `function` with it as the argument at `index`. */
static bool call_with_string(struct hijacked_thread *thread, uintptr_t function,
                             uintptr_t arguments[6], size_t index, const char *text,
                             uintptr_t *result, struct error *error) {
    target_write(thread->tracee->target, thread->buffer, text, strlen(text) + 1);
    arguments[index] = thread->buffer;
    return hijacked_thread_call(thread, function, arguments, result, error);
}

/* Succeeds with a `*handle` of 0 if dlopen fails. */
static bool call_dlopen(struct hijacked_thread *thread, const char *name, uintptr_t *handle,
                        struct error *error) {
    return call_with_string(thread, thread->glibc->dlopen, (uintptr_t[6]){0, ATTACH_DLOPEN_FLAGS},
                            0, name, handle, error);
}

static bool report_dlerror(struct hijacked_thread *thread, const char *name, struct error *error) {
    uintptr_t address;
    char message[512];
    if (!hijacked_thread_call(thread, thread->glibc->dlerror, (uintptr_t[6]){}, &address, error))
        return false;
    target_read_string(thread->tracee->target, address, message, sizeof message);
    return error_set(error, "it cannot load %s: %s", name, message);
}

/* Omits the debug information, which is most of the file. */
static uint64_t get_loaded_length(int descriptor) {
    Elf *elf = elf_begin(descriptor, ELF_C_READ_MMAP, nullptr);
    uint64_t length = 0;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_offset + segment.p_filesz > length)
            length = segment.p_offset + segment.p_filesz;
    elf_end(elf);
    return length;
}

static bool copy_to_descriptor(const char *path, pid_t tid, int remote_fd, struct error *error) {
    char remote_path[64];
    snprintf(remote_path, sizeof remote_path, "/proc/%d/fd/%d", tid, remote_fd);
    int source_fd = open(path, O_RDONLY | O_CLOEXEC);
    int target_fd = source_fd < 0 ? -1 : open(remote_path, O_WRONLY | O_CLOEXEC);
    bool succeeded =
        (target_fd >= 0 &&
         remote_copy_range(source_fd, 0, get_loaded_length(source_fd), target_fd)) ||
        error_set(error, "cannot copy %s to %s: %s", path, remote_path, strerror(errno));
    if (source_fd >= 0)
        close(source_fd);
    if (target_fd >= 0)
        close(target_fd);
    return succeeded;
}

/* Copies the file to a memfd of the process. The process may have no /proc to name that by, so
 * dlopen gets a path that does not exist, and the memfd as the result of opening it. */
static bool load_copy(struct hijacked_thread *thread, const char *path, uintptr_t *handle,
                      struct error *error) {
    uintptr_t result;
    if (!call_with_string(thread, thread->glibc->memfd_create, (uintptr_t[6]){0, MFD_CLOEXEC}, 0,
                          basename(path), &result, error))
        return false;
    int descriptor = (int)result;
    if (descriptor < 0)
        return error_set(error, "it cannot open %s, and memfd_create failed in it: %s", path,
                         strerror(thread->error_number));
    char name[PATH_MAX];
    snprintf(name, sizeof name, "/memfd:heaptap/%s", basename(path));
    thread->substituted_path = name;
    thread->substitute_fd = descriptor;
    bool succeeded = copy_to_descriptor(path, thread->tracee->tid, descriptor, error) &&
                     call_dlopen(thread, name, handle, error);
    bool is_unused = thread->substituted_path; /* otherwise the loader has closed it */
    thread->substituted_path = nullptr;
    if (is_unused)
        hijacked_thread_call(thread, thread->glibc->close, (uintptr_t[6]){(uintptr_t)descriptor},
                             &result, &(struct error){});
    return succeeded && (*handle || report_dlerror(thread, basename(path), error));
}

bool library_loader_load(struct hijacked_thread *thread, const char *path, uintptr_t *entry_point,
                         struct error *error) {
    uintptr_t handle = 0;
    if ((procfs_sees_same_file(thread->tracee->tid, path) &&
         !call_dlopen(thread, path, &handle, error)) ||
        (!handle && !load_copy(thread, path, &handle, error)))
        return false;
    return call_with_string(thread, thread->glibc->dlsym, (uintptr_t[6]){handle}, 1,
                            ATTACH_ENTRY_POINT, entry_point, error) &&
           (*entry_point || report_dlerror(thread, path, error));
}
