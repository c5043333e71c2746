/* The library chooses its file names without reporting them, so a run's files are those that match
 * HEAPTAP_OUTPUT and did not exist before the run. */
#include "tool/launcher/destination.h"

#include "shared/decoder/journal_format.h"
#include "tool/input/id_set.h"
#include "tool/input/stale_marker.h"
#include "tool/launcher/overwrite.h"
#include "tool/support/paths.h"
#include "tool/trace/embedded_symbols.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void free_paths(path_list *paths) {
    for (size_t i = 0; i < paths->count; i++)
        memory_free(paths->items[i]);
    array_free(paths);
}

static void replace_string(char **field, char *text) {
    memory_free(*field);
    *field = text;
}

/* Escapes `text` for use as a literal in HEAPTAP_OUTPUT. */
static char *escape_percents(const char *text) {
    char *escaped = memory_allocate(2 * strlen(text) + 1);
    for (char *next = escaped; *text; text++) {
        if (*text == '%')
            *next++ = '%';
        *next++ = *text;
    }
    return escaped;
}

/* Returns a glob for every expansion of the first `length` bytes of `output`. */
static char *make_glob_pattern(const char *output, size_t length) {
    char *pattern = memory_allocate(2 * length + 1);
    char *next = pattern;
    for (size_t i = 0; i < length; i++) {
        if (output[i] == '%' && output[++i] != '%') {
            *next++ = '*';
            continue;
        }
        if (strchr("\\*?[(", output[i]))
            *next++ = '\\';
        *next++ = output[i];
    }
    return pattern;
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* Lists, sorted, the regular files that the library may have written. */
static path_list list_files(const struct destination *destination) {
    path_list files = {};
    char *glob_pattern = string_format("%s*", destination->pattern);
    /* The library may append a number and a snapshot number; the name then ends with .htap. */
    char *exact_pattern =
        string_format("%s@(?(.+([0-9]))?(.snapshot-+([0-9])).htap%s)", destination->pattern,
                      path_has_trace_suffix(destination->path) ? "" : "|");
    glob_t found = {};
    glob(glob_pattern, GLOB_NOSORT, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (fnmatch(exact_pattern, found.gl_pathv[i], FNM_EXTMATCH) == 0 &&
            lstat(found.gl_pathv[i], &status) == 0 && S_ISREG(status.st_mode))
            array_push(&files, string_format("%s", found.gl_pathv[i]));
    }
    globfree(&found);
    memory_free(exact_pattern);
    memory_free(glob_pattern);
    if (files.count)
        qsort(files.items, files.count, sizeof(char *), compare_paths);
    return files;
}

/* Creates the parent directory of `path`, unless it contains % and `literal` is false. */
static bool prepare_directory(const char *path, bool literal, struct error *error) {
    const char *slash = strrchr(path, '/');
    char *directory =
        slash ? string_format("%.*s/", (int)(slash - path), path) : string_format(".");
    bool usable =
        (!literal && strchr(directory, '%')) ||
        (path_make_directories(directory) && access(directory, W_OK | X_OK) == 0) ||
        error_set(error, "cannot write a trace in %s: %s; choose another location with --output",
                  slash ? directory : "the current directory", strerror(errno));
    memory_free(directory);
    return usable;
}

static void choose_path(struct destination *destination, const char *output, const char *program) {
    struct stat status;
    if (!output) {
        char *name = string_format("heaptap.%.100s.%d", basename(program), getpid());
        char *unused = path_make_unique(name);
        destination->kind = DESTINATION_DEFAULT;
        destination->path = string_format("%s/", unused);
        memory_free(unused);
        memory_free(name);
    } else if (strchr(output, '%') || output[strlen(output) - 1] == '/') {
        destination->kind = DESTINATION_SHARED;
        destination->path = string_format("%s", output);
    } else if (path_is_directory(output) && !path_has_trace_suffix(output)) {
        destination->kind = DESTINATION_SHARED;
        destination->path = string_format("%s/", output);
    } else if (stat(output, &status) == 0 &&
               (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode))) {
        destination->kind = DESTINATION_DEVICE;
        destination->path = string_format("%s", output);
    } else {
        destination->kind = DESTINATION_FILE;
        destination->path = path_make_unique(output);
        if (strcmp(destination->path, output) != 0)
            destination->existing_path = string_format("%s", output);
    }
}

