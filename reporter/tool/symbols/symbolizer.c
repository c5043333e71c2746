/* Sorts frames by module, keeps each build's files mapped between calls, and merges the results
 * from DWARF and from symbol tables. */
#include "tool/symbols/symbolizer.h"

#include "tool/symbols/demangle.h"
#include "tool/symbols/locator.h"
#include "tool/symbols/lookup.h"
#include "tool/symbols/split_dwarf.h"

#include <stdlib.h>

enum symbol_detail { DETAIL_NONE, DETAIL_SYMBOLS, DETAIL_LINES };

struct cached_module {
    struct build_files build;
    struct split_dwarf *split; /* NULL unless `found` */
    bool searched, found, warned;
    struct error search_error;
};

struct symbolizer {
    struct resolver resolver;
    struct symbolizer_options options;
    struct locator *locator;
    struct model *module_model; /* interns modules, whose ids must outlive the callers' models */
    ARRAY(struct cached_module) modules; /* indexed by id in `module_model` */
};

static struct cached_module *find_module(struct symbolizer *symbolizer, const struct model *model,
                                         const struct module *module) {
    struct module copy = *module;
    copy.path =
        model_intern_string(symbolizer->module_model, model_get_string(model, module->path));
    copy.build_id =
        model_intern_string(symbolizer->module_model, model_get_string(model, module->build_id));
    uint32_t id = model_intern_module(symbolizer->module_model, &copy);
    array_extend(&symbolizer->modules, id + 1);
    struct cached_module *cached = &symbolizer->modules.items[id];
    /* Another trace may refer to the same build by a path that still exists. */
    struct module *last_tried = &symbolizer->module_model->modules.items[id];
    if (!cached->searched || (!cached->found && last_tried->path != copy.path)) {
        cached->found =
            locator_find(symbolizer->locator, model, module, &cached->build, &cached->search_error);
        cached->split =
            cached->found ? split_dwarf_new(symbolizer->locator, &cached->build) : nullptr;
        cached->searched = true;
        last_tried->path = copy.path;
    }
    return cached;
}

static void warn_once(const struct symbolizer *symbolizer, struct cached_module *cached,
                      const struct error *message) {
    if (!cached->warned && symbolizer->options.warn)
        symbolizer->options.warn(symbolizer->options.context, message->text);
    cached->warned = true;
}

static void warn_module_missing(const struct symbolizer *symbolizer, struct cached_module *cached,
                                const struct model *model, const struct module *module,
                                bool has_provisional_names) {
    const char *path = model_get_string(model, module->path);
    /* Users cannot supply the vDSO of another kernel. */
    if (*path == '[')
        return;
    if (symbolizer->options.report_missing)
        symbolizer->options.report_missing(symbolizer->options.context);
    const char *remedy = "pass that build's directory to --debug-dir";
    if (!*model_get_string(model, module->build_id))
        remedy = module->modified_ns
                     ? "pass that build's directory to --debug-dir. The module has no build id, so "
                       "the directory must contain the binary with its original mtime; link with "
                       "-Wl,--build-id to use a debug file instead"
                     : "link it with -Wl,--build-id, trace again, and pass a copy to --debug-dir";
    struct error message;
    error_set(&message, "cannot symbolize %s%s: %s; %s", path,
              has_provisional_names ? " beyond the names stored in the trace" : "",
              cached->search_error.text, remedy);
    warn_once(symbolizer, cached, &message);
}

/* The traced process has no demangler. Returns whether any frame has a provisional name. */
static bool demangle_provisional_names(struct model *model, const struct lookup *lookups,
                                       size_t count) {
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        const struct frame *frame = &model->frames.items[lookups[i].frame];
        if (!model_frame_is_provisional(model, frame))
            continue;
        uint32_t *function = &model->locations.items[frame->first_location].function;
        if (symbol_is_mangled(model_get_string(model, *function)))
            *function = demangle_symbol(model, model_get_string(model, *function));
        found = true;
    }
    return found;
}

/* For the outermost function the ELF symbol overrides DWARF: it is the name that callers use, and a
 * stripped copy of the build yields the same name. */
