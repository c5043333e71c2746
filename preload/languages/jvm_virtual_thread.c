/* A thread in native code keeps running during a garbage collection. So the kernel copies each part
 * of the heap, and the copy is used only if no collection has begun since the first was made. */
#include "preload/languages/jvm_virtual_thread.h"

#include "preload/languages/jvm_code.h"
#include "preload/languages/jvm_layout.h"
#include "runtime/base/safe_memory.h"

#include <string.h>

enum {
    WORD = sizeof(uintptr_t),
    WINDOW_BYTES = 512,
    COMPACT_HEADER_CLASS_SHIFT = 42,
    FIRST_VERSION = 21,
};

struct heap_reader {
    uintptr_t heap, collection_count;
    bool has_failed; /* every read then returns 0 */
    uintptr_t window_address;
    unsigned char window[WINDOW_BYTES];
};

/* The offsets of Java fields, which are 0 until they have been looked up. */
static struct {
    _Atomic uint32_t continuation, tail, parent, size, sp, argument_words, bottom;
} offsets;

static bool is_collection_possible(const struct heap_reader *reader) {
    atomic_thread_fence(memory_order_acquire);
    bool is_active = JVM_READ(reader->heap, is_collecting);
    atomic_thread_fence(memory_order_acquire);
    return is_active || JVM_READ(reader->heap, collection_count) != reader->collection_count;
}

/* `address` is a multiple of `bytes`. */
static uintptr_t read_heap(struct heap_reader *reader, uintptr_t address, size_t bytes) {
    uintptr_t start = address & -(uintptr_t)WINDOW_BYTES, value = 0;
    if (!reader->has_failed && (!start || start != reader->window_address)) {
        reader->window_address = start;
        reader->has_failed = !safe_memory_copy(reader->window, start, WINDOW_BYTES) ||
                             is_collection_possible(reader);
    }
    if (!reader->has_failed)
        memcpy(&value, reader->window + (address - start) / bytes * bytes, bytes);
    return value;
}

static uintptr_t read_reference(struct heap_reader *reader, uintptr_t address) {
    if (!jvm_layout.compresses_references)
        return read_heap(reader, address, WORD);
    uintptr_t value = read_heap(reader, address, sizeof(uint32_t));
    return value ? JVM_READ(0, reference_base) + (value << JVM_READ(0, reference_shift)) : 0;
}

/* Returns 0 if the read fails. */
static uintptr_t read_class(struct heap_reader *reader, uintptr_t object) {
    if (!jvm_layout.compresses_classes)
        return read_heap(reader, object + WORD, WORD);
    uintptr_t value = jvm_layout.has_compact_headers
                          ? read_heap(reader, object, WORD) >> COMPACT_HEADER_CLASS_SHIFT
                          : read_heap(reader, object + WORD, sizeof(uint32_t));
    return value ? JVM_READ(0, class_base) + (value << JVM_READ(0, class_shift)) : 0;
}

/* Returns the offset of a field that `class` declares, or 0. Its field stream has two counts, then
 * for each field a name, signature, offset, modifiers and flags, and what three flags announce. */
static uint32_t find_field(_Atomic uint32_t *offset, uintptr_t class, const char *name) {
    enum { FLAGS_WITH_VALUES = 1 << 0 | 1 << 2 | 1 << 4 };
    if (*offset || !class)
        return *offset;
    const unsigned char *next =
        (const unsigned char *)JVM_READ(class, class_fields) + jvm_layout.byte_array_items.offset;
    uint32_t count = jvm_read_number(&next);
    jvm_read_number(&next);
    while (count-- > 0) {
        uint32_t values[5];
        for (size_t i = 0; i < sizeof values / sizeof *values; i++)
            values[i] = jvm_read_number(&next);
        if (jvm_is_symbol_equal(jvm_read_pool_symbol(JVM_READ(class, class_pool), values[0]), name))
            return *offset = values[2];
        for (uint32_t flags = values[4] & FLAGS_WITH_VALUES; flags; flags &= flags - 1)
            jvm_read_number(&next);
    }
    return 0;
}

/* Reads the `int` or reference field `name` of `object`, whose class is `class`. */
static uintptr_t read_field(struct heap_reader *reader, uintptr_t object, uintptr_t class,
                            _Atomic uint32_t *offset, const char *name, bool is_reference) {
    reader->has_failed |= !find_field(offset, class, name);
    return is_reference ? read_reference(reader, object + *offset)
                        : read_heap(reader, object + *offset, sizeof(int32_t));
}

