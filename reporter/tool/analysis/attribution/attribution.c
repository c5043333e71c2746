/* Finds the application frame of a stack, from names, paths and the call graph. */
#include "tool/analysis/attribution/attribution.h"

#include "shared/core/function_names.h"
#include "tool/analysis/attribution/frame_classifier.h"
#include "tool/analysis/attribution/frame_origin.h"
#include "tool/analysis/attribution/script_origin.h"

#include <stdio.h>
#include <string.h>

/* An unsymbolized function that calls an allocator is a wrapper if it has this many callers. */
enum { STRIPPED_WRAPPER_CALLERS = 3 };
/* The maximum number of frames between a known allocator and its internal helper functions. */
enum { MAX_HELPER_DEPTH = 5 };

enum frame_role {
    ROLE_UNCLASSIFIED,
    ROLE_SKIPPED, /* hidden, a span, or a truncation marker */
    ROLE_ALLOCATOR,
    ROLE_LIBRARY,
    ROLE_DEPENDENCY,
    ROLE_UNSYMBOLIZED, /* this and the next are application code unless an allocator calls them */
    ROLE_WRAPPER_CANDIDATE,
    ROLE_APPLICATION,
};

/* Which frames a search towards the root accepts, from the strictest to the weakest. */
enum criterion {
    NAMED_APPLICATION,
    ANY_APPLICATION,
    DEPENDENCY,
    NON_ALLOCATOR,
    ANY_CODE,
    /* For mixed stacks. */
    OWN_CODE,
    MAIN_PACKAGE,
    SCRIPT_DEPENDENCY,
    ANY_SCRIPT,
    CRITERION_COUNT
};

enum inferred_kind { INFERRED_NOTHING, INFERRED_ENTRY_POINT, INFERRED_FORTRAN_RUNTIME };

/* Call graph facts about one function. */
struct evidence {
    uint32_t callers[MAX_CALLER_THRESHOLD]; /* the name ids of the first distinct callers */
    uint32_t callee; /* a stack where it calls another; unsymbolized code has one call site */
    unsigned char caller_count;
    bool is_innermost; /* it is the innermost frame of some stack */
};

/* The cached result of attribution_find_caller for a node. */
struct cached_caller {
    uint32_t from_id;
    struct stack_position caller;
};

struct cached_class {
    bool is_known;
    struct frame_class class;
};

struct attribution {
    struct model *model;
    struct inline_frames frames;
    struct frame_origins origin_table;
    struct script_origins script_origins;
    struct function_table functions;
    ARRAY(struct evidence) evidence;    /* by name */
    ARRAY(struct cached_class) classes; /* by 2 * name, plus 1 with a source file */
    unsigned char *inferred_kinds;      /* by inline frame: an enum inferred_kind */
    unsigned char *roles;               /* by inline frame */
    uint32_t *nearest[CRITERION_COUNT]; /* by stack: 1 + the nearest accepted node, or 0 */
    size_t stack_count;
    struct attribution *peer;

    ARRAY(struct caller_chain) chains;
    struct hash_index chain_index;
    uint32_t *chain_of_stack;             /* 0 until computed */
    struct cached_caller *cached_callers; /* by node */
};

static uint32_t get_name(const struct attribution *attribution, uint32_t frame_id) {
    return attribution->frames.list.items[frame_id].name;
}

static void record_call(struct attribution *attribution, uint32_t caller_id, uint32_t callee_id) {
    uint32_t caller = get_name(attribution, caller_id), callee = get_name(attribution, callee_id);
    struct evidence *evidence = &attribution->evidence.items[callee];
    if (evidence->caller_count == MAX_CALLER_THRESHOLD || caller == callee || !caller_id)
        return;
    for (size_t i = 0; i < evidence->caller_count; i++)
        if (evidence->callers[i] == caller)
            return;
    evidence->callers[evidence->caller_count++] = caller;
}

static bool has_name_prefix(const struct attribution *attribution, uint32_t inline_id,
                            const char *prefix) {
    return strncmp(model_get_string(attribution->model, get_name(attribution, inline_id)), prefix,
                   strlen(prefix)) == 0;
}

/* What infer_runtime_frames needs to know about a frame, which is in many stacks. */
struct frame_traits {
    bool has_file : 1, starts_program : 1, is_fortran_library : 1;
};

