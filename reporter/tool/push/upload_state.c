#include "tool/push/upload_state.h"

#include "tool/support/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { RETENTION_SECONDS = 30 * 24 * 3600 };

[[gnu::nonstring]] static const char signature[8] = "htpush1\n";
static const char suffix[] = ".receipt";

/* Followed by the ranges and the totals. */
struct upload_state_header {
    char signature[sizeof signature];
    uint64_t newest_number, newest_ns;
    uint32_t range_count, total_count;
    uint64_t checksum; /* of all other bytes of the file */
};

struct state_file_name {
    char text[32];
};

static struct state_file_name format_file_name(uint64_t uid) {
    struct state_file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", uid, suffix);
    return name;
}

int upload_state_open_directory(const char *path, struct error *error) {
    int directory_fd = -1;
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        directory_fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory_fd < 0 || faccessat(directory_fd, ".", W_OK, AT_EACCESS) != 0)
        error_set(error,
                  "cannot store the upload state in %s: %s; choose another directory with --state",
                  path, strerror(errno));
    else if (flock(directory_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        error_set(error, "another heaptap push is using %s; use a separate --state for each server",
                  path);
    else
        return directory_fd;
    if (directory_fd >= 0)
        close(directory_fd);
    return -1;
}

void upload_state_prune(int directory_fd, bool (*in_use)(void *context, uint64_t uid),
                        void *context) {
    struct dirent **entries = nullptr;
    int count = scandirat(directory_fd, ".", &entries, nullptr, nullptr);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        uint64_t uid = strtoull(name, nullptr, 16);
        struct stat status;
        if (strcmp(name, format_file_name(uid).text) == 0 &&
            fstatat(directory_fd, name, &status, 0) == 0 &&
            status.st_mtime < time(nullptr) - RETENTION_SECONDS && !in_use(context, uid))
            unlinkat(directory_fd, name, 0);
        free(entries[i]);
    }
    free(entries);
}

#define ARRAY_BYTES(array) ((array).count * sizeof *(array).items)

static struct upload_state_header make_header(const struct upload_state *state) {
    struct upload_state_header header = {.newest_number = state->newest_number,
                                         .newest_ns = state->newest_ns,
                                         .range_count = (uint32_t)state->confirmed.count,
                                         .total_count = (uint32_t)state->totals.count};
    memcpy(header.signature, signature, sizeof signature);
    header.checksum = libdeflate_crc32(0, &header, sizeof header) ^
                      libdeflate_crc32(0, state->confirmed.items, ARRAY_BYTES(state->confirmed)) ^
                      libdeflate_crc32(0, state->totals.items, ARRAY_BYTES(state->totals));
    return header;
}

static bool read_exactly(int fd, void *bytes, size_t length) {
    return read(fd, bytes, length) == (ssize_t)length;
}

static bool read_state(struct upload_state *state, int fd) {
    struct upload_state_header header;
    struct stat status;
    if (fstat(fd, &status) != 0 || !read_exactly(fd, &header, sizeof header) ||
        (size_t)status.st_size != sizeof header + header.range_count * sizeof(struct range) +
                                      header.total_count * sizeof(struct stack_total))
        return false;
    state->newest_number = header.newest_number;
    state->newest_ns = header.newest_ns;
    array_extend(&state->confirmed, header.range_count);
    array_extend(&state->totals, header.total_count);
    if (!read_exactly(fd, state->confirmed.items, ARRAY_BYTES(state->confirmed)) ||
        !read_exactly(fd, state->totals.items, ARRAY_BYTES(state->totals)))
        return false;
    struct upload_state_header expected = make_header(state);
    return memcmp(&header, &expected, sizeof header) == 0;
}

