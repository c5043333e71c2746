/* Python frames, read from CPython's structures without the GIL.
 *
 * A thread reads only its own frames, which cannot change while it is in a hook. The exception is
 * finalization, when the main thread frees the state of daemon threads that may still be running
 * without the GIL. So that thread's free and munmap wait for walks that are in progress, and a walk
 * checks for finalization before it follows the pointers that it has loaded. */
#include "preload/unwind/script_frames.h"
#include "preload/unwind/script_stack.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/safe_memory.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"
#include "runtime/buffers/sample_map.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/event.h"

#include <sys/single_threaded.h>

/* --- Layouts --- */

/* Byte offsets in a release build. scripts/python-layout prints a row from the headers. */
static const struct layout {
    uint8_t minor_version;
    bool is_free_threaded;
    /* PyThreadState. From 3.11, `frame` is unused if there is a `cframe`. */
    struct {
        uint8_t frame, cframe;
    } thread;
    /* Up to 3.12, each activation of the evaluation loop has a CFrame on the native stack. Later it
     * has an entry frame there, which is in the list of frames. */
    struct {
        uint8_t frame, previous;
    } cframe;
    struct {
        uint8_t previous, code, instruction, owner, bytecode_index;
    } frame;
    /* `size` is also the offset of the bytecode. Free-threaded builds from 3.14 have an array of
     * copies of that, which frame.bytecode_index selects from. */
    struct {
        uint8_t size, file, name, line_table, first_line, first_traceable, version, bytecode_copies;
    } code;
    struct {
        uint8_t ascii_size, kind_shift;
    } string;
} layouts[] = {
    {10, false, {24, 48}, {0, 8}, {24, 32, 96}, {176, 104, 112, 120, 40}, {48, 2}},
    {11, false, {0, 56}, {8, 16}, {48, 32, 56, 69}, {184, 112, 128, 136, 72, 168}, {48, 2}},
    {12, false, {0, 56}, {0, 8}, {8, 0, 56, 70}, {192, 112, 128, 136, 68, 176, 92}, {40, 2}},
    {13, false, {72}, {}, {8, 0, 56, 70}, {200, 112, 128, 136, 68, 184, 92}, {40, 2}},
    {13, true, {72}, {}, {8, 0, 56, 70}, {216, 128, 144, 152, 84, 200, 108}, {56, 2}},
    {14, false, {72}, {}, {8, 0, 56, 74}, {208, 112, 128, 136, 68, 192, 92}, {40, 2}},
    {14, true, {72}, {}, {8, 0, 56, 78, 72}, {232, 128, 144, 152, 84, 208, 108, 224}, {56, 8}},
    {15, false, {72}, {}, {8, 0, 56, 74}, {208, 112, 128, 136, 68, 192, 92}, {40, 2}},
    {15, true, {72}, {}, {8, 0, 56, 78, 72}, {232, 128, 144, 152, 84, 208, 108, 224}, {56, 8}},
};

enum {
    WORD = sizeof(uintptr_t),
    OBJECT_HEADER_BYTES = 16,
    FREE_THREADED_HEADER_BYTES = 32,
    /* Relative to the end of an object's header. */
    TYPE_OFFSET = -WORD,
    LENGTH_OFFSET = 0,
    TYPE_BASIC_SIZE_OFFSET = 16,
    TYPE_DEALLOC_OFFSET = 32,
    BYTES_DATA_OFFSET = 16,
    STRING_STATE_OFFSET = 16,

    THREAD_INTERPRETER_OFFSET = 16,
    CODE_UNIT_BYTES = 2,
    POINTER_TAG_MASK = 3,
    OWNER_GENERATOR = 1,
    OWNER_ENTRY_FRAME = 3, /* or above */
    FRAME_HEADER_BYTES = 80,
    MAX_THREAD_STATE_BYTES = 512,
    /* How far to look for an entry frame, past the frames that are recorded. */
    ENTRY_SEARCH_LIMIT = 4096,
    CODE_VERSION_COUNT = 1024,
};