static struct frame_traits get_frame_traits(const struct attribution *attribution, uint32_t frame) {
    const uint32_t *first = attribution->frames.first.items;
    return (struct frame_traits){
        model_get_location(attribution->model, frame, 0).file != 0,
        has_name_prefix(attribution, first[frame], "__libc_start_main") ||
            has_name_prefix(attribution, first[frame], "std::rt::lang_start"),
        has_name_prefix(attribution, first[frame + 1] - 1, "_gfortran")};
}

/* Some runtime functions in the program's own module have no source path and no reserved name.
 * Their calls identify them: a stripped _start, the `main` that rustc generates, and the static
 * functions of libgfortran, whose only callbacks are module procedures. */
static void infer_runtime_frames(struct attribution *attribution, const struct frame_traits *traits,
                                 uint32_t caller_frame, uint32_t callee_frame) {
    if (!caller_frame || traits[caller_frame].has_file)
        return;
    uint32_t caller = attribution->frames.first.items[caller_frame + 1] - 1;
    uint32_t callee = attribution->frames.first.items[callee_frame];
    unsigned char *kinds = attribution->inferred_kinds;
    if (traits[callee_frame].starts_program)
        kinds[caller] = INFERRED_ENTRY_POINT;
    else if ((kinds[caller] == INFERRED_FORTRAN_RUNTIME ||
              traits[caller_frame].is_fortran_library) &&
             !traits[callee_frame].has_file &&
             !strstr(model_get_string(attribution->model, get_name(attribution, callee)), "_MOD_"))
        kinds[callee] = INFERRED_FORTRAN_RUNTIME;
}

static void gather_evidence(struct attribution *attribution) {
    const struct model *model = attribution->model;
    const uint32_t *first = attribution->frames.first.items;
    array_extend(&attribution->evidence, model->strings.count);
    struct frame_traits *traits = memory_allocate(model->frames.count * sizeof *traits);
    for (uint32_t frame = 1; frame < model->frames.count; frame++) {
        traits[frame] = get_frame_traits(attribution, frame);
        for (uint32_t inline_id = first[frame] + 1; inline_id < first[frame + 1]; inline_id++)
            record_call(attribution, inline_id - 1, inline_id);
    }
    for (size_t stack = 1; stack < model->nodes.count; stack++) {
        struct node node = model->nodes.items[stack];
        uint32_t caller = first[model->nodes.items[node.parent].frame + 1] - 1;
        record_call(attribution, caller, first[node.frame]);
        infer_runtime_frames(attribution, traits, model->nodes.items[node.parent].frame,
                             node.frame);
        attribution->evidence.items[get_name(attribution, caller)].callee = (uint32_t)stack;
    }
    memory_free(traits);
    for (size_t context_id = 1; context_id < model->contexts.count; context_id++) {
        uint32_t frame = model->nodes.items[model->contexts.items[context_id].stack].frame;
        attribution->evidence.items[get_name(attribution, first[frame + 1] - 1)].is_innermost =
            true;
    }
}

struct attribution *attribution_new(struct model *model, const struct query *query) {
    struct attribution *attribution = memory_allocate(sizeof *attribution);
    attribution->model = model;
    attribution->stack_count = model->nodes.count;
    attribution->frames = inline_frames_new(model, query);
    attribution->origin_table = frame_origins_new(model);
    attribution->script_origins = script_origins_new(model);
    attribution->functions = function_table_new(model, &attribution->frames);
    attribution->inferred_kinds = memory_allocate(attribution->frames.list.count);
    attribution->roles = memory_allocate(attribution->frames.list.count);
    attribution->chain_of_stack = memory_allocate(model->nodes.count * sizeof(uint32_t));
    attribution->cached_callers =
        memory_allocate(model->nodes.count * sizeof(struct cached_caller));
    array_extend(&attribution->chains, 1);
    gather_evidence(attribution);
    return attribution;
}

void attribution_free(struct attribution *attribution) {
    if (!attribution)
        return;
    if (attribution->peer)
        attribution->peer->peer = nullptr;
    for (size_t i = 0; i < CRITERION_COUNT; i++)
        memory_free(attribution->nearest[i]);
    array_free(&attribution->chains);
    hash_index_free(&attribution->chain_index);
    memory_free(attribution->chain_of_stack);
    memory_free(attribution->cached_callers);
    memory_free(attribution->roles);
    memory_free(attribution->inferred_kinds);
    function_table_free(&attribution->functions);
    frame_origins_free(&attribution->origin_table);
    script_origins_free(&attribution->script_origins);
    array_free(&attribution->evidence);
    array_free(&attribution->classes);
    inline_frames_free(&attribution->frames);
    memory_free(attribution);
}

