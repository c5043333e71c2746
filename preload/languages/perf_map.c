/* Names generated code from /tmp/perf-PID.map, to which many JIT compilers append a line for each
 * function: its address and size in hex, then its name.
 *
 * The reporter thread reads the file, because its descriptors are private. It adds the lines to a
 * table that only grows, and that application threads search without a lock. */
#include "live/thread/reporter_thread.h"
#include "preload/unwind/language_runtime.h"
#include "preload/unwind/script_frames.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <time.h>

enum {
    BUFFER_BYTES = 64 * 1024, /* also the limit of a line */
    FILE_LIMIT_BYTES = 64 << 20,
    TABLE_LIMIT_BYTES = 32 << 20,
    NAME_LIMIT_BYTES = 512,
    BUCKET_COUNT = 8192,
    REGION_SHIFT = 12,
};

/* A function has an entry in the bucket of each region of the address space that it overlaps. */
struct map_entry {
    const struct map_entry *next;
    uintptr_t start, end;
    const char *name;
    size_t name_length;
};

struct map_table {
    _Atomic(const struct map_entry *) buckets[BUCKET_COUNT];
    char buffer[BUFFER_BYTES];
};

static struct perf_map {
    uint64_t start_ns; /* an older file is from an earlier process with this pid */
    _Atomic(struct map_table *) table;
    _Atomic uint64_t inode, file_bytes; /* at the last read */
    uint64_t parsed_bytes, table_bytes;
    _Atomic bool is_disabled; /* lines were missed, and any of them may have reused an address */
} map;

static void reset_map(void) {
    map = (struct perf_map){read_clock_ns(CLOCK_REALTIME_COARSE)};
}

/* Returns 0 if it is unknown. */
static uint64_t read_process_age_ns(void) {
    enum { FIELDS_BEFORE_START_TIME = 19 }; /* after the command name */
    char text[512];
    read_proc_path(AT_FDCWD, "/proc/self/stat", text, sizeof text);
    const char *field = strrchr(text, ')');
    for (int i = 0; field && i <= FIELDS_BEFORE_START_TIME; i++)
        field = strchr(field + 1, ' ');
    return field ? read_clock_ns(CLOCK_BOOTTIME) -
                       strtoull(field, nullptr, 10) * (SECOND_NS / getauxval(AT_CLKTCK))
                 : 0;
}

static bool attach_map(const struct elf_image *) {
    if (map.start_ns) /* the table of an earlier attachment is still valid */
        return true;
    reset_map();
    if (known_images.is_injected)
        map.start_ns -= read_process_age_ns();
    return true;
}

struct map_path {
    char text[32];
};

/* snprintf needs too much of a small stack. */
static struct map_path get_path(void) {
    struct map_path path = {"/tmp/perf-"};
    char digits[12], *first = digits + sizeof digits;
    for (unsigned pid = (unsigned)tracer.pid; pid > 0; pid /= 10)
        *--first = (char)('0' + pid % 10);
    memcpy(mempcpy(strchr(path.text, '\0'), first, (size_t)(digits + sizeof digits - first)),
           ".map", sizeof ".map");
    return path;
}

/* --- Reading, on the reporter thread --- */

/* Anyone can create a file in /tmp, or link one of this user's to it. */
static bool is_trusted(const struct stat *file) {
    uid_t real_user, effective_user, saved_user;
    return S_ISREG(file->st_mode) && !(file->st_mode & S_IWOTH) && file->st_nlink == 1 &&
           (uint64_t)file->st_mtim.tv_sec * SECOND_NS + (uint64_t)file->st_mtim.tv_nsec >=
               map.start_ns &&
           RAW_SYSCALL(getresuid, &real_user, &effective_user, &saved_user) == 0 &&
           (file->st_uid == effective_user || file->st_uid == 0);
}

static void *allocate_in_table(size_t bytes) {
    map.table_bytes += bytes;
    return map.table_bytes <= TABLE_LIMIT_BYTES ? arena_allocate(bytes) : nullptr;
}

/* Ignores a malformed line. Returns false if the table is full. */
static bool add_line(const char *line) {
    char *size, *name;
    struct map_entry function = {.start = strtoull(line, &size, 16)};
    function.end = function.start + strtoull(size, &name, 16);
    if (*size != ' ' || *name != ' ' || !name[1] || function.end <= function.start ||
        function.end >> ARCH_ADDRESS_BITS)
        return true;
    function.name_length = strnlen(++name, NAME_LIMIT_BYTES);
    char *copy = allocate_in_table(function.name_length);
    if (!copy)
        return false;
    function.name = memcpy(copy, name, function.name_length);
    uintptr_t first = function.start >> REGION_SHIFT, last = (function.end - 1) >> REGION_SHIFT;
    for (uintptr_t region = first; region <= last && region - first < BUCKET_COUNT; region++) {
        struct map_entry *entry = allocate_in_table(sizeof *entry);
        if (!entry)
            return false;
        *entry = function;
        entry->next = map.table->buckets[region % BUCKET_COUNT];
        map.table->buckets[region % BUCKET_COUNT] = entry;
    }
    return true;
}

