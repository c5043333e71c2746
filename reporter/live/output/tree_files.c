#include "live/output/tree_files.h"

#include "live/output/file.h"
#include "live/session/session.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "shared/decoder/journal_format.h"
#include "shared/encoding/writer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define SNAPSHOT_INFIX ".snapshot-"

enum { OPEN_FLAGS = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };
enum { DIRECTORY_BUFFER_BYTES = 16 * 1024 };

uint64_t tree_files_compute_tag(uint64_t tree_id, const char *path) {
    const char *name = basename(path);
    return tree_id * 0x9e3779b97f4a7c15ULL ^ hash_bytes(name, strlen(name));
}

static bool read_member(long descriptor, uint64_t tag, struct tree_member *member) {
    unsigned char chunk[MEMBER_CHUNK_BYTES];
    if (RAW_SYSCALL(pread64, descriptor, chunk, sizeof chunk, TRACE_HEADER_BYTES) != sizeof chunk)
        return false;
    memcpy(member, chunk + FIXED_CHUNK_PREFIX_BYTES, sizeof *member);
    return chunk[0] == CHUNK_MEMBER && member->tag == tag;
}

static const char *get_name(const struct tree_files *tree, uint32_t name) {
    return (const char *)tree->names.items + name;
}

static uint32_t add_name(struct tree_files *tree, const char *name) {
    size_t index = tree->names.count;
    byte_array_append(&tree->names, name, strlen(name) + 1);
    return (uint32_t)index;
}

/* --- Listing --- */

/* A killed process has recorded neither its end nor its totals. Its journal has the events after
 * the last write to its trace. */
static void describe_killed_process(const struct tree_files *tree, const char *name,
                                    const struct stat *trace_status, struct tree_file *file) {
    char journal[PATH_MAX];
    struct stat status;
    if (journal_make_path(journal, name) &&
        RAW_SYSCALL(newfstatat, tree->directory, journal, &status, AT_SYMLINK_NOFOLLOW) == 0)
        file->bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    file->member.flags |= PROCESS_PARTIAL_TOTALS;
    file->member.end_ns = (uint64_t)(trace_status->st_mtim.tv_sec + 2) * SECOND_NS;
}

static void add_trace(struct tree_files *tree, const char *name, const struct stat *status) {
    struct tree_file file = {.bytes = round_up_to_page((size_t)status->st_size)};
    long descriptor = RAW_SYSCALL(openat, tree->directory, name, O_RDONLY | OPEN_FLAGS);
    if (descriptor < 0)
        return;
    bool is_member =
        read_member(descriptor, tree_files_compute_tag(tree->tree_id, name), &file.member) &&
        !(file.member.flags & PROCESS_REMOVED);
    /* A process without a reporter thread does not keep its trace locked. */
    file.is_running =
        is_member && (RAW_SYSCALL(flock, descriptor, LOCK_SH | LOCK_NB) != 0 ||
                      (!file.member.end_ns &&
                       RAW_SYSCALL(tgkill, file.member.pid, file.member.pid, 0) != -ESRCH));
    RAW_SYSCALL(close, descriptor);
    if (!is_member)
        return;
    if (!file.is_running && !file.member.end_ns)
        describe_killed_process(tree, name, status, &file);
    file.name = add_name(tree, name);
    array_push(&tree->files, file);
}

/* Returns the length of a trace's name without ".htap". For a snapshot, that of its trace. */
static size_t get_stem_length(const char *name, bool *is_snapshot) {
    size_t length = strlen(name), suffix_length = strlen(".htap");
    bool has_suffix = length > suffix_length && strcmp(name + length - suffix_length, ".htap") == 0;
    length -= has_suffix ? suffix_length : 0;
    size_t number = length, infix_length = strlen(SNAPSHOT_INFIX);
    while (number > 0 && name[number - 1] >= '0' && name[number - 1] <= '9')
        number--;
    *is_snapshot = has_suffix && number < length && number > infix_length &&
                   memcmp(name + number - infix_length, SNAPSHOT_INFIX, infix_length) == 0;
    return *is_snapshot ? number - infix_length : length;
}