void attribution_share_evidence(struct attribution *first, struct attribution *second) {
    first->peer = second;
    second->peer = first;
}

static struct stack_position get_outermost(const struct attribution *attribution, uint32_t node) {
    return (struct stack_position){
        node, attribution->frames.first.items[attribution->model->nodes.items[node].frame]};
}

static struct stack_position get_innermost(const struct attribution *attribution, uint32_t node) {
    uint32_t next_frame = attribution->model->nodes.items[node].frame + 1;
    return (struct stack_position){node, attribution->frames.first.items[next_frame] - 1};
}

static struct stack_position get_parent(const struct attribution *attribution,
                                        struct stack_position position) {
    if (position.inline_id > get_outermost(attribution, position.node).inline_id)
        return (struct stack_position){position.node, position.inline_id - 1};
    return get_innermost(attribution, attribution->model->nodes.items[position.node].parent);
}

static struct location get_location(const struct attribution *attribution,
                                    struct stack_position position) {
    uint32_t frame = attribution->model->nodes.items[position.node].frame;
    return model_get_location(attribution->model, frame,
                              position.inline_id - attribution->frames.first.items[frame]);
}

static uint32_t get_module_path(const struct model *model, struct stack_position position) {
    uint32_t frame = model->nodes.items[position.node].frame;
    return model->modules.items[model->frames.items[frame].module].path;
}

static bool is_script(const struct model *model, struct stack_position position) {
    const struct frame *frame = &model->frames.items[model->nodes.items[position.node].frame];
    return model_get_frame_language(frame) != LANGUAGE_NONE;
}

static struct script_origin get_script_origin(struct attribution *attribution,
                                              struct stack_position position) {
    return script_origins_get(&attribution->script_origins,
                              attribution->model->nodes.items[position.node].frame);
}

static uint32_t get_function_id(const struct attribution *attribution,
                                struct stack_position position) {
    return attribution->functions.id_of_inline_frame[position.inline_id];
}

struct source_location attribution_get_location(struct attribution *attribution,
                                                struct stack_position position) {
    struct model *model = attribution->model;
    uint32_t id = get_function_id(attribution, position);
    if (!position.node || !id)
        return (struct source_location){.function = model_intern_string(model, "[no stack]")};
    struct location location = get_location(attribution, position);
    uint32_t name = get_name(attribution, position.inline_id);
    return (struct source_location){
        .function = name ? name : model_intern_string(model, "[unknown]"),
        .file = location.file,
        .line = location.line,
        .module = is_script(model, position) ? location.file : get_module_path(model, position),
        .is_script = is_script(model, position),
        .named = location.function != 0,
        .qualifier = function_table_get_qualifier(&attribution->functions, id),
        .function_id = id,
        .definition = attribution->functions.list.items[id - 1]};
}

static struct evidence get_evidence(const struct attribution *attribution, uint32_t name) {
    struct evidence evidence = attribution->evidence.items[name];
    if (!attribution->peer)
        return evidence;
    uint32_t peer_name =
        model_intern_string(attribution->peer->model, model_get_string(attribution->model, name));
    if (peer_name < attribution->peer->evidence.count) {
        const struct evidence *other = &attribution->peer->evidence.items[peer_name];
        if (other->caller_count > evidence.caller_count)
            evidence.caller_count = other->caller_count;
    }
    return evidence;
}

static enum frame_role get_role(struct attribution *attribution, struct stack_position position);

static struct frame_class get_function_class(struct attribution *attribution,
                                             const struct location *location) {
    struct model *model = attribution->model;
    size_t key = 2 * (size_t)location->function + (location->file != 0);
    array_extend(&attribution->classes, key + 1);
    struct cached_class *cached = &attribution->classes.items[key];
    if (!cached->is_known) {
        uint32_t name = location->function ? function_name_shorten(model, location->function) : 0;
        *cached = (struct cached_class){
            true, frame_classify(model_get_string(model, name), location->file != 0)};
    }
    return cached->class;
}

