/* The hooks wrap the allocators of CPython's public API, so they need no structure offsets. They
 * are installed when the interpreter maps its first arena. By then PYTHONMALLOC and development
 * mode have selected the allocators, which would discard earlier hooks, and no other thread runs
 * Python. tracemalloc starts later, so it wraps the hooks and restores them.
 *
 * Blocks are never moved or padded, so a block from before the installation needs no special case.
 * For the pointer graph the arenas remain roots, and their blocks are not nodes. */
#include "preload/languages/pymalloc.h"

#include "preload/sampler/sampler.h"
#include "runtime/elf/real_functions.h"

#include <string.h>
#include <sys/mman.h>

enum {
    /* pymalloc's arenas have 1 MiB; 256 KiB without its radix tree, and 2 MiB with huge pages. The
     * arena allocator also provides the chunks of the frame stack, from 16 KiB. */
    MIN_ARENA_BYTES = 256 << 10,
    MAX_ARENA_BYTES = 2 << 20,
    MIMALLOC_SEGMENT_BYTES = 32 << 20,
};

/* PyMemAllocatorDomain, PyMemAllocatorEx and PyObjectArenaAllocator. */
enum domain { DOMAIN_RAW, DOMAIN_MEM, DOMAIN_OBJECT, DOMAIN_COUNT };

struct block_allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

struct arena_allocator {
    void *context;
    void *(*allocate)(void *context, size_t size);
    void (*free)(void *context, void *arena, size_t size);
};

/* Written only by the thread that initializes the interpreter, or that attaches. */
static struct pymalloc_state {
    struct block_allocator real[DOMAIN_COUNT];
    struct arena_allocator real_arena;
    const struct link_map *module; /* the interpreter's, from its first arena on */
    int mimalloc_flags;            /* of mimalloc's mmap calls; 0 with pymalloc */
} state;

static thread_local enum : uint8_t { ARENA_NONE, ARENA_REQUESTED, ARENA_ALLOCATED } arena_status;

/* --- Samples --- */

/* pymalloc returns a large block of malloc's as it is. An odd address in the sample map keeps the
 * hooks below from removing malloc's sample of it. */
static uintptr_t get_sample_address(const void *block) {
    return (uintptr_t)block | 1;
}

/* Before the real call. Returns the block's sample id, or 0. */
static uint64_t remove_sample(const void *block) {
    if (!sampler_may_be_sampled(block) || !thread_enter())
        return 0;
    uint64_t id = sample_map_remove(&sampled_blocks, get_sample_address(block));
    thread_leave();
    return id;
}

/* Follows remove_sample: records the free, or restores the sample if the block is still live. */
static void finish_removal(const void *block, uint64_t id, bool is_freed) {
    struct thread_context *thread = id ? thread_enter() : nullptr;
    if (!thread)
        return;
    if (is_freed || sample_map_insert(&sampled_blocks, get_sample_address(block), id) == id)
        thread_record_value(thread, RECORD_FREE, id);
    thread_leave();
}

static struct suballocation begin_allocation(size_t size) {
    arena_status = ARENA_NONE;
    return sampler_begin_suballocation(size);
}

/* With a new arena, pymalloc calls malloc for its own tables, but the block is from the arena. */
static void *end_allocation(const struct suballocation *allocation, void *block,
                            const struct unwind_registers *caller) {
    sampler_end_suballocation(allocation, block ? get_sample_address(block) : 0,
                              arena_status == ARENA_ALLOCATED, caller);
    return block;
}

/* --- Hooks --- */

#define SLOW_PATH [[gnu::noinline]] static

/* A tail call needs equal parameter types, so `allocator` is an untyped entry of state.real. */
SLOW_PATH void *malloc_slow_path(void *allocator, size_t size) {
    const struct block_allocator *real = allocator;
    struct suballocation allocation = begin_allocation(size);
    return end_allocation(&allocation, real->malloc(real->context, size), &GET_CALLER_REGISTERS());
}

SLOW_PATH void *calloc_slow_path(void *allocator, size_t count, size_t size) {
    const struct block_allocator *real = allocator;
    struct suballocation allocation = begin_allocation(count * size);
    return end_allocation(&allocation, real->calloc(real->context, count, size),
                          &GET_CALLER_REGISTERS());
}

