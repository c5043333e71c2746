/* Opens the INPUT arguments: lists directories, and detects each file's format from its content. */
#include "shared/encoding/writer.h"
#include "tool/input/process_inputs.h"
#include "tool/input/stale_marker.h"
#include "tool/support/intern.h"
#include "tool/trace/recovery.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { WARNING_LIMIT = 20 };

void inputs_warn(struct inputs *inputs, const char *format, ...) {
    char message[2 * sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (inputs->options.warn && ++inputs->warnings <= WARNING_LIMIT + 1)
        inputs->options.warn(inputs->options.context,
                             inputs->warnings <= WARNING_LIMIT
                                 ? message
                                 : "further warnings about input files are suppressed");
}

void file_warn_of_corruption(struct opened_file *file, bool lacks_end) {
    const char *name = file->public.name;
    /* The last chunk of a running process may be incomplete. */
    if (file->warned || file->loaded.is_locked ||
        !(file->public.corruption.text[0] || file->trace.corruption.text[0] || lacks_end))
        return;
    file->warned = true;
    /* The resolver also interns strings and prints warnings. */
    background_resolver_join(&file->inputs->background_resolver);
    if (file->public.corruption.text[0] && !file->public.incomplete)
        array_push(
            &file->inputs->defects.list,
            (struct input_defect){.text = intern_format(file->inputs->model, "%.100s: %.250s", name,
                                                        file->public.corruption.text)});
    if (file->public.corruption.text[0])
        inputs_warn(file->inputs, "%s: %s", name, file->public.corruption.text);
    else if (file->trace.corruption.text[0])
        inputs_warn(file->inputs, "%s: %s; using the data before it", name,
                    file->trace.corruption.text);
    else
        inputs_warn(file->inputs,
                    "%s: stops at offset %zu with no end record: its process was killed or is "
                    "still running, or the file is truncated",
                    name, file->trace.current.end);
}

/* --- Directories --- */

static bool is_trace_name(const char *name) {
    const char *suffix = strrchr(name, '.');
    size_t length = strlen(name);
    if (suffix && strcmp(suffix, ".gz") == 0)
        length -= 3;
    return length > 5 && strncmp(name + length - 5, ".htap", 5) == 0;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static bool is_directory(const char *path) {
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static char *join_path(const char *directory, const char *name) {
    size_t length = strlen(directory);
    char *path = memory_allocate(length + strlen(name) + 2);
    sprintf(path, "%s%s%s", directory, !length || !*name || directory[length - 1] == '/' ? "" : "/",
            name);
    return path;
}

bool inputs_expand_path(const char *path, path_list *paths, struct error *error) {
    if (!is_directory(path)) {
        array_push(paths, join_path(path, ""));
        return true;
    }
    struct dirent **entries = nullptr;
    int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0)
        return error_set(error, "%s: %s", path, strerror(errno));
    /* Beside traces, any other profile is likely an export of them, and would count twice. */
    bool has_traces = false;
    for (int i = 0; i < count; i++)
        has_traces |= is_trace_name(entries[i]->d_name);
    size_t before = paths->count;
    for (int i = 0; i < count; i++) {
        char *file = join_path(path, entries[i]->d_name);
        struct stat status;
        if ((!has_traces || is_trace_name(file)) && stat(file, &status) == 0 &&
            S_ISREG(status.st_mode))
            array_push(paths, file);
        else
            memory_free(file);
        free(entries[i]);
    }
    free(entries);
    return paths->count > before || error_set(error, "%s: the directory holds no traces", path);
}

/* --- Files --- */

static const struct importer *find_importer(const unsigned char *bytes, size_t length) {
    const struct importer *best = nullptr;
    FOR_REGISTERED (importer, cursor) {
        if ((!best || (*cursor)->order < best->order) && (*cursor)->recognize(bytes, length))
            best = *cursor;
    }
    return best;
}

static bool is_readable(const unsigned char *bytes, size_t length) {
    return trace_recognize(bytes, length) || find_importer(bytes, length);
}

static void show_import_progress(struct input_file *public, size_t position) {
    struct opened_file *file = (struct opened_file *)public;
    const struct input_options *options = &file->inputs->options;
    loaded_file_release(&file->loaded, &file->released, position);
    if (options->progress)
        options->progress(options->context, (double)position / (double)public->length);
}

static bool detect_format(struct opened_file *file, struct error *error) {
    const struct loaded_file *loaded = &file->loaded;
    file->public.bytes = loaded->bytes;
    file->public.length = loaded->length;
    if (loaded->truncated) {
        error_set(&file->public.corruption,
                  "its gzip stream is truncated or corrupt at offset %zu of its content",
                  loaded->length);
        file->public.incomplete = true;
    }
    if (trace_recognize(loaded->bytes, loaded->length))
        return trace_open(&file->trace, loaded, error);
    if (loaded->length > 0 && (file->importer = find_importer(loaded->bytes, loaded->length)))
        return true;
    if (loaded->truncated)
        return error_set(error, "%s", file->public.corruption.text);
    if (loaded->length == 0)
        return error_set(error, "the file is empty");
    return error_set(error, "not a trace, or any other kind of profile that heaptap reads");
}

static void close_file(struct opened_file *file) {
    trace_close(&file->trace);
    loaded_file_close(&file->loaded);
    memory_free((char *)file->public.name);
    memory_free(file);
}

static bool has_file(const struct inputs *inputs, uint64_t device, uint64_t inode) {
    for (size_t i = 0; inode && i < inputs->files.count; i++)
        if (inputs->files.items[i]->loaded.inode == inode &&
            inputs->files.items[i]->loaded.device == device)
            return true;
    return false;
}

bool inputs_contain_file(const struct inputs *inputs, const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && has_file(inputs, status.st_dev, status.st_ino);
}

static bool open_file(struct inputs *inputs, const char *path, struct error *error) {
    struct opened_file *file = memory_allocate(sizeof *file);
    file->inputs = inputs;
    file->public.name = join_path(strcmp(path, "-") == 0 ? "stdin" : path, "");
    file->public.progress = show_import_progress;
    file->public.use_baseline_column = inputs->options.use_baseline_column;
    bool opened = loaded_file_open(&file->loaded, path, is_readable, error);
    if (opened && !trace_recover(&file->loaded, path,
                                 &(struct recovery_options){inputs->options.resolver}, error))
        inputs_warn(inputs, "%s: %s", path, error->text);
    opened = opened && detect_format(file, error);
    if (!opened)
        error_wrap(error, "%s", file->public.name);
    /* Recorded traces are deduplicated later by process uid, and other files here by inode. */
    bool has_uid = file->trace.sections.count > 0 && file->trace.sections.items[0].head.uid;
    if (opened && (has_uid || !has_file(inputs, file->loaded.device, file->loaded.inode)))
        array_push(&inputs->files, file);
    else
        close_file(file);
    return opened;
}

/* An unreadable file in a directory causes only a warning. */
static bool open_operand(struct inputs *inputs, const char *operand, struct error *error) {
    if (!is_directory(operand))
        return open_file(inputs, operand, error);
    path_list paths = {};
    size_t opened = 0;
    bool listed = inputs_expand_path(operand, &paths, error);
    for (size_t i = 0; i < paths.count; i++) {
        if (open_file(inputs, paths.items[i], error)) {
            opened++;
        } else if (is_trace_name(paths.items[i]) && paths.count > 1) {
            inputs_warn(inputs, "%s; left out", error->text);
            array_push(
                &inputs->defects.list,
                (struct input_defect){.text = model_intern_string(inputs->model, error->text)});
        }
    }
    if (listed && opened == 0 && !(paths.count == 1 && is_trace_name(paths.items[0])))
        error_set(error, "%s: the directory holds no traces that can be read", operand);
    for (size_t i = 0; i < paths.count; i++)
        memory_free(paths.items[i]);
    array_free(&paths);
    return opened > 0;
}

/* An operand is not stale if the later run is an operand too. */
static void check_stale_operand(struct inputs *inputs, char *const *paths, size_t count,
                                size_t index) {
    char newer_name[NAME_MAX + 1];
    if (!stale_marker_read(paths[index], newer_name))
        return;
    for (size_t i = 0; i < count; i++)
        if (strcmp(basename(paths[i]), newer_name) == 0)
            return;
    uint32_t text = intern_format(
        inputs->model,
        "%.150s is from an earlier run: the latest one with that --output wrote %.150s instead",
        paths[index], newer_name);
    array_push(&inputs->defects.list, (struct input_defect){true, text});
}

struct trace_conversion {
    struct sink sink;
    struct trace_writer writer;
};

static void convert_event(struct sink *sink, const struct event *event) {
    trace_writer_add_event(&((struct trace_conversion *)sink)->writer, event);
}

/* An importer reads its whole file in one call, but merging needs to interleave the inputs. */
static bool convert_to_trace(struct opened_file *file, struct error *error) {
    struct model *model = model_new();
    struct trace_conversion conversion = {{convert_event}};
    byte_array bytes = {};
    array_extend(&bytes, TRACE_HEADER_BYTES);
    trace_encode_file_header(0, 0, bytes.items);
    struct section_header header = {SECTION_STREAM, 0,
                                    file->importer->capabilities | CAPABILITY_ALLOCATED};
    uint32_t process = model_add_process(model, &(struct process){});
    trace_writer_begin(&conversion.writer, model, &header, &bytes);
    bool converted = file->importer->read(&file->public, model, process, &conversion.sink, error);
    trace_writer_flush(&conversion.writer);
    trace_writer_free(&conversion.writer);
    model_free(model);
    loaded_file_close(&file->loaded);
    file->loaded.bytes = bytes.items;
    file->loaded.length = bytes.count;
    file->importer = nullptr;
    return converted ? trace_open(&file->trace, &file->loaded, error)
                     : error_wrap(error, "%s", file->public.name);
}

struct inputs *inputs_open(char *const *paths, size_t count, const struct input_options *options,
                           struct error *error) {
    struct inputs *inputs = memory_allocate(sizeof *inputs);
    inputs->model = model_new();
    query_init(&inputs->recorded_views);
    if (options)
        inputs->options = *options;
    inputs->model->resolver = inputs->options.resolver;
    bool opened = count > 0 || error_set(error, "no input was given");
    for (size_t i = 0; opened && i < count; i++)
        opened = open_operand(inputs, paths[i], error);
    for (size_t i = 0; opened && inputs->files.count > 1 && i < inputs->files.count; i++)
        if (inputs->files.items[i]->importer)
            opened = convert_to_trace(inputs->files.items[i], error);
    if (!opened) {
        inputs_close(inputs);
        return nullptr;
    }
    inputs_select_processes(inputs);
    for (size_t i = 0; i < count; i++)
        check_stale_operand(inputs, paths, count, i);
    if (inputs->options.query)
        inputs_add_recorded_views(inputs, inputs->options.query);
    for (size_t i = 0; i < inputs->files.count; i++)
        if (!inputs->files.items[i]->importer)
            file_warn_of_corruption(inputs->files.items[i], false);
    return inputs;
}

void inputs_close(struct inputs *inputs) {
    if (!inputs)
        return;
    for (size_t i = 0; i < inputs->files.count; i++)
        close_file(inputs->files.items[i]);
    array_free(&inputs->files);
    for (size_t i = 0; i < inputs->processes.count; i++)
        array_free(&inputs->processes.items[i].snapshots);
    array_free(&inputs->processes);
    array_free(&inputs->defects.list);
    array_free(&inputs->positions.mark_positions);
    array_free(&inputs->positions.mark_times_ns);
    id_set_free(&inputs->cached_results.accepted);
    id_set_free(&inputs->lost);
    live_series_free(&inputs->live_series);
    query_free(&inputs->recorded_views);
    model_free(inputs->model);
    memory_free(inputs);
}

struct model *inputs_get_model(struct inputs *inputs) {
    return inputs->model;
}

void inputs_add_recorded_views(const struct inputs *inputs, struct query *query) {
    query_merge_views(query, &inputs->recorded_views);
}

unsigned inputs_get_capabilities(const struct inputs *inputs) {
    unsigned capabilities = ~0U;
    for (size_t i = 0; i < inputs->processes.count; i++)
        capabilities &= inputs->processes.items[i].capabilities;
    return capabilities;
}