static void add_entry(struct tree_files *tree, const char *name, bool needs_suffix) {
    bool is_snapshot;
    struct stat status;
    heartbeat_record_progress();
    if ((get_stem_length(name, &is_snapshot) == strlen(name) && needs_suffix) ||
        RAW_SYSCALL(newfstatat, tree->directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode))
        return;
    if (!is_snapshot) {
        add_trace(tree, name, &status);
        return;
    }
    struct tree_snapshot snapshot = {round_up_to_page((size_t)status.st_size),
                                     add_name(tree, name)};
    array_push(&tree->snapshots, snapshot);
}

/* HEAPTAP_KEEP bounds the snapshots of a running process. Later they count as its trace. */
static void assign_snapshots(struct tree_files *tree) {
    struct hash_index index = {};
    bool is_snapshot;
    for (uint32_t i = 0; tree->snapshots.count > 0 && i < tree->files.count; i++) {
        const char *name = get_name(tree, tree->files.items[i].name);
        if (!tree->files.items[i].is_running)
            hash_index_insert(&index, hash_bytes(name, get_stem_length(name, &is_snapshot)), i + 1);
    }
    for (size_t i = 0; i < tree->snapshots.count; i++) {
        struct tree_snapshot *snapshot = &tree->snapshots.items[i];
        const char *name = get_name(tree, snapshot->name);
        size_t length = get_stem_length(name, &is_snapshot);
        struct hash_probe probe = hash_index_probe(&index, hash_bytes(name, length));
        while ((snapshot->file = hash_index_find_next(&index, &probe))) {
            struct tree_file *file = &tree->files.items[snapshot->file - 1];
            const char *trace_name = get_name(tree, file->name);
            if (get_stem_length(trace_name, &is_snapshot) == length &&
                memcmp(trace_name, name, length) == 0) {
                file->bytes += snapshot->bytes;
                break;
            }
        }
    }
    hash_index_free(&index);
}

bool tree_files_list(struct tree_files *tree, uint64_t tree_id, const char *trace_path) {
    const char *trace_name = basename(trace_path);
    *tree = (struct tree_files){tree_id, -1};
    byte_array_append(&tree->names, trace_path, (size_t)(trace_name - trace_path));
    array_push(&tree->names, '\0');
    tree->directory = (int)RAW_SYSCALL(openat, AT_FDCWD, tree->names.items,
                                       O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC);
    if (tree->directory < 0)
        return false;
    add_entry(tree, trace_name, false);
    if (tree->files.count == 0)
        return false;
    bool is_snapshot;
    bool needs_suffix = get_stem_length(trace_name, &is_snapshot) < strlen(trace_name);
    char *entries = memory_resize(nullptr, DIRECTORY_BUFFER_BYTES);
    long length;
    while ((length = RAW_SYSCALL(getdents64, tree->directory, entries, DIRECTORY_BUFFER_BYTES)) > 0)
        for (const struct dirent64 *entry = (void *)entries; (char *)entry < entries + length;
             entry = (void *)((char *)entry + entry->d_reclen))
            if (strcmp(entry->d_name, trace_name) != 0)
                add_entry(tree, entry->d_name, needs_suffix);
    memory_free(entries);
    assign_snapshots(tree);
    return length == 0;
}

void tree_files_free(struct tree_files *tree) {
    if (tree->directory >= 0)
        RAW_SYSCALL(close, tree->directory);
    array_free(&tree->files);
    array_free(&tree->snapshots);
    array_free(&tree->names);
}

/* --- Removal --- */

static bool is_expired(const struct tree_file *file, uint64_t max_end_ns) {
    return !file->is_running && file->member.end_ns <= max_end_ns;
}

