/* The files of a process tree: those in the trace's directory whose member chunk has the tree's
 * tag. The tag depends on the file's name, so a trace that was copied or renamed is not among them.
 * The calling rules of trace_file.h apply. */
#pragma once
#include "shared/encoding/format.h"

struct tree_file {
    struct tree_member member; /* for a process that was killed, `end_ns` is an upper bound */
    uint64_t bytes;            /* once it has ended, including its journal and snapshots */
    uint32_t name;             /* an index into `names` */
    bool is_running, is_removed;
};

struct tree_snapshot {
    uint64_t bytes;
    uint32_t name;
    uint32_t file; /* 1 + the index of its trace, or 0 */
};

struct tree_files {
    uint64_t tree_id;
    int directory;
    ARRAY(struct tree_file) files;
    ARRAY(struct tree_snapshot) snapshots;
    byte_array names;
};

uint64_t tree_files_compute_tag(uint64_t tree_id, const char *path);
/* Lists the files beside `trace_path`. Returns false if this process cannot read that trace, and so
 * presumably not the others. Call tree_files_free in either case. */
bool tree_files_list(struct tree_files *tree, uint64_t tree_id, const char *trace_path);
/* Removes the files of the processes that ended by `max_end_ns`, and adds their totals to the
 * tree's record of removed processes. Does nothing while another process does so. */
void tree_files_remove(struct tree_files *tree, uint64_t max_end_ns);
void tree_files_free(struct tree_files *tree);