bool destination_prepare(struct destination *destination, const char *output, const char *program,
                         bool overwrite, struct error *error) {
    *destination = (struct destination){};
    if (output && strcmp(output, "-") == 0)
        return error_set(error, "--output: standard output is used by the program; specify a file");
    if (output && strncmp(output, "~/", 2) == 0 && !path_is_directory("~"))
        return error_set(error, "--output: the shell did not expand the ~ in %s; use $HOME",
                         output);
    struct stat status;
    if (output && lstat(output, &status) == 0 && S_ISLNK(status.st_mode) &&
        !path_is_directory(output))
        return error_set(
            error, "--output: %s is a symbolic link, which heaptap does not write through", output);
    if (overwrite && !output)
        return error_set(error,
                         "--overwrite requires --output, since a default name is always new");
    if (overwrite && !overwrite_remove_output(output, error))
        return false;
    choose_path(destination, output, program);
    const char *path = destination->path;
    char *working_directory = *path == '/' ? nullptr : getcwd(nullptr, 0);
    if (*path != '/' && !working_directory)
        return error_set(error, "cannot get the current directory: %s", strerror(errno));

    char *output_pattern = output ? string_format("%s", path) : escape_percents(path);
    char *prefix =
        escape_percents(working_directory && working_directory[1] ? working_directory : "");
    destination->setting =
        string_format("%s%s%s", prefix, working_directory ? "/" : "", output_pattern);
    size_t length = strlen(output_pattern);
    char *stem =
        make_glob_pattern(output_pattern, string_length_without_suffix(output_pattern, ".htap"));
    destination->pattern =
        string_format("%s%s", stem, output_pattern[length - 1] == '/' ? "*.htap" : "");
    memory_free(stem);
    memory_free(prefix);
    memory_free(output_pattern);
    free(working_directory);

    if (destination->kind == DESTINATION_DEVICE)
        return true;
    destination->preexisting_files = list_files(destination);
    if (!prepare_directory(path, !output, error))
        return false;
    if (destination->existing_path)
        stale_marker_write(output, path);
    else if (destination->kind == DESTINATION_FILE)
        stale_marker_remove(output);
    return true;
}

/* The requested path, or the program's name, may itself look like that of a snapshot. */
static bool is_snapshot(const struct destination *destination, const char *path) {
    return fnmatch("*.snapshot-+([0-9]).htap", path, FNM_EXTMATCH) == 0 &&
           strcmp(path, destination->path) != 0;
}

struct trace_candidate {
    char *path;
    struct process process; /* zeroed if the file has no process record */
};

static int compare_start_times(const void *left, const void *right) {
    uint64_t a = ((const struct trace_candidate *)left)->process.start_ns;
    uint64_t b = ((const struct trace_candidate *)right)->process.start_ns;
    return (a > b) - (a < b);
}

static struct process read_process_record(const char *path) {
    struct model *model = model_new();
    struct error ignored;
    bool known = trace_read_definitions(path, model, &ignored) && model->processes.count > 1;
    struct process process = known ? model->processes.items[1] : (struct process){};
    model_free(model);
    return process;
}

/* Keeps only the files with the run id of `settings`, and those of their descendants, whose
 * environment may lack it. Ancestors start first, so one pass by start time finds them all. */
static void keep_descendants(struct destination *destination, path_list *files,
                             const struct settings *settings) {
    struct trace_candidate *candidates = memory_allocate((files->count + 1) * sizeof *candidates);
    size_t count = files->count;
    for (size_t i = 0; i < count; i++)
        candidates[i] =
            (struct trace_candidate){files->items[i], read_process_record(files->items[i])};
    qsort(candidates, count, sizeof *candidates, compare_start_times);
    struct id_set *pids = memory_allocate(sizeof *pids), *uids = memory_allocate(sizeof *uids);
    files->count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct process *process = &candidates[i].process;
        if (settings_tag_uid(settings, process->uid) == process->uid ||
            id_set_contains(pids, process->pid) || id_set_contains(pids, process->parent_pid) ||
            id_set_contains(uids, process->parent_uid)) {
            id_set_add(pids, process->pid);
            id_set_add(uids, process->uid);
            array_push(files, candidates[i].path);
        } else {
            destination->unrelated_trace_count += !is_snapshot(destination, candidates[i].path);
            memory_free(candidates[i].path);
        }
    }
    id_set_free(pids);
    id_set_free(uids);
    memory_free(pids);
    memory_free(uids);
    memory_free(candidates);
}