static void symbolize_frames(const struct symbolizer *symbolizer, struct cached_module *cached,
                             struct model *model, struct lookup *lookups, size_t count) {
    const struct build_files *build = &cached->build;
    const bool *may_open = symbolizer->options.may_open;
    location_array locations = {};
    array_reserve(&locations, count);
    struct error message;
    bool is_complete =
        !build->dwarf ||
        lookup_in_dwarf(build->dwarf, !may_open || *may_open ? cached->split : nullptr, lookups,
                        count, model, &locations, &message);
    if (build->warning)
        is_complete = error_set(&message, "%s", build->warning);
    if (!is_complete) {
        error_wrap(&message, "incomplete debug information for %s", build->module_path);
        warn_once(symbolizer, cached, &message);
    }
    lookup_in_go_table(build->binary.elf, lookups, count, model, &locations);
    lookup_in_symbols(build->debug.elf, lookups, count);
    lookup_in_symbols(build->binary.elf, lookups, count);
    lookup_in_symbols(build->mini_debug.elf, lookups, count);
    uint32_t function = 0;
    for (size_t i = 0; i < count; i++) {
        const struct lookup *lookup = &lookups[i];
        struct location symbol_only = {};
        struct location *outermost =
            lookup->location_count ? &locations.items[lookup->first_location] : &symbol_only;
        if (lookup->symbol) {
            if (i == 0 || lookup->symbol != lookups[i - 1].symbol)
                function = demangle_symbol(model, lookup->symbol);
            if (!outermost->function || !symbol_is_mangled(model_get_string(model, function)))
                outermost->function = function;
            if ((!outermost->file || (lookup->lacks_split_unit && !outermost->definition_file)) &&
                lookup->symbol_file)
                outermost->definition_file = model_intern_string(model, lookup->symbol_file);
        }
        const struct frame *frame = &model->frames.items[lookup->frame];
        if (lookup->lacks_split_unit || build->lacks_alt_file)
            outermost->last_column = PROVISIONAL_COLUMN;
        if (lookup->location_count)
            model_set_frame_locations(model, lookup->frame, outermost, lookup->location_count);
        else if (lookup->symbol ? !frame->location_count ||
                                      (model_frame_is_provisional(model, frame) &&
                                       !model->locations.items[frame->first_location].line)
                                : !frame->location_count && build->dwarf)
            model_set_frame_locations(model, lookup->frame, outermost, lookup->symbol ? 1 : 0);
    }
    array_free(&locations);
}

static int compare_frames(const void *first, const void *second, void *context) {
    const struct frame *frames = context;
    const struct frame *left = &frames[((const struct lookup *)first)->frame];
    const struct frame *right = &frames[((const struct lookup *)second)->frame];
    if (left->module != right->module)
        return left->module < right->module ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* Returns, indexed by module id, the highest detail that any of `frames` already has. */
static enum symbol_detail *get_embedded_details(const struct model *model, const uint32_t *frames,
                                                size_t count) {
    enum symbol_detail *details = memory_allocate(model->modules.count * sizeof *details);
    for (size_t i = 0; i < count; i++) {
        const struct frame *frame = &model->frames.items[frames[i]];
        if (model_frame_is_provisional(model, frame))
            continue;
        if (frame->location_count && model->locations.items[frame->first_location].line)
            details[frame->module] = DETAIL_LINES;
        else if (frame->resolved && details[frame->module] == DETAIL_NONE)
            details[frame->module] = DETAIL_SYMBOLS;
    }
    return details;
}

static void resolve_frames(struct resolver *resolver, struct model *model, const uint32_t *frames,
                           size_t frame_count) {
    struct symbolizer *symbolizer = (struct symbolizer *)resolver;
    enum symbol_detail *details = get_embedded_details(model, frames, frame_count);
    struct lookup *lookups = memory_allocate(frame_count * sizeof *lookups);
    size_t count = 0;
    for (size_t i = 0; i < frame_count; i++) {
        const struct frame *frame = &model->frames.items[frames[i]];
        if (frame->module && (!frame->resolved || details[frame->module] != DETAIL_LINES ||
                              model_frame_is_provisional(model, frame)))
            lookups[count++] = (struct lookup){.address = frame->offset, .frame = frames[i]};
    }
    qsort_r(lookups, count, sizeof *lookups, compare_frames, model->frames.items);
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint32_t id = model->frames.items[lookups[first].frame].module;
        while (end < count && model->frames.items[lookups[end].frame].module == id)
            end++;
        const struct module *module = &model->modules.items[id];
        struct cached_module *cached = find_module(symbolizer, model, module);
        bool has_provisional_names =
            demangle_provisional_names(model, lookups + first, end - first);
        if (cached->found)
            symbolize_frames(symbolizer, cached, model, lookups + first, end - first);
        else if (details[id] == DETAIL_NONE)
            warn_module_missing(symbolizer, cached, model, module, has_provisional_names);
    }
    memory_free(lookups);
    memory_free(details);
}

struct resolver *symbolizer_new(const struct symbolizer_options *options) {
    struct symbolizer *symbolizer = memory_allocate(sizeof *symbolizer);
    symbolizer->resolver.resolve = resolve_frames;
    symbolizer->options = *options;
    symbolizer->module_model = model_new();
    symbolizer->locator = locator_new(options, symbolizer->module_model);
    return &symbolizer->resolver;
}

void symbolizer_search_process_root(struct resolver *resolver, int pid) {
    locator_search_process_root(((struct symbolizer *)resolver)->locator, pid);
}

void symbolizer_search_mapped_files(struct resolver *resolver, int pid) {
    locator_search_mapped_files(((struct symbolizer *)resolver)->locator, pid);
}

void symbolizer_free(struct resolver *resolver) {
    struct symbolizer *symbolizer = (struct symbolizer *)resolver;
    if (!symbolizer)
        return;
    for (size_t i = 0; i < symbolizer->modules.count; i++) {
        split_dwarf_free(symbolizer->modules.items[i].split);
        build_files_close(&symbolizer->modules.items[i].build);
    }
    array_free(&symbolizer->modules);
    model_free(symbolizer->module_model);
    locator_free(symbolizer->locator);
    memory_free(symbolizer);
}
