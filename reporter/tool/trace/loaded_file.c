#include "tool/trace/loaded_file.h"

#include "tool/trace/journal_reader.h"
#include "tool/trace/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum {
    SMALL_FILE_BYTES = 16 * 1024, /* read, not mapped: a directory may exceed vm.max_map_count */
    STREAM_READ_BYTES = 256 * 1024,
    STREAM_IN_MEMORY_BYTES = 16 << 20,
    STREAM_LIMIT_GIB = 64,
    RELEASE_STEP_BYTES = 128 * 1024,
    COPY_ATTEMPTS = 8,
};

static bool fail_with_errno(struct error *error) {
    return error_set(error, "%s", strerror(errno));
}

static size_t read_at(int descriptor, unsigned char *bytes, size_t offset, size_t length) {
    size_t done = 0;
    for (ssize_t count; done < length; done += (size_t)count)
        if ((count = pread(descriptor, bytes + done, length - done, (off_t)(offset + done))) <= 0)
            break;
    return done;
}

static bool map_file(struct loaded_file *file, int descriptor, size_t length, struct error *error) {
    void *bytes = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return fail_with_errno(error);
    file->bytes = bytes;
    file->length = length;
    file->storage = STORAGE_FILE_MAPPING;
    return true;
}

/* A running process overwrites the older parts of its trace, so this copies them. The part that the
 * header points to comes first, and again if the header points elsewhere by then. */
