/* Code common to all importers: the process, its threads, progress reports and the end event. */
#pragma once
#include "tool/input/input.h"

/* The maximum weight of one record. It exceeds any real heap, and keeps sums finite. */
constexpr uint64_t IMPORT_BYTES_LIMIT = 1ULL << 62;

struct import {
    struct input_file *file;
    struct model *model;
    struct sink *sink;
    uint32_t process;

    /* Private. */
    ARRAY(uint32_t) threads; /* by tid */
    size_t next_progress_offset;
};

/* Initializes `process` with rate 1 and the file's base name. The importer may override both. */
void import_begin(struct import *import, struct input_file *file, struct model *model,
                  uint32_t process, struct sink *sink);
/* Returns the model's thread id for `tid`, which is the same in every replay. */
uint32_t import_get_thread(struct import *import, uint16_t tid);
/* Cheap enough to call for each record. */
void import_report_progress(struct import *import, size_t offset);
/* Emits EVENT_END, with TERMINATION_NONE if the file is marked incomplete. */
void import_end(struct import *import, uint64_t time_ns);
void import_free(struct import *import);