static struct python_state {
    const struct layout *layout;
    /* PyCode_Type in the module, and the executable's copy if it has a copy relocation. */
    uintptr_t code_types[2];
    uintptr_t (*get_thread_state)(void);
    uintptr_t (*get_gil_holder)(void); /* NULL from 3.12 */
    int (*is_finalizing)(void);
    int64_t (*get_interpreter_id)(uintptr_t interpreter);
    bool uses_dynamic_tls; /* in get_thread_state */
    /* Changes between two initializations, each of which restarts the interpreter ids. */
    _Atomic uint64_t generation;
    _Atomic int walk_count;
    /* Up to 3.11: PyCode_Type's own destructor, and how often it has run, by a hash of the code
     * object's address. Relaxed accesses suffice, because the GIL orders a destruction before the
     * creation of the next code object at that address. */
    void (*destroy_code)(uintptr_t code);
    _Atomic uint32_t code_versions[CODE_VERSION_COUNT];
} python;

static inline size_t get_header_bytes(const struct layout *layout) {
    return layout->is_free_threaded ? FREE_THREADED_HEADER_BYTES : OBJECT_HEADER_BYTES;
}

static inline uintptr_t load_word(uintptr_t address) {
    return *(const volatile uintptr_t *)address;
}

static inline int32_t load_int(uintptr_t address) {
    return *(const volatile int32_t *)address;
}

static inline uint8_t load_byte(uintptr_t address) {
    return *(const volatile uint8_t *)address;
}

/* During a walk: whether another thread has begun to finalize since it started. */
static inline bool has_finalization_begun(void) {
    return !__libc_single_threaded && python.is_finalizing();
}

/* --- Line tables --- */

struct line_table {
    const uint8_t *next, *end;
};

/* The format of 3.10: pairs of a length in bytes and a line difference. */
static uint32_t find_line_in_pairs(struct line_table table, uint32_t line, size_t index) {
    enum { NO_LINE = -128 };
    for (size_t end_offset = 0; table.end - table.next >= 2; table.next += 2) {
        int difference = table.next[1] < 128 ? table.next[1] : table.next[1] - 256;
        line += difference == NO_LINE ? 0 : (uint32_t)difference;
        if ((end_offset += table.next[0]) > index * CODE_UNIT_BYTES)
            return difference == NO_LINE ? 0 : line;
    }
    return 0;
}

