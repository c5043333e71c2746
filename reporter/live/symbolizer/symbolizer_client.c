#include "live/symbolizer/symbolizer_client.h"

#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/code_map/modules.h"
#include "runtime/elf/real_functions.h"
#include "runtime/threads/helper_thread.h"
#include "shared/core/symbolizer_module.h"
#include "shared/pipeline/id_remapper.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/resource.h>

enum {
    /* New stacks come in bursts, so a lookup thread waits this long for another request. */
    IDLE_TIMEOUT_NS = 5 * MILLISECOND_NS,
    MIN_PROGRESS_CPU_NS = 100 * 1000, /* between two polls; more than a wake-up takes */
};

static _Atomic(symbolizer_entry_point *) look_up;

static struct mutex request_mutex = {RANK_SYMBOLIZER_REQUEST}; /* held by the requesting thread */
static struct symbolizer_client {
    struct request_channel channel; /* while a request is pending, the helper owns the next three */
    struct model *request;          /* NULL: one frame of each loaded module */
    struct symbolizer_response response;
    bool succeeded;
    bool inconsistent; /* a fork interrupted the module in the middle of a lookup */
    _Atomic uint32_t lookup_tid;
} client;

/* --- On the helper thread and its lookup thread --- */

struct module_visit {
    struct model *model;
    uintptr_t code_address;
};

static void add_module_frame(void *argument) {
    const struct module_visit *visit = argument;
    struct elf_image image;
    if (elf_image_find(visit->code_address, &image) && image.map != known_images.heaptap.map)
        model_intern_code_frame(visit->model, modules_add_to_model(&image, visit->model),
                                visit->code_address - image.map->l_addr);
}

