/* Maps each allocation context to its site, for every --by, and aggregates contexts by site. */
#include "tool/analysis/sites.h"

#include "shared/core/function_names.h"
#include "shared/core/printable.h"
#include "shared/pipeline/name_pattern.h"
#include "tool/analysis/attribution/distinct_labels.h"
#include "tool/analysis/attribution/gem.h"
#include "tool/support/intern.h"

#include <inttypes.h>
#include <string.h>

const char *const grouping_names[GROUPING_COUNT] = {"function", "line",  "file", "module",
                                                    "thread",   "size",  "span", "process",
                                                    "task",     "class", "gem",  "value"};

bool grouping_parse(const char *word, const struct profile *profile, enum grouping *grouping,
                    struct error *error) {
    if (!word) {
        *grouping = profile->capabilities & CAPABILITY_STACKS ? BY_FUNCTION : BY_LINE;
        return true;
    }
    for (*grouping = 0; *grouping < GROUPING_COUNT; ++*grouping)
        if (strcmp(word, grouping_names[*grouping]) == 0)
            return true;
    return error_set(error, "--by: '%.200s' is none of: " GROUPING_CHOICES, word);
}

/* The site of a context depends on one small integer, its group id, so each site is named once. */
struct grouper {
    struct sites *sites;
    struct model *model;
    ARRAY(uint32_t) site_of_group, site_of_name, site_of_function; /* 1 + an index in sites->list */
    uint32_t *span_of_stack; /* BY_SPAN only: 1 + the name id of the innermost span */
};

static struct site make_site(struct model *model, uint32_t name, const char *fallback) {
    name = name ? name : model_intern_string(model, fallback);
    return (struct site){name, name, name};
}

static struct site make_path_site(struct model *model, uint32_t path, const char *fallback) {
    struct site site = make_site(model, path, fallback);
    site.key = model_intern_string(model, path_get_basename(model_get_string(model, site.name)));
    return site;
}

static struct site make_code_site(struct model *model, enum grouping grouping,
                                  struct source_location location) {
    if (grouping == BY_GEM)
        return make_site(model, gem_find_name(model, location.file), "other");
    if (grouping == BY_MODULE) {
        struct site site = make_path_site(model, location.module, "[no module]");
        /* As a NAME, an identifier is a function, so such a module is shown in brackets. */
        const char *name = model_get_string(model, site.key);
        site.label = strpbrk(name, ".+-[") ? site.key : intern_format(model, "[%s]", name);
        return site;
    }
    if (grouping == BY_FILE && location.file)
        return make_path_site(model, location.file, "");
    if (grouping == BY_FILE) {
        const char *module = path_get_basename(model_get_string(model, location.module));
        return make_site(model, *module ? intern_format(model, "[%s]", module) : 0, "[no file]");
    }
    struct site site = {location.function, function_name_shorten(model, location.function),
                        function_name_normalize(model, model_get_string(model, location.function)),
                        location.definition.path, location.definition.line};
    if (grouping == BY_LINE && location.file) {
        site.name =
            intern_format(model, "%s:%u", model_get_string(model, location.file), location.line);
        site.label = source_location_format(model, &location);
        site.line = location.line;
    }
    return site;
}

/* Process and thread ids differ between runs, so the key is `name`, without the id in `label`. */
static struct site make_numbered_site(struct model *model, uint32_t name, uint32_t label) {
    struct site site = make_site(model, name, "[unnamed]");
    site.name = site.label = label;
    return site;
}

static uint32_t quote_prefix(struct model *model, uint32_t text) {
    enum { MAX_PREFIX_BYTES = 64 };
    struct interned_string string = model->strings.items[text];
    uint32_t length = string.length < MAX_PREFIX_BYTES ? string.length : MAX_PREFIX_BYTES;
    while (length > 0 && (string.bytes[length] & 0xc0) == 0x80)
        length--;
    byte_array escaped = {};
    printable_append(&escaped, string.bytes, length);
    array_push(&escaped, 0);
    text = intern_format(model, "\"%s\"%s", (const char *)escaped.items,
                         length < string.length ? "..." : "");
    array_free(&escaped);
    return text;
}