/* A little-endian number with 6 bits in each byte, whose lowest bit is the sign. */
static uint32_t read_line_difference(struct line_table table) {
    uint32_t value = 0;
    for (unsigned shift = 0; table.next < table.end && shift < 32; shift += 6) {
        value |= (*table.next & 63U) << shift;
        if (!(*table.next++ & 64))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* The format from 3.11. Only the first byte of an entry has bit 7 set. It also has the entry's kind
 * and its length in code units. */
static uint32_t find_line_in_entries(struct line_table table, uint32_t line, size_t index) {
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LOCATION = 15 };
    for (size_t end_index = 0; table.next < table.end;) {
        unsigned first_byte = *table.next++, kind = first_byte >> 3 & 15;
        if (!(first_byte & 128))
            continue;
        if (kind == NO_COLUMNS || kind == LONG_FORM)
            line += read_line_difference(table);
        else if (kind > SAME_LINE && kind < NO_COLUMNS)
            line += kind - SAME_LINE;
        if ((end_index += (first_byte & 7) + 1) > index)
            return kind == NO_LOCATION ? 0 : line;
    }
    return 0;
}

static uint32_t find_line(struct line_table table, uint32_t first_line, ptrdiff_t index) {
    if (index < 0)
        return first_line;
    return (python.layout->minor_version == 10 ? find_line_in_pairs : find_line_in_entries)(
        table, first_line, (size_t)index);
}

/* --- One frame --- */

static inline struct script_text read_string(uintptr_t string) {
    enum { KIND_MASK = 7, IS_COMPACT = 8, IS_ASCII = 16 };
    static const enum text_encoding encodings[KIND_MASK + 1] = {
        [1] = TEXT_LATIN1, [2] = TEXT_UTF16, [4] = TEXT_UTF32};
    const struct layout *layout = python.layout;
    uintptr_t body = string + get_header_bytes(layout);
    uint32_t state = (uint32_t)load_int(body + STRING_STATE_OFFSET) >> layout->string.kind_shift;
    uintptr_t units = string + layout->string.ascii_size;
    /* Other strings also have fields for UTF-8, and up to 3.11 for wchar_t. An instance of a
     * subclass is not compact: it has a pointer in place of its data. */
    if ((state & (IS_COMPACT | IS_ASCII)) != (IS_COMPACT | IS_ASCII))
        units += (size_t)(layout->minor_version <= 11 ? 3 : 2) * WORD;
    if (!(state & IS_COMPACT))
        units = load_word(units);
    return (struct script_text){(const void *)units, units ? load_word(body + LENGTH_OFFSET) : 0,
                                encodings[state & KIND_MASK]};
}

HOT_PATH_INLINE static uintptr_t find_bytecode(const struct layout *layout, uintptr_t frame,
                                               uintptr_t code) {
    size_t index =
        layout->frame.bytecode_index ? (size_t)load_int(frame + layout->frame.bytecode_index) : 0;
    uintptr_t bytecode = code + layout->code.size;
    /* The array starts with its length. Another thread may replace it with a larger one. */
    for (uintptr_t copies = 0, latest;
         index > 0 && (latest = load_word(code + layout->code.bytecode_copies)) != copies;) {
        copies = latest;
        if (has_finalization_begun())
            break;
        bytecode = load_word(copies + (1 + index) * WORD);
    }
    return bytecode;
}

/* Sets `*index` to the code unit that `frame` is executing. Returns false for a frame that has not
 * started, which sys._getframe omits too. The trampoline of a specialized __init__ never starts. */
HOT_PATH_INLINE static bool read_instruction_index(const struct layout *layout, uintptr_t frame,
                                                   uintptr_t code, ptrdiff_t *index) {
    if (layout->minor_version == 10) {
        *index = load_int(frame + layout->frame.instruction);
        return true;
    }
    *index = (ptrdiff_t)(load_word(frame + layout->frame.instruction) -
                         find_bytecode(layout, frame, code)) /
             CODE_UNIT_BYTES;
    return *index >= load_int(code + layout->code.first_traceable) ||
           load_byte(frame + layout->frame.owner) == OWNER_GENERATOR;
}

HOT_PATH_INLINE static bool is_live_code(const struct layout *layout, uintptr_t object) {
    uintptr_t type = load_word(object + get_header_bytes(layout) + (uintptr_t)TYPE_OFFSET);
    /* 3.11.0 unlinks a frame only after it has released the code, whose reference count is then 0.
     */
    return (type == python.code_types[0] || type == python.code_types[1]) &&
           (layout->minor_version != 11 || load_word(object) != 0);
}

/* Returns false if finalization has begun, since the pointers that it loaded may then be invalid.
 */
static inline bool read_code(uintptr_t code, struct script_frame *frame, struct line_table *table) {
    const struct layout *layout = python.layout;
    uintptr_t name = load_word(code + layout->code.name),
              file = load_word(code + layout->code.file);
    uintptr_t table_body = load_word(code + layout->code.line_table) + get_header_bytes(layout);
    uint32_t first_line = (uint32_t)load_int(code + layout->code.first_line);
    if (has_finalization_begun())
        return false;
    *frame =
        (struct script_frame){LANGUAGE_PYTHON, read_string(name), read_string(file), first_line};
    table->next = (const uint8_t *)(table_body + BYTES_DATA_OFFSET);
    table->end = table->next + load_word(table_body + LENGTH_OFFSET);
    return !has_finalization_begun();
}

/* `key` is that of hash_code_version. */
[[gnu::noinline]] static uint32_t intern_code(uintptr_t code, ptrdiff_t index, uint64_t key) {
    struct script_frame frame;
    struct line_table table;
    if (!read_code(code, &frame, &table))
        return CALL_SITE_NONE;
    frame.line = find_line(table, frame.line, index);
    uint32_t call_site = script_frames_intern(&frame);
    if (key)
        script_frames_cache(key, call_site);
    return call_site;
}

static inline _Atomic uint32_t *get_code_version(uintptr_t code) {
    return &python.code_versions[code / OBJECT_HEADER_BYTES % CODE_VERSION_COUNT];
}

static void count_and_destroy_code(uintptr_t code) {
    atomic_fetch_add_explicit(get_code_version(code), 1, memory_order_relaxed);
    TAIL_CALL python.destroy_code(code);
}

static void hook_code_destructor(const struct layout *layout, uintptr_t code_type) {
    void (**destructor)(uintptr_t) =
        (void *)(code_type + get_header_bytes(layout) + TYPE_DEALLOC_OFFSET);
    if (*destructor == count_and_destroy_code)
        return;
    python.destroy_code = *destructor;
    /* Releases `destroy_code` to the threads that call through the type. */
    __atomic_store_n(destructor, count_and_destroy_code, __ATOMIC_RELEASE);
}

/* A freed code object's address is reused at once, so the key includes a version. From 3.12, an
 * interpreter numbers its code objects in co_version, which is 0 after an overflow; then the result
 * is 0. Of their names and lines, only the file name can change: an import replaces it. The other
 * addresses are for a code object that an extension module shares between interpreters. */
HOT_PATH_INLINE static uint64_t hash_code_version(const struct layout *layout,
                                                  uint64_t interpreter_key, uintptr_t code,
                                                  ptrdiff_t index) {
    uint64_t version = layout->code.version
                           ? (uint32_t)load_int(code + layout->code.version)
                           : atomic_load_explicit(get_code_version(code), memory_order_relaxed);
    if (!version && layout->code.version)
        return 0;
    uint64_t key = script_hash_words(interpreter_key, code, version << 32 | (uint32_t)index);
    return script_hash_words(key, load_word(code + layout->code.file),
                             load_word(code + layout->code.line_table));
}

/* Returns CALL_SITE_NONE for a frame that is not to be shown. */
HOT_PATH_INLINE static uint32_t intern_frame(const struct layout *layout, uint64_t interpreter_key,
                                             uintptr_t frame) {
    uintptr_t code = load_word(frame + layout->frame.code) & ~(uintptr_t)POINTER_TAG_MASK;
    ptrdiff_t index = 0;
    if (!code || has_finalization_begun() || !is_live_code(layout, code) ||
        !read_instruction_index(layout, frame, code, &index))
        return CALL_SITE_NONE;
    uint64_t key = hash_code_version(layout, interpreter_key, code, index);
    uint32_t call_site = key ? script_frames_find_cached(key) : CALL_SITE_NONE;
    return call_site != CALL_SITE_NONE ? call_site : intern_code(code, index, key);
}

/* --- The list of frames. A program that embeds Python may run a thread state on another thread
 * than its creator, so a list is used only if it refers to the calling thread's stack. --- */

HOT_PATH_INLINE static bool is_entry_frame(const struct layout *layout, uintptr_t frame) {
    return layout->minor_version >= 12 &&
           load_byte(frame + layout->frame.owner) >= OWNER_ENTRY_FRAME;
}

/* Returns false at the depth limit. */
HOT_PATH_INLINE static bool add_frame(const struct layout *layout, struct script_stack *stack,
                                      uint64_t interpreter_key, uintptr_t frame) {
    uint32_t call_site = is_entry_frame(layout, frame)
                             ? CALL_SITE_NONE
                             : intern_frame(layout, interpreter_key, frame);
    return call_site == CALL_SITE_NONE || script_stack_add_frame(stack, call_site);
}

/* Identifies the interpreter of `thread` among all that the process has had. */
HOT_PATH_INLINE static uint64_t hash_interpreter(const struct layout *layout, uintptr_t thread) {
    int64_t id = layout->code.version
                     ? python.get_interpreter_id(load_word(thread + THREAD_INTERPRETER_OFFSET))
                     : 0;
    return script_hash_words(LANGUAGE_PYTHON, python.generation, (uint64_t)id << 8);
}

/* Up to 3.12. A group ends at the current frame of the previous CFrame; in 3.10, at every frame. */
HOT_PATH_INLINE static void add_groups_by_cframe(const struct layout *layout,
                                                 struct script_stack *stack, uintptr_t thread) {
    uintptr_t cframe = load_word(thread + layout->thread.cframe);
    if (!script_stack_contains_address(stack, cframe))
        return;
    uint64_t interpreter_key = hash_interpreter(layout, thread);
    bool is_one_frame_each = layout->minor_version == 10;
    uintptr_t frame = load_word(is_one_frame_each ? thread + layout->thread.frame
                                                  : cframe + layout->cframe.frame);
    for (bool has_space = true; frame && has_space && !has_finalization_begun();) {
        uintptr_t outer = load_word(cframe + layout->cframe.previous), group_end = 0;
        /* The last CFrame is in the thread state, and 3.10 does not initialize its link. */
        if (!outer || outer - thread < MAX_THREAD_STATE_BYTES)
            outer = cframe;
        else
            group_end = load_word(is_one_frame_each ? frame + layout->frame.previous
                                                    : outer + layout->cframe.frame);
        for (; frame && frame != group_end && has_space && !has_finalization_begun();
             frame = load_word(frame + layout->frame.previous))
            has_space = add_frame(layout, stack, interpreter_key, frame);
        script_stack_end_group(stack, cframe);
        cframe = outer;
    }
}

/* For a thread that may not be running Python at all: follows `frame` without trusting it. */
static bool has_own_entry_frame(const struct script_stack *stack, uintptr_t frame) {
    uintptr_t copy[FRAME_HEADER_BYTES / WORD];
    for (int i = 0; i < ENTRY_SEARCH_LIMIT && safe_memory_copy(copy, frame, sizeof copy); i++) {
        if (((const uint8_t *)copy)[python.layout->frame.owner] >= OWNER_ENTRY_FRAME)
            return script_stack_contains_address(stack, frame);
        frame = copy[python.layout->frame.previous / WORD];
    }
    return false;
}

/* From 3.13. A group ends at an entry frame. */
HOT_PATH_INLINE static void add_groups_by_entry_frame(const struct layout *layout,
                                                      struct script_stack *stack,
                                                      uintptr_t thread) {
    uintptr_t frame = load_word(thread + layout->thread.frame);
    if (!frame || (!stack->has_module_frame && !has_own_entry_frame(stack, frame)))
        return;
    uint64_t interpreter_key = hash_interpreter(layout, thread);
    bool is_first_group = true;
    for (int skipped_count = 0; frame && !has_finalization_begun();
         frame = load_word(frame + layout->frame.previous)) {
        if (!is_entry_frame(layout, frame) && skipped_count < ENTRY_SEARCH_LIMIT) {
            skipped_count += skipped_count > 0 || !add_frame(layout, stack, interpreter_key, frame);
            continue;
        }
        if (is_first_group && skipped_count == 0 && !script_stack_contains_address(stack, frame)) {
            script_stack_discard_frames(stack);
            return;
        }
        script_stack_end_group(stack, skipped_count < ENTRY_SEARCH_LIMIT ? frame : UINTPTR_MAX);
        is_first_group = false;
        if (skipped_count > 0)
            return;
    }
}

/* The unrolled loop has a copy of the walk for each layout, in which the offsets are constants. */
static void add_groups(struct script_stack *stack, uintptr_t thread) {
    const struct layout *current = python.layout;
#pragma GCC unroll 16
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        if (current == &layouts[i] && layouts[i].thread.cframe)
            add_groups_by_cframe(&layouts[i], stack, thread);
        else if (current == &layouts[i])
            add_groups_by_entry_frame(&layouts[i], stack, thread);
    }
}