/* Leaves an incomplete last line for the next call. Returns false if a limit is exceeded. */
static bool add_new_lines(long descriptor, uint64_t file_bytes) {
    if (!map.table)
        map.table = arena_allocate(sizeof(struct map_table));
    if (!map.table || file_bytes > FILE_LIMIT_BYTES)
        return false;
    for (char *buffer = map.table->buffer; map.parsed_bytes < file_bytes;) {
        long length = RAW_SYSCALL(pread64, descriptor, buffer, BUFFER_BYTES, map.parsed_bytes);
        char *line = buffer;
        for (char *end; length > 0 && (end = memchr(line, '\n', (size_t)(buffer + length - line)));
             line = end + 1) {
            *end = '\0';
            if (!add_line(line))
                return false;
        }
        if (line == buffer)
            return length >= 0 && length < BUFFER_BYTES;
        map.parsed_bytes += (uint64_t)(line - buffer);
    }
    return true;
}

static void read_map(void *exceeds_limit) {
    long descriptor = RAW_SYSCALL(openat, AT_FDCWD, get_path().text,
                                  O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | O_NOFOLLOW);
    struct stat file;
    if (descriptor < 0 || RAW_SYSCALL(fstat, descriptor, &file) != 0 || !is_trusted(&file) ||
        (map.parsed_bytes > 0 &&
         (file.st_ino != map.inode || (uint64_t)file.st_size < map.parsed_bytes))) {
        map.is_disabled = true;
    } else if (add_new_lines(descriptor, (uint64_t)file.st_size)) {
        map.inode = file.st_ino;
        map.file_bytes = (uint64_t)file.st_size;
    } else {
        map.is_disabled = *(bool *)exceeds_limit = true;
    }
    if (descriptor >= 0)
        RAW_SYSCALL(close, descriptor);
}

/* --- Naming, on application threads --- */

/* Returns whether the table has all complete lines of the file. */
static bool update_table(void) {
    struct stat file;
    if (map.is_disabled ||
        RAW_SYSCALL(newfstatat, AT_FDCWD, get_path().text, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (file.st_ino == map.inode && (uint64_t)file.st_size == map.file_bytes)
        return true;
    if (!is_trusted(&file))
        return false;
    bool exceeds_limit = false;
    if (!reporter_thread_call(read_map, &exceeds_limit, sizeof exceeds_limit))
        map.is_disabled = true;
    if (exceeds_limit)
        language_runtimes_report(PROCESS_SCRIPT_NAME_LIMIT);
    return !map.is_disabled;
}

/* The file does not say when code is freed, so two names for one address are ambiguous. */
static const struct map_entry *find_entry(const struct map_table *table, uintptr_t address) {
    const struct map_entry *found = nullptr;
    for (const struct map_entry *entry = table->buckets[(address >> REGION_SHIFT) % BUCKET_COUNT];
         entry; entry = entry->next) {
        if (address < entry->start || address >= entry->end)
            continue;
        if (found && (found->name_length != entry->name_length ||
                      memcmp(found->name, entry->name, entry->name_length) != 0))
            return nullptr;
        found = entry;
    }
    return found;
}

static bool name_frame(struct generated_frame *frame) {
    enum { STATE_UNCHECKED, STATE_UNUSABLE, STATE_CURRENT };
    uintptr_t *state = &frame->states[RUNTIME_PERF_MAP];
    struct elf_image module;
    if (*state == STATE_UNUSABLE || elf_image_find(frame->registers.ip - 1, &module))
        return false;
    if (*state == STATE_UNCHECKED)
        *state = update_table() ? STATE_CURRENT : STATE_UNUSABLE;
    const struct map_table *table = map.table;
    if (*state == STATE_UNUSABLE || !table)
        return false;
    const struct map_entry *entry = find_entry(table, frame->registers.ip - 1);
    if (entry)
        frame->call_site = script_frames_intern(
            &(struct script_frame){LANGUAGE_OTHER, {entry->name, entry->name_length}, {""}});
    return true;
}

const struct language_runtime perf_map_runtime = {
    RUNTIME_PERF_MAP, nullptr, attach_map, .step_frame = name_frame, .after_fork = reset_map};