static uint32_t get_group_id(struct grouper *grouper, const struct allocation_context *context) {
    if (grouper->span_of_stack)
        return grouper->span_of_stack[context->stack];
    switch (grouper->sites->grouping) {
    case BY_THREAD:
        return context->thread;
    case BY_PROCESS:
        return grouper->model->threads.items[context->thread].process;
    case BY_TASK:
        return context->task;
    case BY_CLASS:
        return context->class_name;
    case BY_VALUE:
        return context->value;
    default:
        return attribution_find_position(grouper->sites->attribution, context->stack).inline_id;
    }
}

static struct source_location get_location(struct grouper *grouper,
                                           const struct allocation_context *context) {
    struct attribution *attribution = grouper->sites->attribution;
    return attribution_get_location(attribution,
                                    attribution_find_position(attribution, context->stack));
}

static struct site name_site(struct grouper *grouper, const struct allocation_context *context,
                             uint32_t group_id) {
    struct model *model = grouper->model;
    switch (grouper->sites->grouping) {
    case BY_THREAD:
        return make_numbered_site(model, model->threads.items[group_id].name,
                                  thread_intern_label(model, group_id));
    case BY_PROCESS:
        return make_numbered_site(model, model->processes.items[group_id].program,
                                  process_intern_label(model, group_id));
    case BY_SPAN:
        return make_site(model, group_id ? group_id - 1 : 0, "[no span]");
    case BY_TASK:
        return make_site(model, group_id, "[no task]");
    case BY_CLASS:
        return make_site(model, group_id, "[no class]");
    case BY_VALUE:
        return (struct site){group_id - 1, quote_prefix(model, group_id - 1), group_id - 1};
    default:
        return make_code_site(model, grouper->sites->grouping, get_location(grouper, context));
    }
}

static void qualify_site(struct grouper *grouper, struct site *site) {
    struct model *model = grouper->model;
    struct source_location location =
        get_location(grouper, &model->contexts.items[site->first_context]);
    const char *qualifier = model_get_string(model, location.qualifier);
    if (site->line)
        qualifier = model_get_string(model, intern_format(model, "%s:%u", qualifier, site->line));
    site->unique_name =
        intern_format(model, "%s (%s)", model_get_string(model, site->name), qualifier);
    site->label = intern_format(model, "%s (%s)", model_get_string(model, site->label), qualifier);
}

static uint32_t find_site(struct grouper *grouper, const struct allocation_context *context) {
    uint32_t group_id = get_group_id(grouper, context);
    array_extend(&grouper->site_of_group, (size_t)group_id + 1);
    uint32_t *found = &grouper->site_of_group.items[group_id];
    if (*found)
        return *found;
    struct site site = name_site(grouper, context, group_id);
    array_extend(&grouper->site_of_name, (size_t)site.name + 1);
    uint32_t *site_number = &grouper->site_of_name.items[site.name];
    struct source_location location = {};
    if (grouper->sites->grouping <= BY_LINE)
        location = get_location(grouper, context);
    if (location.qualifier && site.name == location.function) {
        array_extend(&grouper->site_of_function, (size_t)location.function_id + 1);
        site_number = &grouper->site_of_function.items[location.function_id];
    }
    if (!*site_number) {
        site.unique_name = site.name;
        array_push(&grouper->sites->list, site);
        *site_number = (uint32_t)grouper->sites->list.count;
    }
    return *found = *site_number;
}

/* Only functions that are sites need telling apart, so a name is qualified only if two have it. */
static void qualify_repeated_names(struct grouper *grouper) {
    struct sites *sites = grouper->sites;
    uint32_t *count_by_name = memory_allocate(grouper->model->strings.count * sizeof(uint32_t));
    for (size_t i = 0; i < sites->list.count; i++)
        count_by_name[sites->list.items[i].name]++;
    for (size_t i = 0; i < sites->list.count; i++) {
        struct site *site = &sites->list.items[i];
        if (count_by_name[site->name] > 1)
            qualify_site(grouper, site);
    }
    memory_free(count_by_name);
}