/* Runs under the loader's lock, so an allocation failure must not jump out of it. */
static int add_module(struct dl_phdr_info *module, size_t, void *model) {
    for (const Elf64_Phdr *segment = module->dlpi_phdr;
         segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            run_with_oom_handler(
                add_module_frame,
                &(struct module_visit){model, module->dlpi_addr + segment->p_vaddr});
    return 0;
}

static void open_modules(void *) {
    struct model *model = model_new();
    dl_iterate_phdr(add_module, model);
    look_up(model, true, &client.response);
    model_free(model);
}

/* A thread, its malloc arena and the mapped files must not use up the application's RLIMIT_AS. */
static bool has_address_space(void) {
    enum { SPARE_BYTES = 256 * 1024 * 1024 };
    uint64_t limits[2] = {UINT64_MAX};
    RAW_SYSCALL(prlimit64, 0, RLIMIT_AS, nullptr, limits);
    return limits[0] >= address_space_bytes + SPARE_BYTES;
}

static void handle_request(bool may_open_files) {
    if (!has_address_space())
        client.succeeded = false;
    else if (client.request)
        client.succeeded = seccomp_allows_phases(PHASE_LIBC_MEMORY, nullptr) &&
                           look_up(client.request, may_open_files, &client.response);
    else
        client.succeeded = may_open_files && run_with_oom_handler(open_modules, nullptr);
    request_channel_respond(&client.channel, client.channel.request_sequence);
}

static void handle_requests_until_idle(void) {
    while (request_channel_is_pending(&client.channel)) {
        uint32_t sequence = client.channel.request_sequence;
        handle_request(seccomp_allows_phases(PHASE_LIBC_MEMORY | PHASE_LIBC_FILES, nullptr));
        while (client.channel.request_sequence == sequence &&
               futex_wait(&client.channel.request_sequence, sequence, IDLE_TIMEOUT_NS))
            continue;
    }
}

/* The application must neither see nor close the files that libdw opens, so lookups run on a thread
 * with its own descriptor table. Without one, they use only files that are mapped already. */
static void serve_requests(void) {
    if (request_channel_is_pending(&client.channel) &&
        !(has_address_space() &&
          run_with_private_descriptors(handle_requests_until_idle, &client.lookup_tid)))
        handle_request(false);
}

static struct helper_thread helper = {"heaptap-names", serve_requests};

/* --- On the requesting thread --- */

struct lookup_progress {
    uint64_t cpu_ns, active_poll_count;
};

/* Progress is CPU time. A large program's first lookup takes seconds, whereas one that waits for a
 * lock of the application's, which a crashed thread may hold, uses none. */
static struct server_progress get_lookup_progress(void *context) {
    enum { THREAD_CPU_CLOCK = 6 };
    struct lookup_progress *progress = context;
    uint32_t tid = client.lookup_tid;
    tid = tid ? tid : helper.tid;
    uint64_t cpu_ns = tid ? read_clock_ns((int)(~tid << 3 | THREAD_CPU_CLOCK)) : 0;
    progress->active_poll_count += cpu_ns - progress->cpu_ns >= MIN_PROGRESS_CPU_NS;
    progress->cpu_ns = cpu_ns;
    heartbeat_record_progress();
    return (struct server_progress){progress->active_poll_count, STALL_TIMEOUT_MS};
}

/* Takes ownership of `request`. If it returns true, the caller reads the response and then unlocks
 * request_mutex. */
static bool send_request(struct model *request) {
    if (!helper_thread_is_enabled(&helper) ||
        !mutex_lock_with_timeout(&request_mutex, LONG_LOCK_TIMEOUT_MS)) {
        model_free(request);
        return false;
    }
    bool idle = !request_channel_is_pending(&client.channel);
    model_free(idle ? client.request : request);
    if (idle) {
        client.request = request;
        uint32_t sequence = request_channel_send(&client.channel);
        futex_wake(&client.channel.request_sequence, 1);
        helper_thread_wake(&helper);
        if (wait_for_progress(&client.channel, sequence, get_lookup_progress,
                              &(struct lookup_progress){}) &&
            client.succeeded)
            return true;
    }
    mutex_unlock(&request_mutex);
    return false;
}

struct frame_batch {
    struct model *model;
    const uint32_t *frames; /* in `model`, in the order of the request */
    size_t count;
    bool all_resolved;
};

static void copy_response(void *argument) {
    struct frame_batch *batch = argument;
    const struct model *from = client.response.model;
    struct id_remapper remapper = {from, batch->model};
    ARRAY(struct location) locations = {};
    batch->all_resolved = true;
    for (size_t i = 0; i < batch->count; i++) {
        const struct frame *resolved_frame = &from->frames.items[client.response.frames[i + 1]];
        locations.count = 0;
        for (size_t j = 0; j < resolved_frame->location_count; j++) {
            struct location location = from->locations.items[resolved_frame->first_location + j];
            location.function = remap_string(&remapper, location.function);
            location.file = remap_string(&remapper, location.file);
            location.definition_file = remap_string(&remapper, location.definition_file);
            array_push(&locations, location);
        }
        if (resolved_frame->resolved)
            model_set_frame_locations(batch->model, batch->frames[i], locations.items,
                                      locations.count);
        batch->all_resolved &= resolved_frame->resolved;
    }
    array_free(&locations);
}

typedef ARRAY(uint32_t) frame_list;

static void add_to_request(struct id_remapper *remapper, frame_list *requested, uint32_t frame) {
    const struct frame *entry = &remapper->from->frames.items[frame];
    if (entry->resolved || !entry->module)
        return;
    remapper->to = remapper->to ? remapper->to : model_new();
    if (remap_frame(remapper, frame) > requested->count)
        array_push(requested, frame);
}

/* The thread buffers are likely to hold many more new frames, and each request has a fixed cost. */
static void add_new_call_sites(struct id_remapper *remapper, frame_list *requested) {
    static uint32_t next_call_site;
    for (uint32_t count = call_sites_get_count(); next_call_site < count; next_call_site++)
        add_to_request(remapper, requested,
                       call_sites_copy_frame(next_call_site, session.decoder.model));
}

static struct resolver session_resolver;

static void resolve_frames(struct resolver *resolver, struct model *model, const uint32_t *frames,
                           size_t count) {
    frame_list requested = {};
    struct id_remapper remapper = {model, nullptr};
    for (size_t i = 0; i < count; i++)
        add_to_request(&remapper, &requested, frames[i]);
    /* During a fork or a compaction, `model` is a new one that the decoder does not have yet. */
    if (requested.count > 0 && model == session.decoder.model)
        add_new_call_sites(&remapper, &requested);
    remapper_free(&remapper);
    struct frame_batch batch = {model, requested.items, requested.count, requested.count == 0};
    if (requested.count > 0 && send_request(remapper.to)) {
        bool copied = run_with_oom_handler(copy_response, &batch);
        mutex_unlock(&request_mutex);
        if (!copied)
            arena_raise_oom();
    }
    array_free(&requested);
    if (!batch.all_resolved && resolver == &session_resolver)
        diagnostics_queue("some function names cannot be looked up for HEAPTAP_FILTER",
                          "; blocks that may match are kept, so give the filter to the report too");
}

static struct resolver session_resolver = {resolve_frames, .keeps_unresolved = true};

struct resolver *symbolizer_client_get_session_resolver(void) {
    return look_up ? &session_resolver : nullptr;
}

struct resolver *symbolizer_client_get_resolver(void) {
    static struct resolver resolver = {resolve_frames, .keeps_unresolved = true};
    return look_up ? &resolver : nullptr;
}

void symbolizer_client_open_modules(void) {
    if (look_up && send_request(nullptr))
        mutex_unlock(&request_mutex);
}

/* --- Starting --- */

/* Only fork leaves libc and the allocator able to create a thread, and only after their own fork
 * handlers have run. A program's own allocator may have registered its handler after this one. */
static void start_in_child(void) {
    if (!session_is_closed() && !(session.setup.process_flags & PROCESS_UNTRACED_ALLOCATOR) &&
        !client.inconsistent)
        helper_thread_start(&helper);
}

void symbolizer_client_after_fork(void) {
    mutex_reset_after_fork(&request_mutex);
    client = (struct symbolizer_client){
        .inconsistent = client.inconsistent || request_channel_is_pending(&client.channel)};
}

void symbolizer_client_register_fork_handler(void) {
    static bool is_registered;
    if (look_up && !is_registered)
        is_registered = pthread_atfork(nullptr, nullptr, start_in_child) == 0;
}

bool symbolizer_client_start(struct error *error) {
    if (!look_up && seccomp_get_filter_count() > 0)
        return error_set(error, "names cannot be looked up under a seccomp filter");
    if (!look_up) {
        struct recursion_guard work = recursion_guard_enter();
        void *module = dlopen("$ORIGIN/" SYMBOLIZER_MODULE_FILE, RTLD_NOW | RTLD_LOCAL);
        look_up =
            module ? (symbolizer_entry_point *)dlsym(module, SYMBOLIZER_MODULE_ENTRY) : nullptr;
        if (!look_up)
            error_set(error, "names need %s beside libheaptap.so, and libdw (Debian: libdw1): %s",
                      SYMBOLIZER_MODULE_FILE, dlerror());
        recursion_guard_leave(work);
    }
    if (look_up && !client.inconsistent)
        helper_thread_start(&helper);
    return look_up != nullptr;
}
