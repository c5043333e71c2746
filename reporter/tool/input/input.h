/* The INPUT arguments: files of any supported format, directories, or "-". They are opened once,
 * replayed as often as needed, and merged as one process tree. */
#pragma once
#include "shared/pipeline/profile.h"
#include "tool/support/registry.h"

/* One file's bytes, already gunzipped. Mapped, so it may be far larger than memory. */
struct input_file {
    const char *name;
    const unsigned char *bytes;
    size_t length;
    /* An importer calls this periodically with its offset in `bytes`. */
    void (*progress)(struct input_file *, size_t position);
    /* Set by an importer that skipped data or stopped early: the offset and the cause. */
    struct error corruption;
    bool incomplete;
    /* Differential folded stacks: read the first column, not the second. */
    bool use_baseline_column;
};

/* Another tool's format, recognized by its content. */
struct importer {
    int order; /* lower is tried first */
    unsigned capabilities;
    bool (*recognize)(const unsigned char *bytes, size_t length);
    /* Emits all events, EVENT_END last, on threads of `process`, whose entry it fills in. A second
     * call on the same model must produce the same ids. A free needs only its block's id. Returns
     * false if nothing could be read. */
    bool (*read)(struct input_file *, struct model *, uint32_t process, struct sink *,
                 struct error *);
};
REGISTRY(importer);

struct inputs;

/* A problem with the input files themselves, which analysis/coverage.h reports as a gap. */
struct input_defect {
    bool is_stale; /* a later run was meant to replace the file; otherwise data was skipped */
    uint32_t text; /* string id: the file's name and the cause */
};
struct input_defects {
    ARRAY(struct input_defect) list;
};

/* A sampled block that nothing points to, by its id in a replay. */
struct lost_sample {
    uint32_t process;
    uint64_t id;
};
typedef ARRAY(struct lost_sample) lost_list;

struct input_options {
    struct resolver *resolver; /* for frames without embedded symbols; may be NULL */
    /* Reports corruption, once for each file, with its name and the offset. May be NULL. */
    void (*warn)(void *user_data, const char *message);
    /* `done` goes from 0 to 1 in each replay. May be NULL. */
    void (*progress)(void *user_data, double done);
    /* Polled during the replay of a trace, which fails if it returns true. May be NULL. */
    bool (*should_interrupt)(void *user_data);
    void *context; /* the user_data of these callbacks */
    bool use_baseline_column;
    /* Lists the lost samples for --reach, and may replay the inputs. Called once. May be NULL. */
    bool (*find_lost)(struct inputs *, lost_list *, struct error *);
    struct query *query; /* inputs_open adds the recorded views to it; may be NULL */
    /* For speed: a profile's histograms may be invalid, except for `allocated` in `by_size`. */
    bool omits_histograms;
    bool expect_many_queries; /* a replay then also records data that speeds up later ones */
};

typedef ARRAY(char *) path_list;
/* Appends `path`; for a directory, its traces, or its other files if it has no traces. The caller
 * frees each path. Fails if the directory is empty or unreadable. */
bool inputs_expand_path(const char *path, path_list *paths, struct error *error);

struct inputs *inputs_open(char *const *paths, size_t count, const struct input_options *options,
                           struct error *error);
void inputs_close(struct inputs *inputs);
/* The model of all replays. Its ids stay valid from one replay to the next. */
struct model *inputs_get_model(struct inputs *inputs);
/* Whether the file at `path` is one of them, under any name. */
bool inputs_contain_file(const struct inputs *inputs, const char *path);
/* Adds the --hide, --collapse and --metric options of the processes' HEAPTAP_FILTER to `query`. */
void inputs_add_recorded_views(const struct inputs *inputs, struct query *query);
/* The capabilities that all inputs have without a filter. Needs no replay. */
unsigned inputs_get_capabilities(const struct inputs *inputs);

/* For a diff of two runs: makes an id or label in --process or --thread also select its
 * counterpart, which has the same name and the same rank among those with that name. Call it for
 * each side, before building profiles. NULL removes the peer. Returns whether the peer changed. */
bool inputs_set_peer(struct inputs *inputs, const struct inputs *peer);

/* Runs the pipeline, and resolves the frames. Fails if `query` needs a capability that the inputs
 * lack. The profile stays valid through later replays, until inputs_close. */
struct profile *inputs_build_profile(struct inputs *inputs, const struct query *query,
                                     struct error *error);

/* Whether it filters, and only by stack, span or thread. */
bool query_selects_only_contexts(const struct query *query);
/* For such a query, returns a profile with `is_preview`, in a time that does not depend on the
 * length of the inputs. Returns NULL if they are short, or are not all whole streams. `unfiltered`
 * must have been built with expect_many_queries. */
struct profile *inputs_build_preview(struct inputs *inputs, const struct profile *unfiltered,
                                     const struct query *query);

/* Embed one as the first member. The block is valid only during the call. */
struct block_observer {
    void (*on_block)(struct block_observer *, enum event_kind, const struct block *,
                     uint64_t time_ns);
};

/* As inputs_build_profile, and reports to `observer`, in time order, the allocation, promotion and
 * free of each block in the profile's total. A block that several processes inherited is reported
 * once. Frames may still be unresolved. */
struct profile *inputs_build_profile_with_observer(struct inputs *inputs, const struct query *query,
                                                   struct block_observer *observer,
                                                   struct error *error);

/* Sends `sink` the events of the blocks that pass `query`, and all other events, in time order from
 * the start of the earliest process. A free has all fields of its block. Each process emits its own
 * copy of an inherited block, and a checkpoint only its live blocks. With `resolve_first`, frames
 * are resolved before the first event. */
bool inputs_replay(struct inputs *inputs, const struct query *query, bool resolve_first,
                   struct sink *sink, struct error *error);
