/* The internals of `struct inputs`: its files, and the section or import for each process. */
#pragma once
#include "tool/input/id_set.h"
#include "tool/input/input.h"
#include "tool/input/preview/live_series.h"
#include "tool/support/background_resolver.h"
#include "tool/trace/reader.h"

struct opened_file {
    struct input_file public; /* as importers see it */
    struct inputs *inputs;
    struct loaded_file loaded;
    const struct importer *importer; /* NULL once converted to a trace, to be merged with others */
    struct trace trace;
    size_t released;
    bool warned;
};

struct process_input {
    struct opened_file *file;
    struct section *section; /* NULL if the importer is read directly */
    uint32_t process;
    unsigned capabilities;
    uint64_t offset_ns; /* its start time, relative to the earliest process */
    bool complete;      /* set by the last replay */

    /* The process from which it inherited blocks: an index into inputs.processes, or a greater
     * number for a parent that is not among the inputs. SIZE_MAX if it inherited none. */
    size_t parent;
    uint64_t last_fork_ns; /* 1 + the start time of its last inheriting child, or 0 */
    uint64_t first_own_id; /* set by a replay: smaller ids were inherited */

    bool is_running;                   /* it holds the lock of one of its files */
    ARRAY(struct section *) snapshots; /* those before the end of `section`, oldest first */
    /* During a selection: the snapshot whose blocks stand for those live at `substitute_ns`. */
    const struct section *substitute;
    uint64_t substitute_ns;
};

/* The replay positions of the unfiltered peak, and of the first mark with each text. */
struct position_index {
    bool done, marks_dropped;
    uint64_t peak_position;         /* 0 until known; an unfiltered profile also sets it */
    ARRAY(uint64_t) mark_positions; /* by string id; 0 if there is none */
    /* Once `done`: their times, and the size of the peak. */
    ARRAY(uint64_t) mark_times_ns;
    uint64_t peak_ns;
    double peak_bytes;
};

/* The ids of the blocks that pass a filter, for filters that need a preliminary replay. */
struct filter_results {
    uint32_t filter;    /* string id of query_get_string; 0 until the replay is done */
    struct query query; /* a shallow copy: its lists may have been freed */
    struct id_set accepted;
};

struct inputs {
    struct query recorded_views;
    struct model *model;
    struct input_options options;
    ARRAY(struct opened_file *) files;
    ARRAY(struct process_input) processes; /* by start time */
    const struct inputs *peer; /* see inputs_set_peer; only compared, as it may be closed */
    size_t absent_parents;
    uint64_t start_ns;
    size_t warnings;
    struct input_defects defects;
    struct background_resolver background_resolver;
    struct position_index positions;
    /* With expect_many_queries, from the unfiltered profile's replay. */
    struct live_series live_series;
    uint64_t event_count;
    struct filter_results cached_results; /* of the last selection, for the next with that filter */
    bool has_lost_set;
    struct id_set lost;
};

static inline bool input_is_checkpoint(const struct process_input *input) {
    return input->section && input->section->head.kind == SECTION_CHECKPOINT;
}

/* Whether a size limit dropped its oldest events, so that it starts with a checkpoint. */
static inline bool input_is_rotated(const struct process_input *input) {
    return input->section && input->section->head.kind == SECTION_CONTINUATION;
}

/* For a rotated input: the time from which it has every event. */
static inline uint64_t input_get_events_start(const struct process_input *input) {
    return input->offset_ns + input->section->checkpoint_ns + TICK_NS;
}

/* Whether it has only the totals of its freed blocks. */
static inline bool input_has_only_totals(const struct process_input *input) {
    return input_is_checkpoint(input) && !(input->section->head.flags & SECTION_UNFREED_ONLY);
}

static inline bool input_was_running_at(const struct process_input *input, uint64_t time_ns) {
    return time_ns >= input->offset_ns &&
           (input->is_running || time_ns <= input->offset_ns + input->section->end_ns);
}

/* Warns once about corruption in `file`, or about a missing end record if `lacks_end`. */
void file_warn_of_corruption(struct opened_file *file, bool lacks_end);
[[gnu::format(printf, 2, 3)]] void inputs_warn(struct inputs *inputs, const char *format, ...);
/* Selects one section for each process, and loads its definitions. */
void inputs_select_processes(struct inputs *inputs);
/* Sets the image_number of each process. */
void inputs_number_images(struct inputs *inputs);
