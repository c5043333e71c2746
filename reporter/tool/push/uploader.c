#include "tool/push/uploader.h"

#include "shared/core/units.h"
#include "tool/push/upload_state.h"
#include "tool/report/report.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SCAN_INTERVAL_MS = 1000, PRUNE_INTERVAL_SECONDS = 24 * 3600 };
/* The default limits on the retries of one snapshot. An outage affects every snapshot alike, and is
 * waited out for the hour in which Pyroscope accepts one. Other failures may be specific to it. */
enum { MAX_OUTAGE_RETRIES = 70, MAX_SNAPSHOT_RETRIES = 6 };
static const double min_backoff_seconds = 0.25, max_backoff_seconds = 60;

struct snapshot_file {
    char *path;
    uint64_t number;
    /* A path can be reused by another process, or its file replaced. */
    uint64_t inode;
    struct timespec change_time, modification_time;
    uint64_t uid; /* 0 until it has been read */
};

typedef ARRAY(struct snapshot_file) snapshot_list;

struct uploader {
    const struct upload_options *options;
    char *state_path;
    int state_fd;
    struct pyroscope *client;
    snapshot_list handled; /* as of the last directory scan, sorted */
    size_t sent_count, failed_count;
};

static volatile sig_atomic_t stop_requested;

static void request_stop(int number) {
    stop_requested = number;
}

/* A rename ends the wait immediately, before HEAPTAP_KEEP can delete the file. The timeout covers
 * files that are copied in, and network file systems. */
static void wait_for_new_file(int inotify_fd) {
    char events[4096];
    if (!stop_requested && poll(&(struct pollfd){inotify_fd, POLLIN, 0}, 1, SCAN_INTERVAL_MS) > 0)
        while (read(inotify_fd, events, sizeof events) > 0)
            continue;
}

static int compare_snapshots(const void *left, const void *right) {
    const struct snapshot_file *first = left, *second = right;
    if (first->number != second->number)
        return first->number < second->number ? -1 : 1;
    return strcmp(first->path, second->path);
}

static bool list_snapshots(const char *path, snapshot_list *list, struct error *error) {
    DIR *directory = opendir(path);
    if (!directory)
        return error_set(error, "%s: %s", path, strerror(errno));
    int path_length = (int)string_length_without_suffix(path, "/");
    for (const struct dirent *entry; (entry = readdir(directory));) {
        uint64_t number = path_parse_snapshot_number(entry->d_name);
        struct stat status;
        /* NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): dirfd cannot fail here */
        if (number && fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 &&
            S_ISREG(status.st_mode))
            array_push(list, (struct snapshot_file){
                                 string_format("%.*s/%s", path_length, path, entry->d_name), number,
                                 status.st_ino, status.st_ctim, status.st_mtim});
    }
    closedir(directory);
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, compare_snapshots);
    return true;
}

static void free_snapshots(snapshot_list *list) {
    for (size_t i = 0; i < list->count; i++)
        memory_free(list->items[i].path);
    array_free(list);
}

/* A snapshot's time is the start of its process plus CLOCK_MONOTONIC, which misses a suspend and a
 * step of the wall clock. Its file's time misses neither, but is later by the time to write it. */
static uint64_t correct_wall_time(uint64_t time_ns, const struct snapshot_file *snapshot) {
    enum { MAX_WRITE_SECONDS = 60 };
    struct timespec written = snapshot->modification_time;
    uint64_t written_ns = (uint64_t)written.tv_sec * 1000000000 + (uint64_t)written.tv_nsec;
    /* Some archivers reset every file's time to the epoch. */
    bool is_valid = written.tv_sec > 365 * 24 * 3600;
    return is_valid && fabs((double)written_ns - (double)time_ns) > MAX_WRITE_SECONDS * 1e9
               ? written_ns
               : time_ns;
}

/* Pyroscope stores every copy of a profile. So its allocations are recorded as sent before the
 * request, and that is undone only if the server certainly did not store them. */
