/* A call site is a return address that has appeared in a stack, interned as a module and an offset
 * while that module was loaded. Records identify frames by call site id, so the reporter never
 * reads the application's memory. Any thread may call. */
#pragma once
#include "runtime/elf/elf_image.h"
#include "shared/core/model.h"

#include "shared/decoder/record.h"

bool call_sites_start(void);
/* Copies all call sites to a channel of the journal, and from then on each new one. */
void call_sites_start_journal(void);
void call_sites_stop_journal(void);
uint64_t call_sites_get_journal_channel(void);
/* Calls `function` under the call site mutex and run_with_oom_handler, on a private stack, unless
 * the mutex times out. */
void call_sites_run_locked(void (*function)(void *), void *argument);
/* Inside call_sites_run_locked. `image` contains `address`, or is NULL for generated code. */
uint32_t call_sites_intern(const struct elf_image *image, uintptr_t address);
/* Inside call_sites_run_locked. See model_intern_marker_frame. */
uint32_t call_sites_intern_marker(const char *label);

/* A script frame is a call site too. Its names are UTF-8. */
struct script_call_site {
    enum language language;
    struct interned_string function, file;
    uint32_t line;
};
/* Inside call_sites_run_locked. Returns CALL_SITE_NONE if the frame exceeds the memory limit. */
uint32_t call_sites_intern_script(const struct script_call_site *site);
/* The same, for the frame that replaces those of `language` which exceed the limit. */
uint32_t call_sites_intern_unnamed(enum language language);

/* All ids so far are below this. */
uint32_t call_sites_get_count(void);
/* Returns the id of the call site's frame in `model`, or 0 for CALL_SITE_NONE. Under
 * run_with_oom_handler. */
uint32_t call_sites_copy_frame(uint32_t call_site, struct model *model);

void call_sites_before_fork(void);
void call_sites_after_fork_in_parent(void);
/* Returns false if the fork interrupted a change, so that the table is unusable. */
bool call_sites_after_fork_in_child(void);
