#include "preload/lifecycle/tracer.h"

#include "live/control/reporter.h"
#include "live/heap_scan/block_tracking.h"
#include "preload/allocators/allocator_exports.h"
#include "preload/allocators/allocator_hooks.h"
#include "preload/api/api.h"
#include "preload/builtin/builtin_allocator.h"
#include "preload/languages/languages.h"
#include "preload/lifecycle/coverage_flags.h"
#include "preload/lifecycle/detach.h"
#include "preload/lifecycle/exec.h"
#include "preload/lifecycle/fork.h"
#include "preload/lifecycle/snapshot_signal.h"
#include "preload/lifecycle/termination.h"
#include "preload/sampler/sampler.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

static char program[NAME_MAX + 1];

static const char *get_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The name that the program was started by, unless that only names a descriptor or itself. */
static void find_program_name(void) {
    const char *path = (const char *)getauxval(AT_EXECFN);
    if (!path || strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/dev/fd/", 8) == 0)
        path = program_invocation_name;
    snprintf(program, sizeof program, "%s", get_base_name(path));
}

bool tracer_is_program_listed(const char *name, const char *list) {
    for (size_t length; *(list += strspn(list, ", :")); list += length) {
        length = strcspn(list, ", :");
        const char *slash = memrchr(list, '/', length);
        const char *entry = slash ? slash + 1 : list;
        size_t entry_length = length - (size_t)(entry - list);
        if (entry_length > 0 && entry_length == strlen(name) &&
            memcmp(entry, name, entry_length) == 0)
            return true;
    }
    return false;
}

static bool is_program_selected(void) {
    const char *only = tracer.settings.only;
    return !*only || tracer_is_program_listed(program, only) ||
           tracer_is_program_listed(program_invocation_short_name, only);
}

/* Whether the program, or a library ahead of this one, defines malloc. A program may also hold an
 * undefined symbol with the address of its stub, which rebind_find_export passes over. */
static bool has_own_allocator(void) {
    for (const struct link_map *map = _r_debug.r_map; map != known_images.heaptap.map;
         map = map->l_next) {
        struct elf_image image;
        if (map == _r_debug.r_map && builtin_allocator_covers_malloc())
            return false;
        if (elf_image_find((uintptr_t)map->l_ld, &image) && rebind_find_export(&image, "malloc"))
            return true;
    }
    return false;
}

static bool prepare_generation(struct error *error) {
    static bool is_prepared;
    if (is_prepared)
        return true;
    _Atomic uint32_t *page = arena_map(PAGE_BYTES);
    if (!page || !call_site_cache_start())
        return error_set(error, "cannot allocate the tracer's tables: mmap failed");
    RAW_SYSCALL(madvise, page, PAGE_BYTES, MADV_WIPEONFORK);
    tracer.generation = page;
    return is_prepared = true;
}

bool tracer_start_reporter(uint64_t pre_attach_bytes, struct error *error) {
    if (!program[0])
        find_program_name();
    tracer.rate_bytes = tracer.settings.rate_bytes;
    sample_map_start(tracer.settings.rate_bytes < 256);
    if (sampled_blocks.dense)
        arena_enable_huge_pages();
    struct reporter_setup setup = {&tracer.settings,
                                   program,
                                   builtin_allocator_get_name()
                                       ?: get_base_name(known_images.allocator.map->l_name),
                                   coverage_flags_compute(&tracer.settings),
                                   pre_attach_bytes,
                                   detach_stop_tracer};
    if (!known_images.is_injected && has_own_allocator())
        setup.process_flags |= PROCESS_UNTRACED_ALLOCATOR;
    return prepare_generation(error) && reporter_start(&setup, error);
}

static bool start_modules(struct error *error) {
    if (tracer.settings.graph) {
        heap_scan_start((const void *)real_functions.malloc);
        tracer.graph_enabled = true;
    }
    builtin_allocator_start(allocator_hooks_for_each);
    if (!tracer_start_reporter(0, error))
        return false;
    allocator_exports_start();
    languages_start();
    thread_create_exit_key();
    snapshot_signal_install();
    reporter_wait_until_ready();
    return true;
}

/* Returns false with an empty `error` if the program is not to be traced. */
static bool read_settings_and_start(struct error *error) {
    static struct error warning;
    /* Under AT_SECURE the environment comes from a less privileged user. */
    if (getauxval(AT_SECURE) || !settings_read(&tracer.settings, environ, &warning, error))
        return false;
    exec_detect_preload();
    find_program_name();
    if (!is_program_selected())
        return false;
    if (warning.text[0])
        diagnostics_print(warning.text, "");
    return start_modules(error);
}

void tracer_start(void) {
    static struct error error;
    int expected = TRACER_NEW;
    if (!atomic_compare_exchange_strong(&tracer.state, &expected, TRACER_STARTING))
        return;
    int saved_errno = errno;
    thread_state.activity = THREAD_INTERNAL;
    (void)REAL(malloc);
    if (known_images.is_injected) { /* only heaptap_attach starts tracing then */
        tracer_stop();
        tracer.is_detached = true;
    } else if (read_settings_and_start(&error)) {
        tracer_restart();
        if (!reporter_poll())
            tracer_stop();
    } else {
        if (error.text[0])
            diagnostics_print(error.text, "; the program runs untraced");
        tracer_stop();
    }
    thread_state.activity = THREAD_IDLE;
    errno = saved_errno;
}

void tracer_restart(void) {
    tracer.pid = RAW_SYSCALL(getpid);
    *tracer.generation = tracer.first_generation = ++tracer.last_generation;
    tracer.state = TRACER_RUNNING;
}

/* Handlers are registered here, because the first allocation may come from inside the very calls
 * that register one. Keep it the only constructor: hooks may run earlier, yet a compiler may drop
 * one that would do nothing if all variables still had their first values. */
[[gnu::constructor]] static void on_load(void) {
    tracer_start();
    /* Another library's constructor may have made a thread that is starting the tracer right now.
     */
    if (tracer.state == TRACER_OFF)
        return;
    thread_state.activity = THREAD_INTERNAL;
    fork_register_handlers();
    termination_register_handlers();
    thread_state.activity = THREAD_IDLE;
    api_report_early_calls();
}
