/* Copies the chunks of a pointer graph to a file, and drains the rings between them. */
#pragma once
#include "shared/core/array.h"

/* After heap_scan_begin and its checkpoint: calls `write_chunk` for each chunk until it fails. */
void graph_output_copy_chunks(bool (*write_chunk)(void *context, byte_array *bytes), void *context);
