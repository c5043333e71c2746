/* Assembles the four parts that Julia streams into a .heapsnapshot, identical to Julia's own. */
#pragma once
#include "shared/core/error.h"

#include <stdio.h>

enum julia_part { JULIA_METADATA, JULIA_NODES, JULIA_EDGES, JULIA_STRINGS, JULIA_PART_COUNT };
extern const char *const julia_part_suffixes[JULIA_PART_COUNT];

struct julia_parts;

/* Reads and validates all parts. */
struct julia_parts *julia_open_parts(char *const paths[JULIA_PART_COUNT], struct error *error);
/* Fails only if a part changed after julia_open_parts. Write errors are left on `out`. */
bool julia_write_snapshot(struct julia_parts *parts, FILE *out, struct error *error);
void julia_close_parts(struct julia_parts *parts);