/* Before 3.12, get_thread_state returns the first state that the thread created. The thread may be
 * running another, such as a subinterpreter's. */
static uintptr_t find_swapped_thread_state(const struct script_stack *stack) {
    uintptr_t first = python.get_thread_state(), holder = python.get_gil_holder(), cframe = 0;
    return holder && holder != first &&
                   safe_memory_copy(&cframe, holder + python.layout->thread.cframe,
                                    sizeof cframe) &&
                   script_stack_contains_address(stack, cframe)
               ? holder
               : first;
}

static uintptr_t find_thread_state(const struct script_stack *stack) {
    if (python.get_gil_holder)
        return find_swapped_thread_state(stack);
    if (!python.uses_dynamic_tls)
        return python.get_thread_state();
    /* __tls_get_addr may allocate, and is not reentrant while the loader does. */
    if (stack->is_called_by_loader)
        return 0;
    struct recursion_guard guard = recursion_guard_enter();
    uintptr_t thread = python.get_thread_state();
    recursion_guard_leave(guard);
    return thread;
}

static void list_frames(struct script_stack *stack) {
    uintptr_t thread = python.is_finalizing() ? 0 : find_thread_state(stack);
    if (!thread)
        return;
    /* A free of the thread state then takes the slow path, which calls wait_for_walks. Either that
     * sees the count, or this walk sees the finalization: both sides are sequentially consistent.
     */
    bool may_race = !__libc_single_threaded;
    if (may_race) {
        sample_filter_saturate(thread);
        python.walk_count++;
    }
    if (!has_finalization_begun())
        add_groups(stack, thread);
    if (has_finalization_begun())
        script_stack_discard_frames(stack);
    if (may_race)
        python.walk_count--;
}

