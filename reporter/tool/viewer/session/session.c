/* Opens inputs, builds the profiles for a request, and caches the latest ones. */
#include "tool/viewer/session/session.h"

#include "tool/analysis/supported_queries.h"
#include "tool/support/paths.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct viewer_session {
    struct input_options caller_options, options;
    const struct parameter_list *initial;
    _Atomic double progress;
    atomic_size_t
        waiting_count; /* of requests that wait for the lock, other than background ones */

    pthread_mutex_t lock; /* held with a view; protects the fields below and the models */
    ARRAY(struct dataset) datasets;
    struct view_cache *cache;
    bool is_background, is_interrupted; /* the request that holds the lock */
};

static void record_progress(void *context, double progress) {
    struct viewer_session *session = context;
    atomic_store_explicit(&session->progress, progress, memory_order_relaxed);
}

static bool should_interrupt(void *context) {
    struct viewer_session *session = context;
    session->is_interrupted |= session->is_background && session->waiting_count > 0;
    return session->is_interrupted;
}

static void forward_warning(void *context, const char *message) {
    struct viewer_session *session = context;
    if (session->caller_options.warn)
        session->caller_options.warn(session->caller_options.context, message);
}

struct viewer_session *viewer_session_new(const struct input_options *options,
                                          const struct parameter_list *initial) {
    struct viewer_session *session = memory_allocate(sizeof *session);
    session->caller_options = session->options = *options;
    session->options.progress = record_progress;
    session->options.should_interrupt = should_interrupt;
    session->options.warn = forward_warning;
    session->options.context = session;
    session->options.expect_many_queries = true;
    session->initial = initial;
    session->cache = view_cache_new();
    pthread_mutex_init(&session->lock, nullptr);
    return session;
}

static void free_filtered_profile(struct viewer_session *session, struct dataset *dataset) {
    view_cache_drop_profiles(session->cache);
    profile_free(dataset->filtered);
    memory_free(dataset->filter_string);
    dataset->filtered = nullptr;
    dataset->filter_string = nullptr;
}

void viewer_session_free(struct viewer_session *session) {
    for (size_t i = 0; i < session->datasets.count; i++) {
        struct dataset *dataset = &session->datasets.items[i];
        free_filtered_profile(session, dataset);
        profile_free(dataset->unfiltered);
        if (dataset->inputs && !dataset->fixed_profile)
            inputs_close(dataset->inputs);
    }
    view_cache_free(session->cache);
    array_free(&session->datasets);
    pthread_mutex_destroy(&session->lock);
    memory_free(session);
}

void viewer_session_add_dataset(struct viewer_session *session, const struct dataset *dataset) {
    array_push(&session->datasets, *dataset);
}

bool viewer_session_open_dataset(struct viewer_session *session, size_t index,
                                 struct error *error) {
    struct dataset *dataset = &session->datasets.items[index];
    session->options.use_baseline_column = dataset->use_baseline_column;
    if (!dataset->inputs)
        dataset->inputs =
            inputs_open(dataset->paths, dataset->path_count, &session->options, error);
    return dataset->inputs;
}

const struct dataset *viewer_session_get_dataset(const struct viewer_session *session,
                                                 size_t index) {
    return index < session->datasets.count ? &session->datasets.items[index] : nullptr;
}

const struct parameter_list *
viewer_session_get_initial_parameters(const struct viewer_session *session) {
    return session->initial;
}

double viewer_session_get_progress(const struct viewer_session *session) {
    return atomic_load_explicit(&session->progress, memory_order_relaxed);
}

static struct dataset *open_selected_dataset(struct viewer_session *session, const char *parameter,
                                             struct error *error) {
    char *end;
    size_t index = strtoul(parameter, &end, 10);
    if (*end || index >= session->datasets.count) {
        error_set(error, "invalid dataset index '%.200s': must be below %zu", parameter,
                  session->datasets.count);
        return nullptr;
    }
    bool opened = viewer_session_open_dataset(session, index, error);
    return opened ? &session->datasets.items[index] : nullptr;
}