void destination_collect(struct destination *destination, const struct settings *settings) {
    if (destination->kind == DESTINATION_DEVICE)
        return;
    const path_list *preexisting_files = &destination->preexisting_files;
    path_list files = list_files(destination);
    path_list new_files = {};
    for (size_t i = 0; i < files.count; i++) {
        char *path = files.items[i];
        if (!preexisting_files->count ||
            !bsearch(&path, preexisting_files->items, preexisting_files->count, sizeof(char *),
                     compare_paths))
            array_push(&new_files, string_format("%s", path));
        else if (destination->kind == DESTINATION_SHARED)
            destination->unrelated_trace_count += !is_snapshot(destination, path);
    }
    free_paths(&files);
    if (destination->kind != DESTINATION_DEFAULT && settings)
        keep_descendants(destination, &new_files, settings);
    for (size_t i = 0; i < new_files.count; i++) {
        path_list *list = is_snapshot(destination, new_files.items[i]) ? &destination->snapshots
                                                                       : &destination->traces;
        array_push(list, new_files.items[i]);
    }
    array_free(&new_files);
}

/* Renames `*path` and updates it; on failure it is unchanged. Takes ownership of `target`. */
static void move_file(char **path, char *target) {
    char journal[PATH_MAX], target_journal[PATH_MAX];
    if (rename(*path, target) != 0) {
        memory_free(target);
        return;
    }
    /* The trace of a running process has a journal. */
    if (journal_make_path(journal, *path) && journal_make_path(target_journal, target))
        rename(journal, target_journal);
    replace_string(path, target);
}

/* Moves the traces into a new directory, which then takes the first trace's name. */
static void move_into_directory(struct destination *destination) {
    char *preferred = string_format("%s.directory", destination->path);
    char *directory = path_make_unique(preferred);
    memory_free(preferred);
    if (mkdir(directory, 0777) != 0) {
        memory_free(directory);
        return;
    }
    path_list *traces = &destination->traces;
    for (size_t i = 0; i < traces->count; i++)
        move_file(&traces->items[i], string_format("%s/%s", directory, basename(traces->items[i])));
    size_t length = strlen(directory);
    if (rename(directory, destination->path) != 0) {
        replace_string(&destination->path, directory);
        return;
    }
    for (size_t i = 0; i < traces->count; i++)
        if (strncmp(traces->items[i], directory, length) == 0)
            replace_string(&traces->items[i],
                           string_format("%s%s", destination->path, traces->items[i] + length));
    memory_free(directory);
}

void destination_consolidate(struct destination *destination, bool all_exited) {
    path_list *traces = &destination->traces;
    if (destination->kind == DESTINATION_FILE && traces->count > 1)
        move_into_directory(destination);
    if (destination->kind != DESTINATION_DEFAULT || !all_exited || destination->snapshots.count)
        return;
    if (traces->count == 1)
        move_file(&traces->items[0], path_make_unique(basename(traces->items[0])));
    rmdir(destination->path); /* fails unless it is empty */
}

const char *destination_get_input_path(const struct destination *destination) {
    if (destination->traces.count == 1)
        return destination->traces.items[0];
    return path_is_directory(destination->path) ? destination->path : nullptr;
}

void destination_free(struct destination *destination) {
    memory_free(destination->path);
    memory_free(destination->setting);
    memory_free(destination->existing_path);
    memory_free(destination->pattern);
    free_paths(&destination->traces);
    free_paths(&destination->snapshots);
    free_paths(&destination->preexisting_files);
}