static void add_member(struct tree_member *sum, const struct tree_member *member) {
    if (sum->process_count++ == 0 || member->start_ns < sum->start_ns)
        sum->start_ns = member->start_ns;
    sum->end_ns = member->end_ns > sum->end_ns ? member->end_ns : sum->end_ns;
    sum->end_ns = sum->start_ns > sum->end_ns ? sum->start_ns : sum->end_ns;
    sum->flags |= member->flags;
    estimate_add(&sum->totals.allocated, &member->totals.allocated);
    estimate_add(&sum->totals.short_lived, &member->totals.short_lived);
}

/* The record is one write within a page, so a kill leaves either the old one or the new. */
static bool write_record(const struct tree_files *tree, int descriptor,
                         const struct tree_member *removed) {
    byte_array bytes = {};
    uint64_t uid = (uint64_t)hash_integer(tree->tree_id) << 32 | hash_integer(~tree->tree_id) | 1;
    trace_write_removed(removed, settings_tag_uid(session.setup.settings, uid), &bytes);
    size_t written;
    long error = file_write(descriptor, FILE_AT_OFFSET, bytes.items, bytes.count, 0, &written);
    array_free(&bytes);
    return !error;
}

/* Another process may have removed the file since it was listed, and a third reused its name. */
static bool remove_trace(const struct tree_files *tree, const struct tree_file *file) {
    const char *name = get_name(tree, file->name);
    char journal[PATH_MAX];
    struct tree_member member;
    heartbeat_record_progress();
    long descriptor = RAW_SYSCALL(openat, tree->directory, name, O_RDONLY | OPEN_FLAGS);
    if (descriptor < 0)
        return false;
    bool is_same = read_member(descriptor, file->member.tag, &member) &&
                   member.pid == file->member.pid && member.start_ns == file->member.start_ns;
    RAW_SYSCALL(close, descriptor);
    if (is_same && journal_make_path(journal, name))
        RAW_SYSCALL(unlinkat, tree->directory, journal, 0);
    return is_same && RAW_SYSCALL(unlinkat, tree->directory, name, 0) == 0;
}

static void remove_expired(struct tree_files *tree, uint64_t max_end_ns, int record,
                           struct tree_member removed) {
    /* If this process is killed while it removes files, the record says that totals are missing. */
    struct tree_member interrupted = removed;
    for (size_t i = 0; i < tree->files.count; i++)
        if (is_expired(&tree->files.items[i], max_end_ns))
            add_member(&interrupted, &tree->files.items[i].member);
    interrupted.totals = removed.totals;
    interrupted.flags |= PROCESS_PARTIAL_TOTALS;
    if (!write_record(tree, record, &interrupted))
        return;
    for (size_t i = 0; i < tree->files.count; i++) {
        struct tree_file *file = &tree->files.items[i];
        file->is_removed = is_expired(file, max_end_ns) && remove_trace(tree, file);
        if (file->is_removed)
            add_member(&removed, &file->member);
    }
    write_record(tree, record, &removed);
    for (size_t i = 0; i < tree->snapshots.count; i++) {
        const struct tree_snapshot *snapshot = &tree->snapshots.items[i];
        if (snapshot->file && tree->files.items[snapshot->file - 1].is_removed)
            RAW_SYSCALL(unlinkat, tree->directory, get_name(tree, snapshot->name), 0);
    }
}

void tree_files_remove(struct tree_files *tree, uint64_t max_end_ns) {
    char path[PATH_MAX];
    if (!file_format_removed_path(path, hash_integer(tree->tree_id)))
        return;
    long record =
        RAW_SYSCALL(openat, tree->directory, basename(path), O_RDWR | O_CREAT | OPEN_FLAGS, 0600);
    if (record < 0)
        return;
    uint64_t tag = tree_files_compute_tag(tree->tree_id, path);
    struct tree_member removed = {tag, .flags = PROCESS_REMOVED};
    struct stat status;
    if (RAW_SYSCALL(flock, record, LOCK_EX | LOCK_NB) == 0 &&
        RAW_SYSCALL(fstat, record, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_nlink == 1 && (status.st_size == 0 || read_member(record, tag, &removed)))
        remove_expired(tree, max_end_ns, (int)record, removed);
    RAW_SYSCALL(close, record);
}