bool upload_state_load(struct upload_state *state, int directory_fd, uint64_t uid,
                       struct error *error) {
    *state = (struct upload_state){.uid = uid};
    int fd = openat(directory_fd, format_file_name(uid).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ||
               error_set(error, "%s: %s", format_file_name(uid).text, strerror(errno));
    bool is_valid = read_state(state, fd);
    close(fd);
    return is_valid ||
           error_set(error, "%s is corrupt; delete it to send that process's snapshots again",
                     format_file_name(uid).text);
}

bool upload_state_save(const struct upload_state *state, int directory_fd, struct error *error) {
    struct upload_state_header header = make_header(state);
    struct atomic_file file;
    if (atomic_file_create(&file, directory_fd, format_file_name(state->uid).text, 0600)) {
        fwrite(&header, sizeof header, 1, file.stream);
        if (state->confirmed.count)
            fwrite(state->confirmed.items, 1, ARRAY_BYTES(state->confirmed), file.stream);
        if (state->totals.count)
            fwrite(state->totals.items, 1, ARRAY_BYTES(state->totals), file.stream);
        file.durable = true;
        if (atomic_file_close(&file, true))
            return true;
    }
    return error_set(error, "cannot write %s: %s", format_file_name(state->uid).text,
                     strerror(errno));
}

void upload_state_free(struct upload_state *state) {
    array_free(&state->confirmed);
    array_free(&state->totals);
}

bool upload_state_is_confirmed(const struct upload_state *state, uint64_t number) {
    for (size_t i = 0; i < state->confirmed.count; i++)
        if (range_contains(state->confirmed.items[i], number))
            return true;
    return false;
}

void upload_state_confirm(struct upload_state *state, uint64_t number) {
    for (size_t i = 0; i < state->confirmed.count; i++)
        if (state->confirmed.items[i].high + 1 == number) {
            state->confirmed.items[i].high = number;
            return;
        }
    array_push(&state->confirmed, (struct range){number, number});
}

/* Keys are persisted, so this function must never change, unlike the model's hashes. */
static uint64_t mix_key(uint64_t key, uint64_t word) {
    key = (key ^ word) * 0x9e3779b97f4a7c15ULL;
    return (key ^ key >> 32) + 1;
}

static uint64_t mix_string_into_key(uint64_t key, struct interned_string text) {
    for (size_t i = 0; i < text.length; i++)
        key = mix_key(key, (unsigned char)text.bytes[i]);
    return key;
}

/* Identifies code by module and offset, which do not depend on the available debug files, and a
 * script frame by function, file and line. */
static uint64_t compute_frame_key(struct model *model, uint32_t id) {
    struct frame frame = model->frames.items[id];
    struct module module = model->modules.items[frame.module];
    bool is_code = frame.kind == FRAME_CODE;
    uint32_t text = is_code ? (module.build_id ? module.build_id : module.path)
                            : model_intern_frame_name(model, id, 0);
    uint64_t key = mix_string_into_key(frame.kind, model->strings.items[text]);
    if (!model_get_frame_language(&frame))
        return mix_key(key, is_code ? frame.offset : 0);
    struct location location = model->locations.items[frame.first_location];
    return mix_key(mix_string_into_key(mix_key(key, 0), model->strings.items[location.file]),
                   location.line);
}

/* Returns a key for each stack node. The caller frees the array with memory_free. */
static uint64_t *compute_stack_keys(struct model *model) {
    uint64_t *frames = memory_allocate(model->frames.count * sizeof *frames);
    uint64_t *keys = memory_allocate(model->nodes.count * sizeof *keys);
    for (uint32_t id = 1; id < model->frames.count; id++)
        frames[id] = compute_frame_key(model, id);
    for (size_t id = 1; id < model->nodes.count; id++)
        keys[id] =
            mix_key(keys[model->nodes.items[id].parent], frames[model->nodes.items[id].frame]);
    memory_free(frames);
    return keys;
}

static int compare_keys(const void *left, const void *right) {
    uint64_t first = ((const struct stack_total *)left)->key,
             second = ((const struct stack_total *)right)->key;
    return (first > second) - (first < second);
}

/* When a process compacts its cold stacks into one entry, totals that were already sent move there.
 * Subtracts them, so that the samples add up to `expected_total`. That entry has the snapshot's
 * only FRAME_NAMED frame without a language. */
static void subtract_compacted_totals(struct pprof *pprof, enum metric metric,
                                      double expected_total) {
    const struct model *model = pprof->model;
    double surplus = -expected_total, *compacted_value = nullptr;
    for (size_t i = 0; i < pprof->samples.count; i++) {
        struct pprof_sample *sample = &pprof->samples.items[i];
        surplus += sample->values[metric];
        const struct frame *frame = &model->frames.items[model->nodes.items[sample->stack].frame];
        if (frame->kind == FRAME_NAMED && !model_get_frame_language(frame))
            compacted_value = &sample->values[metric];
    }
    if (compacted_value)
        *compacted_value = fmax(*compacted_value - surplus, 0);
}

static void convert_totals_to_deltas(struct upload_state *state, struct pprof *pprof) {
    struct upload_state before = *state;
    struct stack_total growth = {};
    for (size_t i = 0; i < before.totals.count; i++) {
        growth.bytes -= before.totals.items[i].bytes;
        growth.count -= before.totals.items[i].count;
    }
    memset(&state->totals, 0, sizeof state->totals);
    uint64_t *keys = compute_stack_keys(pprof->model);
    for (size_t i = 0; i < pprof->samples.count; i++) {
        double *values = pprof->samples.items[i].values;
        struct stack_total current = {keys[pprof->samples.items[i].stack],
                                      values[METRIC_ALLOCATED_BYTES],
                                      values[METRIC_ALLOCATED_COUNT]};
        array_push(&state->totals, current);
        growth.bytes += current.bytes;
        growth.count += current.count;
        const struct stack_total *sent =
            before.totals.count ? bsearch(&current, before.totals.items, before.totals.count,
                                          sizeof current, compare_keys)
                                : nullptr;
        if (sent) {
            values[METRIC_ALLOCATED_BYTES] = fmax(current.bytes - sent->bytes, 0);
            values[METRIC_ALLOCATED_COUNT] = fmax(current.count - sent->count, 0);
        }
    }
    subtract_compacted_totals(pprof, METRIC_ALLOCATED_BYTES, growth.bytes);
    subtract_compacted_totals(pprof, METRIC_ALLOCATED_COUNT, growth.count);
    if (state->totals.count > 0)
        qsort(state->totals.items, state->totals.count, sizeof(struct stack_total), compare_keys);
    memory_free(keys);
    array_free(&before.totals);
}

void upload_state_add_snapshot(struct upload_state *state, uint64_t number, struct pprof *pprof) {
    uint64_t snapshot_ns = pprof->duration_ns;
    pprof->time_ns += snapshot_ns;
    pprof->duration_ns = snapshot_ns > state->newest_ns ? snapshot_ns - state->newest_ns : 0;
    if (number > state->newest_number) {
        convert_totals_to_deltas(state, pprof);
        state->newest_number = number;
        state->newest_ns = snapshot_ns;
    } else {
        /* Its allocations were sent with a newer snapshot, or in a request without a response. */
        for (size_t i = 0; i < pprof->samples.count; i++) {
            pprof->samples.items[i].values[METRIC_ALLOCATED_BYTES] = 0;
            pprof->samples.items[i].values[METRIC_ALLOCATED_COUNT] = 0;
        }
    }
}