/* No walk starts during finalization, so the count only falls. */
static void wait_for_walks(void) {
    for (int elapsed_ms = 0; python.walk_count > 0 && python.is_finalizing(); elapsed_ms++) {
        if (elapsed_ms == SCRIPT_WALK_TIMEOUT_MS)
            python.walk_count = 0;
        sleep_for_ns(MILLISECOND_NS);
    }
}

/* Every finalization gets here, at the latest when it unmaps a frame stack or an arena. */
static void check_finalization(bool is_called_by_module) {
    if (is_called_by_module && python.is_finalizing()) {
        python.generation++;
        detected_process_flags |= PROCESS_PYTHON_FINALIZED;
    }
    wait_for_walks();
}

static void reset_after_fork(void) {
    python.walk_count = 0;
}

/* --- Attaching --- */

/* Returns PY_VERSION_HEX, or 0 before 3.10. */
static unsigned long read_version(const struct elf_image *module) {
    enum { VERSION_3_10 = 0x030a00f0 };
    const unsigned long *version = elf_image_find_address(module, "Py_Version"); /* from 3.11 */
    return version ? *version : elf_image_find_symbol(module, "Py_NewRef") ? VERSION_3_10 : 0;
}

static const struct layout *find_layout(unsigned long version, bool is_free_threaded) {
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        if (version >> 16 == (0x300U | layout->minor_version) &&
            layout->is_free_threaded == is_free_threaded)
            return layout;
    return nullptr;
}