SLOW_PATH void *realloc_slow_path(void *allocator, void *old, size_t size) {
    const struct block_allocator *real = allocator;
    uint64_t id = remove_sample(old);
    struct suballocation allocation = begin_allocation(size);
    void *block = real->realloc(real->context, old, size);
    finish_removal(old, id, block != nullptr);
    return end_allocation(&allocation, block, &GET_CALLER_REGISTERS());
}

SLOW_PATH void free_slow_path(void *allocator, void *block) {
    const struct block_allocator *real = allocator;
    finish_removal(block, remove_sample(block), true);
    real->free(real->context, block);
}

/* The hooks keep the real allocator's context, so the fast paths pass their arguments on. */
#define DEFINE_HOOKS(name, domain)                                                   \
    FAST_HOOK static void *name##_malloc(void *context, size_t size) {               \
        if (sampler_try_skip_allocation(size))                                       \
            return state.real[domain].malloc(context, size);                         \
        TAIL_CALL malloc_slow_path(&state.real[domain], size);                       \
    }                                                                                \
    FAST_HOOK static void *name##_calloc(void *context, size_t count, size_t size) { \
        if (sampler_try_skip_allocation(count * size))                               \
            return state.real[domain].calloc(context, count, size);                  \
        TAIL_CALL calloc_slow_path(&state.real[domain], count, size);                \
    }                                                                                \
    FAST_HOOK static void *name##_realloc(void *context, void *block, size_t size) { \
        if (sampler_try_skip_reallocation(block, size))                              \
            return state.real[domain].realloc(context, block, size);                 \
        TAIL_CALL realloc_slow_path(&state.real[domain], block, size);               \
    }                                                                                \
    FAST_HOOK static void name##_free(void *context, void *block) {                  \
        if (sampler_may_be_sampled(block))                                           \
            free_slow_path(&state.real[domain], block);                              \
        else                                                                         \
            state.real[domain].free(context, block);                                 \
    }

DEFINE_HOOKS(raw, DOMAIN_RAW)
DEFINE_HOOKS(mem, DOMAIN_MEM)
DEFINE_HOOKS(object, DOMAIN_OBJECT)

static const struct block_allocator hooks[DOMAIN_COUNT] = {
    {nullptr, raw_malloc, raw_calloc, raw_realloc, raw_free},
    {nullptr, mem_malloc, mem_calloc, mem_realloc, mem_free},
    {nullptr, object_malloc, object_calloc, object_realloc, object_free},
};

/* Tells an arena from another mapping of that size, such as one of the `mmap` module. */
static void *allocate_arena(void *context, size_t size) {
    if (size < MIN_ARENA_BYTES)
        return state.real_arena.allocate(context, size);
    arena_status = ARENA_REQUESTED;
    void *arena = state.real_arena.allocate(context, size);
    arena_status = ARENA_ALLOCATED;
    return arena;
}

/* --- Installation --- */

typedef void block_accessor(enum domain, struct block_allocator *);

/* Returns false if `module` does not export the function. */
static bool call_predicate(const struct elf_image *module, const char *name) {
    int (*predicate)(void) = elf_image_find_address(module, name);
    return predicate && predicate();
}

static bool has_main_interpreter(const struct elf_image *module) {
    void *(*get_main)(void) = elf_image_find_address(module, "PyInterpreterState_Main");
    return get_main && get_main();
}

/* CPython has no name for its allocators while they are hooked, as by tracemalloc. */
static bool uses_allocator(const struct elf_image *module, const char *prefix) {
    const char *(*get_name)(void) =
        elf_image_find_address(module, "_PyMem_GetCurrentAllocatorName");
    const char *name = get_name ? get_name() : nullptr;
    return name && strncmp(name, prefix, strlen(prefix)) == 0;
}

/* Py_PreInitialize identifies CPython 3.8 or later. */
static bool is_initializing(const struct elf_image *module) {
    return elf_image_find_symbol(module, "Py_PreInitialize") &&
           !call_predicate(module, "Py_IsInitialized") &&
           !call_predicate(module, "Py_IsFinalizing") &&
           !call_predicate(module, "_Py_IsFinalizing");
}

/* A second Py_Initialize can restore the allocators. Any other function than the real one that was
 * saved is the hook, or wraps it. */