static const struct profile *get_unfiltered_profile(struct dataset *dataset, struct error *error) {
    struct query empty_query;
    query_init(&empty_query);
    if (!dataset->unfiltered)
        dataset->unfiltered = inputs_build_profile(dataset->inputs, &empty_query, error);
    return dataset->unfiltered;
}

static struct profile *build_filtered_profile(const struct viewer_view *view,
                                              struct dataset *dataset, struct error *error) {
    struct profile *profile = nullptr;
    /* The timeline needs the unfiltered profile in any case. */
    if (view->accepts_preview && query_selects_only_contexts(&view->query) &&
        get_unfiltered_profile(dataset, error))
        profile = inputs_build_preview(dataset->inputs, dataset->unfiltered, &view->query);
    profile = profile ? profile : inputs_build_profile(dataset->inputs, &view->query, error);
    if (!view_is_interrupted(view))
        return profile;
    profile_free(profile); /* it may lack the result of a second replay */
    return nullptr;
}

static const struct profile *get_profile(const struct viewer_view *view, struct dataset *dataset,
                                         const struct dataset *peer, struct error *error) {
    struct viewer_session *session = view->session;
    const char *filter = query_get_string(&view->query);
    if (dataset->fixed_profile)
        return dataset->fixed_profile;
    if (inputs_set_peer(dataset->inputs, peer ? peer->inputs : nullptr) && dataset->filtered)
        free_filtered_profile(session, dataset);
    if (!*filter)
        return get_unfiltered_profile(dataset, error);
    if (dataset->filtered && strcmp(dataset->filter_string, filter) == 0 &&
        (view->accepts_preview || !dataset->filtered->is_preview))
        return dataset->filtered;
    /* A preview stays cached if the replay that would replace it is interrupted. */
    if (dataset->filtered && !dataset->filtered->is_preview)
        free_filtered_profile(session, dataset);
    struct profile *profile = build_filtered_profile(view, dataset, error);
    if (profile) {
        free_filtered_profile(session, dataset);
        dataset->filter_string = string_format("%s", filter);
        dataset->filtered = profile;
    }
    return profile;
}

bool viewer_session_acquire_view(struct viewer_session *session,
                                 const struct parameter_list *parameters, bool accepts_preview,
                                 struct viewer_view *view, struct error *error) {
    bool is_background = *parameters_get_value(parameters, "background");
    session->waiting_count += !is_background;
    pthread_mutex_lock(&session->lock);
    session->waiting_count -= !is_background;
    session->is_background = is_background;
    session->is_interrupted = false;
    *view = (struct viewer_view){parameters, .cache = session->cache, .session = session,
                                 .accepts_preview = accepts_preview};
    query_init(&view->query);
    view->dataset =
        open_selected_dataset(session, parameters_get_value(parameters, "input"), error);
    if (!view->dataset)
        return false;
    view->model = inputs_get_model(view->dataset->inputs);
    if (!parameters_apply_to_query(parameters, view->model, &view->query, error))
        return false;
    inputs_add_recorded_views(view->dataset->inputs, &view->query);
    const char *base = parameters_get_value(parameters, "base");
    if (*base && !(view->base_dataset = open_selected_dataset(session, base, error)))
        return false;
    view->profile = get_profile(view, view->dataset, view->base_dataset, error);
    if (!view->profile)
        return false;
    if (*base) {
        view->base = get_profile(view, view->base_dataset, view->dataset, error);
        if (!view->base)
            return false;
    }
    view->query.metric =
        supported_queries_select_metric(view->profile, &view->query, view->base != nullptr);
    view_cache_select(view->cache, view->profile, view->base, &view->query);
    return grouping_parse(nullptr, view->profile, &view->grouping, error) &&
           profile_supports_metric(view->profile, view->query.metric, error) &&
           (!view->base || profile_supports_metric(view->base, view->query.metric, error));
}

bool view_is_interrupted(const struct viewer_view *view) {
    return view->session->is_interrupted;
}

void viewer_session_release_view(struct viewer_view *view) {
    query_free(&view->query);
    pthread_mutex_unlock(&view->session->lock);
}

const struct profile *view_get_unfiltered_profile(struct viewer_view *view, struct error *error) {
    return *query_get_string(&view->query) ? get_unfiltered_profile(view->dataset, error)
                                           : view->profile;
}