static bool copy_trace(struct loaded_file *file, int descriptor, struct error *error) {
    for (int attempt = 1;; attempt++) {
        unsigned char header[TRACE_HEADER_BYTES] = {};
        struct stat status;
        read_at(descriptor, header, 0, sizeof header);
        if (fstat(descriptor, &status) != 0)
            return fail_with_errno(error);
        size_t length = (size_t)status.st_size;
        unsigned char *bytes = mmap(nullptr, length + sizeof header, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (bytes == MAP_FAILED)
            return fail_with_errno(error);
        file->bytes = memcpy(bytes, header, sizeof header);
        file->length = length;
        file->storage = STORAGE_ANONYMOUS_MAPPING;
        struct extent current = trace_get_current_extent(bytes, length);
        read_at(descriptor, bytes + current.begin, current.begin, current.end - current.begin);
        read_at(descriptor, header, 0, sizeof header);
        if (attempt == COPY_ATTEMPTS || read_fixed(header + 12, 8) == read_fixed(bytes + 12, 8)) {
            read_at(descriptor, bytes + current.end, current.end, length - current.end);
            if (current.begin > sizeof header)
                read_at(descriptor, bytes + sizeof header, sizeof header,
                        current.begin - sizeof header);
            return true;
        }
        loaded_file_close(file);
    }
}

/* The library locks its trace and its journal. Without a reporter thread it locks only the latter.
 */
static bool is_locked(int descriptor, const char *path) {
    if (flock(descriptor, LOCK_SH | LOCK_NB) != 0)
        return errno == EWOULDBLOCK;
    flock(descriptor, LOCK_UN);
    struct journal_reader journal;
    bool is_in_use = journal_reader_open(&journal, path) == JOURNAL_IN_USE;
    journal_reader_close(&journal);
    return is_in_use;
}

static int open_spool(struct error *error) {
    const char *directory = getenv("TMPDIR");
    directory = directory && *directory ? directory : "/tmp";
    char path[4096];
    snprintf(path, sizeof path, "%s/heaptap.XXXXXX", directory);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        error_set(error, "cannot create a temporary file in %s: %s; set TMPDIR", directory,
                  strerror(errno));
    else
        unlink(path);
    return descriptor;
}

static bool read_stream_block(gzFile stream, byte_array *bytes) {
    array_reserve(bytes, bytes->count + STREAM_READ_BYTES);
    /* After an error, gzread does not report the bytes that it decompressed, but gztell does. */
    z_off_t before = gztell(stream);
    int count = gzread(stream, bytes->items + bytes->count, STREAM_READ_BYTES);
    bytes->count += (size_t)(gztell(stream) - before);
    return count > 0;
}

/* Copies a long stream to an unlinked temporary file, to bound memory use. */
static bool spool_stream(struct loaded_file *file, gzFile stream, byte_array *bytes,
                         struct error *error) {
    int descriptor = open_spool(error);
    bool succeeded = descriptor >= 0;
    size_t length = 0;
    while (succeeded && bytes->count > 0) {
        errno = ENOSPC;
        if (write(descriptor, bytes->items, bytes->count) != (ssize_t)bytes->count)
            succeeded =
                error_set(error, "cannot write a temporary file: %s; set TMPDIR", strerror(errno));
        else if ((length += bytes->count) >> 30 >= STREAM_LIMIT_GIB)
            succeeded = error_set(error, "it is longer than %d GiB; decompress it to a file",
                                  STREAM_LIMIT_GIB);
        bytes->count = 0;
        read_stream_block(stream, bytes);
    }
    succeeded = succeeded && map_file(file, descriptor, length, error);
    if (descriptor >= 0)
        close(descriptor);
    array_free(bytes);
    return succeeded;
}

/* zlib passes through what is not gzip. */
static bool read_stream(struct loaded_file *file, int descriptor,
                        bool (*recognize)(const unsigned char *, size_t), struct error *error) {
    gzFile stream = gzdopen(dup(descriptor), "rb");
    if (!stream)
        return fail_with_errno(error);
    byte_array bytes = {};
    while (read_stream_block(stream, &bytes) && bytes.count < STREAM_IN_MEMORY_BYTES)
        continue;
    bool succeeded = true;
    if (bytes.count >= STREAM_IN_MEMORY_BYTES && recognize(bytes.items, bytes.count)) {
        succeeded = spool_stream(file, stream, &bytes, error);
    } else {
        file->bytes = memory_resize(bytes.items, bytes.count);
        file->length = bytes.count;
    }
    int code = Z_OK;
    gzerror(stream, &code);
    if (succeeded && code == Z_ERRNO)
        succeeded = fail_with_errno(error);
    file->truncated = code != Z_OK;
    file->gzipped = !gzdirect(stream) && (file->length > 0 || file->truncated);
    gzclose(stream);
    return succeeded;
}

static bool load_descriptor(struct loaded_file *file, int descriptor, const char *path,
                            bool (*recognize)(const unsigned char *, size_t), struct error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail_with_errno(error);
    if (S_ISDIR(status.st_mode))
        return error_set(error, "it is a directory");
    if (isatty(descriptor))
        return error_set(error, "it is a terminal; name a file, or pipe one in");
    if (!S_ISREG(status.st_mode) || status.st_size == 0 || lseek(descriptor, 0, SEEK_CUR) != 0)
        return read_stream(file, descriptor, recognize, error);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    unsigned char header[TRACE_HEADER_BYTES] = {};
    size_t length = (size_t)status.st_size;
    read_at(descriptor, header, 0, sizeof header);
    if (header[0] == 0x1f && header[1] == 0x8b)
        return read_stream(file, descriptor, recognize, error);
    file->is_locked = length >= sizeof header && trace_recognize(header, sizeof header) &&
                      is_locked(descriptor, path);
    if ((trace_get_checkpoint_size(header) && length <= STREAM_IN_MEMORY_BYTES) ||
        (length > SMALL_FILE_BYTES && file->is_locked))
        return copy_trace(file, descriptor, error);
    if (length > SMALL_FILE_BYTES)
        return map_file(file, descriptor, length, error);
    unsigned char *bytes = memory_allocate(length);
    file->length = read_at(descriptor, bytes, 0, length);
    file->bytes = bytes;
    return true;
}

bool loaded_file_open(struct loaded_file *file, const char *path,
                      bool (*recognize)(const unsigned char *bytes, size_t length),
                      struct error *error) {
    *file = (struct loaded_file){};
    int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return fail_with_errno(error);
    bool loaded = load_descriptor(file, descriptor, path, recognize, error);
    close(descriptor);
    if (!loaded)
        loaded_file_close(file);
    return loaded;
}

void loaded_file_close(struct loaded_file *file) {
    void *bytes = (void *)file->bytes;
    if (file->storage == STORAGE_HEAP)
        memory_free(bytes);
    else
        munmap(bytes, file->length +
                          (file->storage == STORAGE_ANONYMOUS_MAPPING ? TRACE_HEADER_BYTES : 0));
    file->bytes = nullptr;
    file->length = 0;
    file->storage = STORAGE_HEAP;
}

void loaded_file_release(const struct loaded_file *file, size_t *released, size_t position) {
    size_t from = *released / RELEASE_STEP_BYTES * RELEASE_STEP_BYTES;
    size_t to = (position < file->length ? position : file->length) / RELEASE_STEP_BYTES *
                RELEASE_STEP_BYTES;
    if (file->storage == STORAGE_FILE_MAPPING && to > from)
        madvise((void *)(file->bytes + from), to - from, MADV_DONTNEED);
    *released = position;
}