static void install_hooks(const struct elf_image *module) {
    typedef void arena_accessor(struct arena_allocator *);
    block_accessor *get_allocator = elf_image_find_address(module, "PyMem_GetAllocator");
    block_accessor *set_allocator = elf_image_find_address(module, "PyMem_SetAllocator");
    arena_accessor *get_arena = elf_image_find_address(module, "PyObject_GetArenaAllocator");
    arena_accessor *set_arena = elf_image_find_address(module, "PyObject_SetArenaAllocator");
    if (!get_allocator || !set_allocator || !get_arena || !set_arena)
        return;
    /* The raw domain is malloc, except with mimalloc from 3.15 on. */
    for (enum domain domain = state.mimalloc_flags ? DOMAIN_RAW : DOMAIN_MEM; domain < DOMAIN_COUNT;
         domain++) {
        struct block_allocator current, hook = hooks[domain];
        get_allocator(domain, &current);
        if (state.real[domain].malloc && state.real[domain].malloc != current.malloc)
            continue;
        state.real[domain] = current;
        hook.context = current.context;
        set_allocator(domain, &hook);
    }
    struct arena_allocator arena;
    get_arena(&arena);
    if (state.real_arena.allocate && state.real_arena.allocate != arena.allocate)
        return;
    state.real_arena = arena;
    arena.allocate = allocate_arena;
    set_arena(&arena);
}

/* Leaves a hook in place that another has wrapped since. */
static void remove_hooks(const struct elf_image *module) {
    block_accessor *get_allocator = elf_image_find_address(module, "PyMem_GetAllocator");
    block_accessor *set_allocator = elf_image_find_address(module, "PyMem_SetAllocator");
    for (enum domain domain = DOMAIN_RAW; get_allocator && domain < DOMAIN_COUNT; domain++) {
        struct block_allocator current;
        get_allocator(domain, &current);
        if (current.malloc == hooks[domain].malloc)
            set_allocator(domain, &state.real[domain]);
    }
}

/* The hooks keep the context, so a thread that reads an allocator while it is being replaced gets a
 * valid pair of function and context. If tracemalloc is running, stopping it would remove the
 * hooks, and the frees of their samples would be missed. */
void pymalloc_attach(const struct elf_image *module) {
    if (!call_predicate(module, "Py_IsInitialized") ||
        (state.module && state.module != module->map))
        return;
    bool is_mimalloc = uses_allocator(module, "mimalloc");
    if (!(tracer.settings.runtimes & 1U << RUNTIME_PYMALLOC)) {
        remove_hooks(module);
    } else if (is_mimalloc || uses_allocator(module, "pymalloc")) {
        state.module = module->map;
        state.mimalloc_flags = is_mimalloc ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : 0;
        install_hooks(module);
    }
}

/* mimalloc passes MAP_NORESERVE if the kernel overcommits. */
static bool may_be_mimalloc_arena(size_t length, int flags) {
    return flags & MAP_NORESERVE || length >= MIMALLOC_SEGMENT_BYTES;
}

static bool may_be_pymalloc_arena(size_t length, int flags) {
    return !(flags & MAP_NORESERVE) && length >= MIN_ARENA_BYTES && length <= MAX_ARENA_BYTES &&
           length % MIN_ARENA_BYTES == 0;
}

bool pymalloc_inspect_mapping(uintptr_t caller_ip, size_t length, int flags) {
    bool is_mimalloc = may_be_mimalloc_arena(length, flags);
    bool is_pymalloc = may_be_pymalloc_arena(length, flags);
    struct elf_image module;
    if (!(is_mimalloc || is_pymalloc || state.module) ||
        (flags & (MAP_ANONYMOUS | MAP_TYPE)) != (MAP_ANONYMOUS | MAP_PRIVATE) ||
        tracer.state != TRACER_RUNNING || !(tracer.settings.runtimes & 1U << RUNTIME_PYMALLOC) ||
        !elf_image_find(caller_ip, &module) || (state.module && state.module != module.map))
        return false;
    bool is_early = is_initializing(&module);
    if (is_early && !state.module &&
        (is_mimalloc ? uses_allocator(&module, "mimalloc") : is_pymalloc)) {
        state.module = module.map;
        state.mimalloc_flags = is_mimalloc ? flags : 0;
    }
    /* From 3.15 on, mimalloc can map its arena before the allocators are selected. The hooks are
     * then installed at a later mapping: the first chunk of the frame stack. */
    if (is_early && state.module && (!state.mimalloc_flags || has_main_interpreter(&module)))
        install_hooks(&module);
    if (state.mimalloc_flags)
        return is_mimalloc && flags == state.mimalloc_flags &&
               (is_early || state.real_arena.allocate);
    return state.real_arena.allocate &&
           (arena_status == ARENA_REQUESTED || (is_early && is_pymalloc));
}