static enum frame_role classify_frame(struct attribution *attribution,
                                      struct stack_position position) {
    struct model *model = attribution->model;
    struct inline_frame frame = attribution->frames.list.items[position.inline_id];
    enum frame_kind kind = model->frames.items[model->nodes.items[position.node].frame].kind;
    if (frame.hidden || kind == FRAME_SPAN || kind == FRAME_TRUNCATED)
        return ROLE_SKIPPED;
    if (is_script(model, position))
        return ROLE_APPLICATION; /* its script_origin decides, and its name does not */
    struct location location = get_location(attribution, position);
    /* A Ruby object has one frame, named for its file. */
    if (kind == FRAME_NAMED && location.file && !model->nodes.items[position.node].parent)
        return ROLE_APPLICATION;
    struct frame_class class = get_function_class(attribution, &location);
    enum frame_origin origin =
        frame_origins_get(&attribution->origin_table, &location, get_module_path(model, position));
    struct evidence evidence = get_evidence(attribution, frame.name);
    if (origin == ORIGIN_RUNTIME || attribution->inferred_kinds[position.inline_id] ||
        class.caller_threshold == ALWAYS_RUNTIME ||
        (class.caller_threshold && evidence.caller_count >= class.caller_threshold))
        return class.allocator ? ROLE_ALLOCATOR : ROLE_LIBRARY;
    if (origin == ORIGIN_DEPENDENCY)
        return ROLE_DEPENDENCY;
    if (location.function)
        return class.allocator ? ROLE_WRAPPER_CANDIDATE : ROLE_APPLICATION;
    /* Only a named callee is classified, so the recursion is at most one level deep. */
    struct stack_position callee = get_outermost(attribution, evidence.callee);
    bool is_wrapper = evidence.caller_count >= STRIPPED_WRAPPER_CALLERS &&
                      (evidence.is_innermost || (get_location(attribution, callee).function &&
                                                 get_role(attribution, callee) == ROLE_ALLOCATOR));
    return is_wrapper ? ROLE_LIBRARY : ROLE_UNSYMBOLIZED;
}

static enum frame_role get_role(struct attribution *attribution, struct stack_position position) {
    if (attribution->roles[position.inline_id] == ROLE_UNCLASSIFIED)
        attribution->roles[position.inline_id] =
            (unsigned char)classify_frame(attribution, position);
    return attribution->roles[position.inline_id];
}

static bool is_allocator_helper(struct attribution *attribution, struct stack_position position) {
    for (int i = 0; i < MAX_HELPER_DEPTH && (position = get_parent(attribution, position)).node;
         i++) {
        enum frame_role role = get_role(attribution, position);
        if (role == ROLE_ALLOCATOR || role == ROLE_APPLICATION)
            return role == ROLE_ALLOCATOR;
    }
    return false;
}

static bool is_accepted(struct attribution *attribution, struct stack_position position,
                        enum criterion criterion);

/* A native frame counts only in the user's own extension or program, with debug information. */
static bool is_accepted_in_mixed_stack(struct attribution *attribution,
                                       struct stack_position position, enum criterion criterion) {
    static const enum script_origin_kind weakest_kinds[CRITERION_COUNT] = {
        [OWN_CODE] = SCRIPT_ORIGIN_OWN,
        [MAIN_PACKAGE] = SCRIPT_ORIGIN_MAIN_PACKAGE,
        [SCRIPT_DEPENDENCY] = SCRIPT_ORIGIN_DEPENDENCY,
        [ANY_SCRIPT] = SCRIPT_ORIGIN_LAUNCHER};
    if (!is_script(attribution->model, position) &&
        (criterion != OWN_CODE || !get_location(attribution, position).file ||
         !is_accepted(attribution, position, NAMED_APPLICATION)))
        return false;
    return get_role(attribution, position) != ROLE_SKIPPED &&
           get_script_origin(attribution, position).kind <= weakest_kinds[criterion];
}

static bool is_accepted(struct attribution *attribution, struct stack_position position,
                        enum criterion criterion) {
    if (criterion >= OWN_CODE)
        return is_accepted_in_mixed_stack(attribution, position, criterion);
    enum frame_role role = get_role(attribution, position);
    if (criterion == DEPENDENCY)
        return role == ROLE_DEPENDENCY;
    if (criterion >= NON_ALLOCATOR)
        return role > (criterion == ANY_CODE ? ROLE_SKIPPED : ROLE_ALLOCATOR);
    if (role == ROLE_WRAPPER_CANDIDATE ||
        (role == ROLE_UNSYMBOLIZED && criterion == ANY_APPLICATION))
        return !is_allocator_helper(attribution, position);
    return role == ROLE_APPLICATION;
}

/* Moves `position` outwards within its node. Returns false if no inline frame is accepted. */
static bool search_frame(struct attribution *attribution, struct stack_position *position,
                         enum criterion criterion) {
    for (; !is_accepted(attribution, *position, criterion); position->inline_id--)
        if (position->inline_id == get_outermost(attribution, position->node).inline_id)
            return false;
    return true;
}

