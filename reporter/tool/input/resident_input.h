/* Adds each process's resident memory scan to a profile, as a replay reaches its end. */
#pragma once
#include "shared/pipeline/aggregator.h"
#include "tool/input/process_inputs.h"

/* Set `aggregator`, and zero the other fields. */
struct resident_builder {
    struct aggregator *aggregator;

    /* Private. */
    const struct process_input *input; /* whose scan is loaded */
    ARRAY(struct scanned_block) blocks;
    struct hash_index block_index;
    bool has_unscanned_heap;
};

/* For a block that is live at the end of `input`. */
void resident_builder_add_block(struct resident_builder *builder, const struct process_input *input,
                                const struct block *block);
/* After its blocks, and before aggregator_end_process. */
void resident_builder_end_process(struct resident_builder *builder,
                                  const struct process_input *input);
/* Also frees `builder`. `profile` is NULL after a failed replay. */
void resident_builder_finish(struct resident_builder *builder, struct profile *profile);

/* Appends the chunks of the scan of `input`, if it has one, to `out`. */
void resident_input_copy_scan(const struct process_input *input, byte_array *out);