static bool attach(const struct elf_image *module) {
    enum { RELEASE_CANDIDATE = 0xc };
    unsigned long version = read_version(module);
    const struct layout *layout = find_layout(
        version, elf_image_find_symbol(module, "_Py_MergeZeroLocalRefcount") != nullptr);
    if (!layout) {
        language_runtimes_report(PROCESS_UNKNOWN_PYTHON_VERSION);
        return false;
    }
    python.layout = layout;
    python.get_thread_state = elf_image_find_address(module, "PyGILState_GetThisThreadState");
    python.get_gil_holder = layout->minor_version < 12
                                ? elf_image_find_address(module, "_PyThreadState_UncheckedGet")
                                : nullptr;
    python.is_finalizing = elf_image_find_address(
        module, layout->minor_version >= 13 ? "Py_IsFinalizing" : "_Py_IsFinalizing");
    python.get_interpreter_id = elf_image_find_address(module, "PyInterpreterState_GetID");
    python.generation++;
    python.uses_dynamic_tls = layout->minor_version >= 15 && module->map != _r_debug.r_map;
    uintptr_t code_type = (uintptr_t)elf_image_find_address(module, "PyCode_Type");
    struct elf_image executable;
    python.code_types[0] = code_type;
    uintptr_t copy = elf_image_find((uintptr_t)_r_debug.r_map->l_ld, &executable)
                         ? (uintptr_t)elf_image_find_address(&executable, "PyCode_Type")
                         : 0;
    python.code_types[1] = copy ? copy : code_type;
    /* Only a debug build checks reference counts. The size reveals other changes of the layout. */
    if ((version >> 4 & 15) >= RELEASE_CANDIDATE &&
        !elf_image_find_symbol(module, "_Py_NegativeRefcount") && python.get_thread_state &&
        python.is_finalizing && python.get_interpreter_id && code_type &&
        load_word(code_type + get_header_bytes(layout) + TYPE_BASIC_SIZE_OFFSET) ==
            layout->code.size) {
        for (size_t i = 0; !layout->code.version && i < COUNT_OF(python.code_types); i++)
            hook_code_destructor(layout, python.code_types[i]);
        return true;
    }
    language_runtimes_report(PROCESS_UNKNOWN_PYTHON_BUILD);
    return false;
}

const struct language_runtime python_runtime = {RUNTIME_PYTHON,
                                                "PyEval_EvalCode",
                                                attach,
                                                .list_frames = list_frames,
                                                .before_free = check_finalization,
                                                .after_fork = reset_after_fork};