static uintptr_t read_slot(struct heap_reader *reader, uintptr_t base, intptr_t index) {
    return read_heap(reader, base + (uintptr_t)index * WORD, WORD);
}

/* In a chunk, a pointer into the stack is a number of words from `base`. */
static uintptr_t read_relative(struct heap_reader *reader, uintptr_t base, intptr_t index) {
    return base + read_slot(reader, base, index) * WORD;
}

/* The frames from `sp` to `end` have the layout that they had on the native stack. */
static bool add_chunk_frames(struct generated_frame *frame, struct heap_reader *reader,
                             uintptr_t sp, uintptr_t end) {
    /* An interpreted callee extends its caller's frame, and saves the earlier stack pointer. */
    for (uintptr_t unextended_sp = sp; sp < end - 2 * WORD;) {
        uintptr_t ip = arch_strip_return_address(read_slot(reader, sp, -1));
        if (reader->has_failed || frame->next_entry == frame->entry_limit)
            return false;
        if (jvm_code_is_interpreter(ip)) {
            uintptr_t fp = read_relative(reader, sp - 2 * WORD, 0);
            uintptr_t method = read_slot(reader, fp, JVM_SLOT_METHOD);
            uintptr_t bytecode_address = read_slot(reader, fp, JVM_SLOT_BYTECODE);
            bool is_last = read_relative(reader, fp, JVM_SLOT_LOCALS) + WORD >= end;
            unextended_sp = read_relative(reader, fp, JVM_SLOT_CALLER_SP);
            if (reader->has_failed || fp <= sp || fp >= end)
                return false;
            jvm_code_add_interpreted_frame(frame, method, bytecode_address);
            sp = is_last ? end : fp + 2 * WORD;
            continue;
        }
        uintptr_t blob = jvm_code_find_blob(ip);
        if (!blob || !jvm_code_has_name(blob, "nmethod") || unextended_sp < sp)
            return false;
        intptr_t offset = jvm_code_find_original_ip_slot(blob, ip);
        if (offset >= 0)
            ip = read_slot(reader, unextended_sp, offset / WORD);
        jvm_code_add_compiled_frames(frame, blob, ip);
        sp = unextended_sp += JVM_READ(blob, blob_frame_words) * WORD;
    }
    return true;
}

static uintptr_t find_first_chunk(struct heap_reader *reader, uintptr_t thread) {
    /* A handle is the address of a full reference, outside the heap. */
    uintptr_t handle = JVM_READ(thread, virtual_thread);
    uintptr_t object = handle ? *(const volatile uintptr_t *)handle : 0;
    uintptr_t class = read_class(reader, object);
    if (!class || !jvm_is_symbol_equal(jvm_read_class_name(class), "java/lang/VirtualThread"))
        return 0;
    object = read_field(reader, object, class, &offsets.continuation, "cont", true);
    class = read_class(reader, object);
    /* Its class is a subclass of Continuation. */
    return read_field(reader, object, class ? JVM_READ(class, superclass) : 0, &offsets.tail,
                      "tail", true);
}

bool jvm_virtual_thread_add_frames(struct generated_frame *frame, uintptr_t thread) {
    if (jvm_layout.version < FIRST_VERSION || !jvm_layout.has_readable_heap)
        return false;
    struct heap_reader reader = {JVM_READ(0, java_heap)};
    reader.collection_count = JVM_READ(reader.heap, collection_count);
    reader.has_failed = is_collection_possible(&reader);
    uintptr_t chunk = find_first_chunk(&reader, thread), class = read_class(&reader, chunk);
    if (!class)
        return false;
    while (chunk) {
        /* The stack follows the fields. From version 23, `bottom` replaces `argsize`. */
        uintptr_t stack = chunk + (JVM_READ(class, class_layout) & -(uintptr_t)WORD);
        uintptr_t sp = read_field(&reader, chunk, class, &offsets.sp, "sp", false);
        uintptr_t end =
            find_field(&offsets.bottom, class, "bottom")
                ? read_field(&reader, chunk, class, &offsets.bottom, "bottom", false)
                : read_field(&reader, chunk, class, &offsets.size, "size", false) -
                      read_field(&reader, chunk, class, &offsets.argument_words, "argsize", false);
        chunk = read_field(&reader, chunk, class, &offsets.parent, "parent", true);
        if (reader.has_failed ||
            !add_chunk_frames(frame, &reader, stack + sp * WORD, stack + end * WORD))
            return false;
    }
    return !reader.has_failed;
}