static enum upload_result post_profile(struct uploader *uploader,
                                       const struct snapshot_file *snapshot,
                                       const struct profile *profile, double *retry_after_seconds,
                                       struct error *error) {
    struct process process = profile->model->processes.items[1];
    struct pprof pprof = pprof_from_profile(profile, uploader->options->query);
    struct upload_state previous = {}, state = {};
    enum upload_result result = UPLOAD_REJECTED;
    bool is_state_valid = upload_state_load(&previous, uploader->state_fd, process.uid, error) &&
                          upload_state_load(&state, uploader->state_fd, process.uid, error);
    upload_state_add_snapshot(&state, snapshot->number, &pprof);
    pprof.time_ns = correct_wall_time(pprof.time_ns, snapshot);
    if (is_state_valid && pyroscope_prepare(uploader->client, &pprof, &process, error) &&
        (is_state_valid = upload_state_save(&state, uploader->state_fd, error))) {
        result = pyroscope_post(uploader->client, retry_after_seconds, error);
        upload_state_confirm(&state, snapshot->number);
        if (result != UPLOAD_UNKNOWN)
            is_state_valid = upload_state_save(result == UPLOAD_CONFIRMED ? &state : &previous,
                                               uploader->state_fd, error);
    }
    upload_state_free(&previous);
    upload_state_free(&state);
    pprof_free(&pprof);
    if (is_state_valid && result == UPLOAD_UNKNOWN)
        error_wrap(error, "the server may have stored its allocations, so they are not sent again");
    if (!is_state_valid || result != UPLOAD_CONFIRMED)
        error_wrap(error, "%s", is_state_valid ? snapshot->path : uploader->state_path);
    return is_state_valid ? result : UPLOAD_FATAL;
}

/* Retries with exponential backoff, and with jitter so that clients do not retry in lockstep.
 * Returns UPLOAD_REJECTED if push is to continue without this snapshot. */
static enum upload_result send_profile(struct uploader *uploader,
                                       const struct snapshot_file *snapshot,
                                       const struct profile *profile, struct error *error) {
    uint64_t max_retries = uploader->options->max_retries, snapshot_failure_count = 0;
    double backoff_seconds = min_backoff_seconds;
    for (uint64_t retries = 0;; retries++) {
        double retry_after_seconds = 0;
        enum upload_result result =
            post_profile(uploader, snapshot, profile, &retry_after_seconds, error);
        if (result == UPLOAD_CONFIRMED) {
            print_notice("sent %s", snapshot->path);
            uploader->sent_count++;
        }
        if (result == UPLOAD_CONFIRMED || result == UPLOAD_REJECTED || result == UPLOAD_FATAL)
            return result;
        snapshot_failure_count += result != UPLOAD_RETRY;
        if (retries == max_retries)
            return result == UPLOAD_REFUSED ? UPLOAD_REJECTED : UPLOAD_RETRY;
        if (max_retries == UINT64_MAX &&
            (retries == MAX_OUTAGE_RETRIES || snapshot_failure_count > MAX_SNAPSHOT_RETRIES))
            return UPLOAD_REJECTED;
        double seconds = fmax(backoff_seconds * (0.75 + arc4random_uniform(250) / 1000.0),
                              fmin(retry_after_seconds, 10 * max_backoff_seconds));
        if (!stop_requested) {
            print_notice("%s; retrying in %s", error->text,
                         format_duration((uint64_t)(seconds * 1e9)).text);
            nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, nullptr);
        }
        if (stop_requested)
            return UPLOAD_RETRY;
        backoff_seconds = fmin(backoff_seconds * 2, max_backoff_seconds);
    }
}

static enum upload_result send_unless_confirmed(struct uploader *uploader,
                                                struct snapshot_file *snapshot,
                                                struct inputs *inputs, struct error *error) {
    snapshot->uid = inputs_get_model(inputs)->processes.items[1].uid;
    struct upload_state state;
    enum upload_result result = UPLOAD_CONFIRMED;
    if (!upload_state_load(&state, uploader->state_fd, snapshot->uid, error)) {
        error_wrap(error, "%s: %s", snapshot->path, uploader->state_path);
        result = UPLOAD_REJECTED;
    } else if (!upload_state_is_confirmed(&state, snapshot->number)) {
        struct profile *profile = inputs_build_profile(inputs, uploader->options->query, error);
        report_print_unmatched_names(inputs_get_model(inputs), uploader->options->query);
        result = UPLOAD_REJECTED;
        if (profile && profile->complete &&
            profile->model->processes.items[1].termination_reason == TERMINATION_SNAPSHOT)
            result = send_profile(uploader, snapshot, profile, error);
        else if (profile)
            error_set(error, "%s: not a complete snapshot", snapshot->path);
        profile_free(profile);
    }
    upload_state_free(&state);
    return result;
}

