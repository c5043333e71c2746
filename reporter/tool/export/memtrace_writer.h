/* Encodes version 2 of memtrace's CTF: packets, locations and compressed backtraces. `time_ns` is
 * relative to the process's start, and is clamped to be monotonic. */
#pragma once
#include "shared/core/model.h"
#include "tool/import/memtrace_format.h"

#include <stdio.h>

enum { CTF_WORD_BYTES = 8 };

struct ctf_allocation {
    uint64_t words, samples;
    enum ctf_source source;
    uint32_t stack;
};

struct ctf_writer;

/* `process` supplies the names, pid and start time. `rate` is the sampling probability per word. */
struct ctf_writer *ctf_writer_new(FILE *out, struct model *model, const struct process *process,
                                  double rate);
/* Returns the object's id. */
uint64_t ctf_write_allocation(struct ctf_writer *writer, uint64_t time_ns,
                              const struct ctf_allocation *allocation);
/* `kind` is CTF_PROMOTION or CTF_COLLECTION. */
void ctf_write_change(struct ctf_writer *writer, uint64_t time_ns, enum ctf_kind kind,
                      uint64_t object);
/* Writes the last packet and frees the writer. */
void ctf_writer_finish(struct ctf_writer *writer);