/* Returns the first accepted position from `position` outwards. Each node is searched once. */
static struct stack_position search_stack(struct attribution *attribution,
                                          struct stack_position position,
                                          enum criterion criterion) {
    if (!position.node || search_frame(attribution, &position, criterion))
        return position;
    if (!attribution->nearest[criterion])
        attribution->nearest[criterion] =
            memory_allocate(attribution->stack_count * sizeof(uint32_t));
    uint32_t *nearest = attribution->nearest[criterion];
    const struct node *nodes = attribution->model->nodes.items;
    uint32_t start = nodes[position.node].parent, stop = start;
    for (; stop && !nearest[stop]; stop = nodes[stop].parent) {
        position = get_innermost(attribution, stop);
        if (search_frame(attribution, &position, criterion))
            break;
    }
    uint32_t found = nearest[stop] ? nearest[stop] - 1 : stop;
    for (; start != stop; start = nodes[start].parent)
        nearest[start] = found + 1;
    position = get_innermost(attribution, found);
    if (found)
        search_frame(attribution, &position, criterion);
    return position;
}

/* Searches with each criterion from `first` to `last`, until one accepts a frame. */
static struct stack_position search_in_order(struct attribution *attribution,
                                             struct stack_position start, enum criterion first,
                                             enum criterion last) {
    struct stack_position position = {};
    for (enum criterion criterion = first; !position.node && criterion <= last; criterion++)
        position = search_stack(attribution, start, criterion);
    return position;
}

/* Whether the stack is mixed from `position` outwards. */
static bool is_mixed(struct attribution *attribution, struct stack_position position) {
    return attribution->model->languages && search_stack(attribution, position, ANY_SCRIPT).node;
}

struct stack_position attribution_find_position(struct attribution *attribution, uint32_t stack) {
    struct stack_position innermost = get_innermost(attribution, stack);
    return is_mixed(attribution, innermost)
               ? search_in_order(attribution, innermost, OWN_CODE, ANY_SCRIPT)
               : search_in_order(attribution, innermost, ANY_APPLICATION, ANY_CODE);
}

/* In a mixed stack, a caller must meet the strictest criterion that `position` meets. */
static enum criterion select_caller_criterion(struct attribution *attribution,
                                              struct stack_position position) {
    if (!position.node)
        return NAMED_APPLICATION;
    if (!is_mixed(attribution, position))
        return get_role(attribution, position) == ROLE_DEPENDENCY ? DEPENDENCY : NAMED_APPLICATION;
    enum criterion criterion = OWN_CODE;
    while (criterion < ANY_SCRIPT && !is_accepted(attribution, position, criterion))
        criterion++;
    return criterion;
}

struct stack_position attribution_find_caller(struct attribution *attribution,
                                              struct stack_position position) {
    enum { MAX_SKIPPED_RECURSION = 256 };
    struct cached_caller *cached = &attribution->cached_callers[position.node];
    if (cached->from_id == position.inline_id)
        return cached->caller;
    cached->from_id = position.inline_id;
    uint32_t function_id = get_function_id(attribution, position);
    enum criterion criterion = select_caller_criterion(attribution, position);
    for (int i = 0; i < MAX_SKIPPED_RECURSION && position.node; i++) {
        if (get_function_id(attribution, position) != function_id)
            break;
        struct stack_position next = get_parent(attribution, position);
        position = search_stack(attribution, next, criterion);
        if (!position.node && criterion < OWN_CODE)
            position = search_stack(attribution, next, ANY_APPLICATION);
    }
    return cached->caller = position;
}

/* Returns the caller to follow the first `length` entries of `chain`: the one outside every further
 * call of an entry before the last. The bound on a cycle's length keeps the cost constant for a
 * stack without recursion. */
static struct stack_position find_next_caller(struct attribution *attribution,
                                              const struct stack_position *chain, size_t length) {
    enum { MAX_CYCLE_LENGTH = 12 };
    struct stack_position position = attribution_find_caller(attribution, chain[length - 1]);
    struct stack_position result = position;
    for (int distance = 0; length > 1 && position.node && distance < MAX_CYCLE_LENGTH; distance++) {
        uint32_t function_id = get_function_id(attribution, position);
        bool is_repeated = position.node == result.node && position.inline_id == result.inline_id &&
                           function_id == get_function_id(attribution, chain[length - 1]);
        for (size_t i = 0; i + 1 < length; i++)
            is_repeated |= function_id == get_function_id(attribution, chain[i]);
        position = attribution_find_caller(attribution, position);
        if (is_repeated) {
            result = position;
            distance = -1;
        }
    }
    return result;
}