/* Returns false after an error that would affect every other snapshot too. */
static bool handle_snapshot(struct uploader *uploader, struct snapshot_file *snapshot,
                            struct error *error) {
    struct inputs *inputs = inputs_open(&snapshot->path, 1, &uploader->options->input, error);
    enum upload_result result =
        inputs ? send_unless_confirmed(uploader, snapshot, inputs, error) : UPLOAD_REJECTED;
    inputs_close(inputs);
    if (result == UPLOAD_REJECTED) {
        print_notice("not sent: %s", error->text);
        uploader->failed_count++;
    }
    return result == UPLOAD_CONFIRMED || result == UPLOAD_REJECTED ||
           (result == UPLOAD_RETRY && stop_requested);
}

static bool handle_new_snapshots(struct uploader *uploader, struct error *error) {
    snapshot_list list = {};
    bool succeeded = list_snapshots(uploader->options->directory, &list, error);
    for (size_t i = 0; succeeded && !stop_requested && i < list.count; i++) {
        struct snapshot_file *snapshot = &list.items[i];
        const struct snapshot_file *known =
            uploader->handled.count
                ? bsearch(snapshot, uploader->handled.items, uploader->handled.count,
                          sizeof *snapshot, compare_snapshots)
                : nullptr;
        if (known && known->inode == snapshot->inode &&
            known->change_time.tv_sec == snapshot->change_time.tv_sec &&
            known->change_time.tv_nsec == snapshot->change_time.tv_nsec)
            snapshot->uid = known->uid;
        else
            succeeded = handle_snapshot(uploader, snapshot, error);
    }
    free_snapshots(&uploader->handled);
    uploader->handled = list;
    return succeeded;
}

static bool has_snapshots(void *context, uint64_t uid) {
    const snapshot_list *list = context;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].uid == uid)
            return true;
    return false;
}

static bool watch_directory(struct uploader *uploader, int inotify_fd, struct error *error) {
    /* The first signal lets the current request finish and be recorded; a second one kills us. */
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    if (!uploader->options->once)
        print_notice("watching %s for snapshots", uploader->options->directory);
    for (time_t next_prune = 0; !stop_requested; wait_for_new_file(inotify_fd)) {
        if (!handle_new_snapshots(uploader, error))
            return false;
        if (!stop_requested && time(nullptr) >= next_prune) {
            upload_state_prune(uploader->state_fd, has_snapshots, &uploader->handled);
            next_prune = time(nullptr) + PRUNE_INTERVAL_SECONDS;
        }
        if (uploader->options->once)
            break;
    }
    if (!uploader->options->once)
        return true;
    if (stop_requested || uploader->failed_count > 0)
        return error_set(error, "some snapshots were not sent");
    if (uploader->handled.count == 0)
        print_notice("%s has no snapshots; take them with HEAPTAP_INTERVAL or heaptap snapshot",
                     uploader->options->directory);
    else if (uploader->sent_count == 0)
        print_notice("every snapshot in %s was already sent", uploader->options->directory);
    return true;
}

static bool open_state_directory(struct uploader *uploader, struct error *error) {
    const struct upload_options *options = uploader->options;
    DIR *directory = opendir(options->directory);
    if (!directory)
        return error_set(error, "%s: %s", options->directory, strerror(errno));
    closedir(directory);
    uploader->state_path = options->state_directory
                               ? string_format("%s", options->state_directory)
                               : string_format("%s/.heaptap-push", options->directory);
    uploader->state_fd = upload_state_open_directory(uploader->state_path, error);
    return uploader->state_fd >= 0;
}

bool uploader_run(const struct upload_options *options, struct error *error) {
    struct uploader uploader = {options, .client = pyroscope_new(&options->server, error)};
    if (!uploader.client)
        return false;
    bool succeeded = open_state_directory(&uploader, error);
    if (succeeded) {
        int inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        inotify_add_watch(inotify_fd, options->directory, IN_MOVED_TO);
        succeeded = watch_directory(&uploader, inotify_fd, error);
        if (inotify_fd >= 0)
            close(inotify_fd);
        close(uploader.state_fd);
    }
    memory_free(uploader.state_path);
    free_snapshots(&uploader.handled);
    pyroscope_free(uploader.client);
    return succeeded;
}