static uint32_t *find_spans(const struct model *model) {
    uint32_t *spans = memory_allocate(model->nodes.count * sizeof *spans);
    for (size_t stack = 1; stack < model->nodes.count; stack++) {
        struct node node = model->nodes.items[stack];
        const struct frame *frame = &model->frames.items[node.frame];
        spans[stack] = frame->kind == FRAME_SPAN ? (uint32_t)frame->offset + 1 : spans[node.parent];
    }
    return spans;
}

bool sites_get_context_stats(const struct sites *sites, uint32_t context_id,
                             struct allocation_stats *stats) {
    return (sites->mapped ? profile_get_mapped_stats : profile_get_stats)(sites->profile,
                                                                          context_id, stats);
}

static bool has_blocks(const struct allocation_stats *stats) {
    return stats->allocated.samples || stats->live.samples || stats->peak.samples;
}

static void group_contexts(struct sites *sites) {
    struct model *model = sites->profile->model;
    enum grouping grouping = sites->grouping;
    struct grouper grouper = {sites, model};
    if (grouping == BY_SPAN)
        grouper.span_of_stack = find_spans(model);
    /* Span time is not attributed to code locations. */
    bool with_time = grouping == BY_SPAN || grouping == BY_THREAD || grouping == BY_PROCESS ||
                     grouping == BY_TASK;
    array_extend(&sites->next_context, model->contexts.count);
    for (uint32_t id = 1; id < model->contexts.count; id++) {
        const struct allocation_context *context = &model->contexts.items[id];
        struct allocation_stats stats;
        if ((grouping == BY_VALUE && !context->value) ||
            !sites_get_context_stats(sites, id, &stats) ||
            !(has_blocks(&stats) || (with_time && stats.span_count)))
            continue;
        uint32_t number = sites->site_of_context.items[id] = find_site(&grouper, context);
        struct site *site = &sites->list.items[number - 1];
        stats_add(&site->stats, &stats);
        sites->next_context.items[id] = site->first_context;
        site->first_context = id;
    }
    if (grouper.site_of_function.count > 0)
        qualify_repeated_names(&grouper);
    array_free(&grouper.site_of_function);
    array_free(&grouper.site_of_group);
    array_free(&grouper.site_of_name);
    memory_free(grouper.span_of_stack);
}

struct site_history sites_get_history(const struct sites *sites, const struct site *site) {
    struct site_history history = {};
    for (uint32_t id = site->first_context; id; id = sites->next_context.items[id])
        growth_add_rows(&history, sites->profile, HISTOGRAM_BUCKETS + (size_t)id);
    return history;
}

static void detect_growth(struct sites *sites, const struct heap_history *heap) {
    for (size_t i = 0; i < sites->list.count; i++) {
        struct site *site = &sites->list.items[i];
        if (site->stats.live.samples == 0)
            continue;
        struct site_history history = sites_get_history(sites, site);
        site->stats.growth_bytes_per_second =
            growth_compute_rate(sites->profile, heap, &history, &site->stats);
    }
}

static void group_sizes(struct sites *sites, const struct heap_history *heap) {
    struct model *model = sites->profile->model;
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        uint64_t limit = 1ULL << bucket, minimum = limit / 2;
        struct site site = {.stats = sites->profile->by_size[bucket]};
        if (!has_blocks(&site.stats))
            continue;
        struct site_history history = {};
        growth_add_rows(&history, sites->profile, bucket);
        site.stats.growth_bytes_per_second =
            growth_compute_rate(sites->profile, heap, &history, &site.stats);
        site.name = site.unique_name = site.key =
            intern_format(model, "%" PRIu64 "..%" PRIu64, minimum, limit - 1);
        site.label = intern_format(model, "%s to %s%s", format_size((double)minimum).text,
                                   limit > 1024 ? "under " : "",
                                   format_size((double)(limit - (limit <= 1024))).text);
        array_push(&sites->list, site);
    }
}