void attribution_list_callers(struct attribution *attribution, uint32_t stack,
                              struct stack_position *positions, size_t count) {
    positions[0] = attribution_find_position(attribution, stack);
    for (size_t i = 1; i < count; i++)
        positions[i] = find_next_caller(attribution, positions, i);
}

static bool are_chains_equal(const struct caller_chain *first, const struct caller_chain *second) {
    for (size_t i = 0; i < CALLER_CHAIN_DEPTH; i++)
        if (first->positions[i].inline_id != second->positions[i].inline_id)
            return false;
    return true;
}

static uint32_t intern_chain(struct attribution *attribution, uint32_t stack) {
    struct caller_chain chain;
    uint32_t hash = 0;
    attribution_list_callers(attribution, stack, chain.positions, CALLER_CHAIN_DEPTH);
    for (size_t i = 0; i < CALLER_CHAIN_DEPTH; i++) {
        chain.functions[i] = get_function_id(attribution, chain.positions[i]);
        hash = hash_pair(hash, chain.positions[i].inline_id);
    }
    struct hash_probe probe = hash_index_probe(&attribution->chain_index, hash);
    for (uint32_t id; (id = hash_index_find_next(&attribution->chain_index, &probe));)
        if (are_chains_equal(&attribution->chains.items[id], &chain))
            return id;
    hash_index_add(&attribution->chain_index, &probe, (uint32_t)attribution->chains.count);
    array_push(&attribution->chains, chain);
    return (uint32_t)attribution->chains.count - 1;
}

uint32_t attribution_intern_chain(struct attribution *attribution, uint32_t stack) {
    if (!attribution->chain_of_stack[stack])
        attribution->chain_of_stack[stack] = intern_chain(attribution, stack);
    return attribution->chain_of_stack[stack];
}

const struct caller_chain *attribution_get_chains(const struct attribution *attribution) {
    return attribution->chains.items;
}

uint32_t attribution_find_library(struct attribution *attribution, uint32_t stack) {
    struct stack_position attributed = attribution_find_position(attribution, stack), callee = {};
    struct stack_position position = get_innermost(attribution, stack);
    bool is_mixed_stack = is_mixed(attribution, position);
    /* The outermost dependency, or else the outermost module of the standard library. */
    struct script_origin library = {SCRIPT_ORIGIN_RUNTIME};
    for (; position.node &&
           (position.node != attributed.node || position.inline_id != attributed.inline_id);
         position = get_parent(attribution, position)) {
        if (get_role(attribution, position) == ROLE_SKIPPED)
            continue;
        callee = position;
        struct script_origin origin =
            is_mixed_stack ? get_script_origin(attribution, position) : (struct script_origin){};
        if (origin.library &&
            (origin.kind != SCRIPT_ORIGIN_RUNTIME || library.kind == SCRIPT_ORIGIN_RUNTIME))
            library = origin;
    }
    if (is_mixed_stack)
        return library.library;
    enum frame_role role = callee.node ? get_role(attribution, callee) : ROLE_SKIPPED;
    return role == ROLE_LIBRARY || role == ROLE_DEPENDENCY
               ? get_location(attribution, callee).function
               : 0;
}

uint32_t source_location_format(struct model *model, const struct source_location *location) {
    uint32_t name = function_name_shorten(model, location->function);
    const char *file = model_get_string(model, location->file);
    const char *qualifier = model_get_string(model, location->qualifier);
    /* In inputs without functions, the name already consists of the file and line. */
    if (*file && strstr(model_get_string(model, location->function), file))
        return location->function;
    if (!*file && !*qualifier)
        return name;
    bool needs_directory = strchr(qualifier, '/') && location->file == location->definition.path;
    char label[1024];
    snprintf(label, sizeof label, location->line ? "%.700s (%.255s:%u)" : "%.700s (%.255s)",
             model_get_string(model, name),
             !*file || needs_directory ? qualifier : path_get_basename(file), location->line);
    return model_intern_string(model, label);
}

uint32_t attribution_format_stack(struct attribution *attribution, uint32_t stack) {
    struct stack_position position = attribution_find_position(attribution, stack);
    struct source_location location = attribution_get_location(attribution, position);
    return source_location_format(attribution->model, &location);
}