bool sites_has_source_files(const struct model *model) {
    for (size_t i = 1; i < model->locations.count; i++)
        if (model->locations.items[i].file)
            return true;
    return false;
}

/* A native trace also has no modules if it contains only spans. */
static bool is_imported(const struct model *model) {
    for (size_t i = 1; i < model->frames.count && model->modules.count == 1; i++)
        if (model->frames.items[i].kind != FRAME_SPAN)
            return true;
    return false;
}

/* Returns a description of the data that `grouping` needs and `profile` lacks, or NULL. */
static const char *find_missing_data(const struct profile *profile, enum grouping grouping) {
    const struct model *model = profile->model;
    bool imported = is_imported(model);
    switch (grouping) {
    case BY_FUNCTION:
        return profile->capabilities & CAPABILITY_STACKS ? nullptr : "functions; try --by line";
    case BY_LINE:
    case BY_FILE:
        return !imported || sites_has_source_files(model) ? nullptr
                                                          : "files or lines; try --by function";
    case BY_MODULE:
        return imported ? "modules; try --by file or --by function" : nullptr;
    case BY_THREAD:
        return profile->capabilities & CAPABILITY_THREADS ? nullptr : "threads";
    case BY_SIZE:
        return profile->capabilities & CAPABILITY_SIZES ? nullptr : "sizes of individual blocks";
    case BY_SPAN:
    case BY_TASK:
        return imported ? "spans or tasks, which come from heaptap's C API" : nullptr;
    case BY_CLASS:
    case BY_GEM:
    case BY_VALUE:
        return profile->capabilities & CAPABILITY_CLASSES ? nullptr
                                                          : "Ruby objects; try --by function";
    default:
        return nullptr;
    }
}

static void make_labels_distinct(struct sites *sites) {
    labeled_name_list rows = {};
    for (size_t i = 0; i < sites->list.count; i++)
        array_push(&rows,
                   (struct labeled_name){sites->list.items[i].name, sites->list.items[i].label});
    /* A value's full name is neither bounded nor quoted. */
    if (sites->grouping != BY_VALUE)
        labels_make_distinct(sites->profile->model, &rows, sites->grouping <= BY_LINE);
    for (size_t i = 0; i < rows.count; i++)
        sites->list.items[i].label = rows.items[i].label;
    array_free(&rows);
}

struct sites *sites_new(const struct profile *profile, const struct sites_options *options,
                        struct error *error) {
    const char *missing = find_missing_data(profile, options->grouping);
    if (missing) {
        error_set(error, "--by %s: this input records no %s", grouping_names[options->grouping],
                  missing);
        return nullptr;
    }
    struct sites *sites = memory_allocate(sizeof *sites);
    sites->profile = profile;
    sites->grouping = options->grouping;
    sites->mapped = options->mapped;
    sites->owns_attribution = !options->attribution;
    sites->attribution = options->attribution ? options->attribution
                                              : attribution_new(profile->model, options->query);
    sites->scratch = memory_allocate(sizeof *sites->scratch);
    array_extend(&sites->site_of_context, profile->model->contexts.count);
    struct heap_history heap = growth_summarize_heap(profile, options->mapped);
    if (options->grouping == BY_SIZE) {
        group_sizes(sites, &heap);
    } else {
        group_contexts(sites);
        detect_growth(sites, &heap);
    }
    make_labels_distinct(sites);
    return sites;
}

void sites_free(struct sites *sites) {
    if (!sites)
        return;
    if (sites->owns_attribution)
        attribution_free(sites->attribution);
    array_free(&sites->list);
    array_free(&sites->site_of_context);
    array_free(&sites->next_context);
    array_free(&sites->scratch->sums);
    array_free(&sites->scratch->total_of_chain);
    memory_free(sites->scratch);
    memory_free(sites);
}
