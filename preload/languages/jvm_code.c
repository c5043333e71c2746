#include "preload/languages/jvm_code.h"

#include "preload/languages/jvm_layout.h"
#include "preload/unwind/script_frames.h"

#include <string.h>

enum {
    FREE_SEGMENT = 0xff,
    HAS_LINE_TABLE = 1,
    LONG_LINE_ENTRY = 0xff,
    NAME_CAPACITY_BYTES = 1024,
    /* Cached in place of the id of a frame that is left out. */
    OMITTED_FRAME = CALL_SITE_TRUNCATED,
};
constexpr uint32_t UNKNOWN_BYTECODE = UINT32_MAX;

/* --- Code --- */

bool jvm_code_is_interpreter(uintptr_t ip) {
    uintptr_t queue = JVM_READ(0, interpreter);
    return queue && ip - JVM_READ(queue, stub_buffer) < JVM_READ(queue, stub_buffer_bytes);
}

/* A heap's segment map has a byte for each segment: the distance to an earlier one of its block. */
static uintptr_t find_blob_in_heap(uintptr_t heap, uintptr_t start, uintptr_t ip) {
    const unsigned char *distances =
        (const unsigned char *)JVM_READ(heap + jvm_layout.heap_segment_map.offset, space_start);
    uintptr_t shift = JVM_READ(heap, heap_segment_shift), index = (ip - start) >> shift;
    for (unsigned distance; (distance = distances[index]) != 0; index -= distance)
        if (distance == FREE_SEGMENT || distance > index)
            return 0;
    uintptr_t block = start + (index << shift);
    return JVM_READ(block, block_is_used) ? block + jvm_layout.block_header.offset : 0;
}

uintptr_t jvm_code_find_blob(uintptr_t ip) {
    uintptr_t list = JVM_READ(0, code_heaps);
    const uintptr_t *heaps = (const uintptr_t *)JVM_READ(list, list_items);
    for (size_t i = JVM_READ(list, list_length); i-- > 0;) {
        uintptr_t memory = heaps[i] + jvm_layout.heap_memory.offset;
        if (ip >= JVM_READ(memory, space_start) && ip < JVM_READ(memory, space_end))
            return find_blob_in_heap(heaps[i], JVM_READ(memory, space_start), ip);
    }
    return 0;
}

bool jvm_code_has_name(uintptr_t blob, const char *prefix) {
    const char *name = (const char *)JVM_READ(blob, blob_name);
    return name && *name == *prefix && strncmp(name, prefix, strlen(prefix)) == 0;
}

bool jvm_code_is_continuation_entry(uintptr_t blob) {
    uintptr_t body = JVM_READ(JVM_READ(blob, method), method_body),
              pool = JVM_READ(body, body_pool);
    return jvm_is_symbol_equal(jvm_read_pool_symbol(pool, JVM_READ(body, body_name)),
                               "enterSpecial") &&
           jvm_is_symbol_equal(jvm_read_class_name(JVM_READ(pool, pool_class)),
                               "jdk/internal/vm/Continuation");
}

/* Version 23 replaced several addresses with offsets from `base`. */
static uintptr_t read_address(uintptr_t blob, const struct jvm_field *field, uintptr_t base) {
    return jvm_read_field(blob, field) + (field->bytes == sizeof(uintptr_t) ? 0 : base);
}

intptr_t jvm_code_find_original_ip_slot(uintptr_t blob, uintptr_t ip) {
    return ip == read_address(blob, &jvm_layout.deopt_handler, blob) ||
                   ip == read_address(blob, &jvm_layout.handle_deopt_handler, blob)
               ? (intptr_t)JVM_READ(blob, original_ip_slot)
               : -1;
}

/* --- Names and lines --- */

static uint32_t read_signed_number(const unsigned char **next) {
    uint32_t number = jvm_read_number(next);
    return -(number & 1) ^ number >> 1;
}

/* The table follows the bytecode. It has changes of the bytecode index and the line, unsorted. */
static uint32_t find_line(uintptr_t body, uint32_t bytecode_index) {
    uintptr_t code_bytes = JVM_READ(body, body_code_bytes);
    if (!(JVM_READ(body, body_flags) & HAS_LINE_TABLE) || bytecode_index >= code_bytes)
        return 0;
    const unsigned char *next =
        (const unsigned char *)body + jvm_layout.body_header.offset + code_bytes;
    uint32_t index = 0, line = 0, best_index = 0, best_line = 0;
    for (unsigned entry; (entry = *next++) != 0;) {
        index += entry == LONG_LINE_ENTRY ? read_signed_number(&next) : entry >> 3;
        line += entry == LONG_LINE_ENTRY ? read_signed_number(&next) : entry & 7;
        if (index == bytecode_index)
            return line;
        if (index < bytecode_index && index >= best_index) {
            best_index = index;
            best_line = line;
        }
    }
    return best_line;
}

/* The JVM generates these classes to call a lambda or a method handle. Java's own stack traces omit
 * them too. */
static bool is_adapter_class(struct jvm_symbol name) {
    static const char lambda[] = "$$Lambda", form[] = "java/lang/invoke/LambdaForm$";
    return memmem(name.bytes, name.length, lambda, strlen(lambda)) ||
           memmem(name.bytes, name.length, form, strlen(form));
}

/* A hidden class's name ends with "+0x" and an address, which differs between runs. */
[[gnu::noinline]] static uint32_t intern_frame(struct jvm_symbol class, struct jvm_symbol method,
                                               struct jvm_symbol file, uint32_t line) {
    const char *hidden_suffix = memmem(class.bytes, class.length, "+0x", strlen("+0x"));
    if (hidden_suffix && is_adapter_class(class))
        return OMITTED_FRAME;
    size_t class_length = hidden_suffix ? (size_t)(hidden_suffix - class.bytes) : class.length;
    size_t length = class_length + 1 + method.length;
    char name[NAME_CAPACITY_BYTES];
    for (size_t i = 0; i < length && i < sizeof name; i++)
        name[i] = i > class_length                             ? method.bytes[i - class_length - 1]
                  : i == class_length || class.bytes[i] == '/' ? (char)'.'
                                                               : class.bytes[i];
    if (length > sizeof name) {
        length = sizeof name;
        memset(name + length - strlen("..."), '.', strlen("..."));
    }
    return script_frames_intern(
        &(struct script_frame){LANGUAGE_JAVA, {name, length}, {file.bytes, file.length}, line});
}

/* After a class is unloaded its addresses are reused, so the key is a hash of the names. */
static uint32_t get_call_site(uintptr_t method, uint32_t bytecode_index) {
    uintptr_t body = JVM_READ(method, method_body), pool = JVM_READ(body, body_pool);
    struct jvm_symbol class = jvm_read_class_name(JVM_READ(pool, pool_class));
    struct jvm_symbol name = jvm_read_pool_symbol(pool, JVM_READ(body, body_name));
    struct jvm_symbol file = jvm_read_pool_symbol(pool, JVM_READ(pool, pool_file_name));
    uint32_t line = find_line(body, bytecode_index);
    uint64_t key = script_hash_words(LANGUAGE_JAVA, line, 1);
    key = script_hash_bytes(key, class.bytes, class.length);
    key = script_hash_bytes(key, name.bytes, name.length);
    key = script_hash_bytes(key, file.bytes, file.length);
    uint32_t call_site = script_frames_find_cached(key);
    if (call_site == CALL_SITE_NONE)
        script_frames_cache(key, call_site = intern_frame(class, name, file, line));
    return call_site;
}

static void add_frame(struct generated_frame *frame, uint32_t call_site) {
    if (call_site != OMITTED_FRAME)
        generated_frame_add_call_site(frame, call_site ? call_site : CALL_SITE_TRUNCATED);
}

void jvm_code_add_interpreted_frame(struct generated_frame *frame, uintptr_t method,
                                    uintptr_t bytecode_address) {
    uintptr_t index =
        bytecode_address - JVM_READ(method, method_body) - jvm_layout.body_header.offset;
    add_frame(frame,
              get_call_site(method, index <= UINT16_MAX ? (uint32_t)index : UNKNOWN_BYTECODE));
}

/* --- Compiled methods --- */

/* The JVM never reuses a compile id. `scope` is 0 for the compiled method itself. */
static void add_compiled_frame(struct generated_frame *frame, uintptr_t blob, uint32_t scope,
                               uintptr_t method, uint32_t bytecode_index) {
    uint64_t key = script_hash_words(LANGUAGE_JAVA, JVM_READ(blob, compile_id) << 32 | scope, blob);
    uint32_t call_site = script_frames_find_cached(key);
    if (call_site == CALL_SITE_NONE)
        script_frames_cache(key, call_site = get_call_site(method, bytecode_index));
    add_frame(frame, call_site);
}

void jvm_code_add_compiled_method(struct generated_frame *frame, uintptr_t blob) {
    add_compiled_frame(frame, blob, 0, JVM_READ(blob, method), UNKNOWN_BYTECODE);
}

/* Returns the offset of the innermost scope of the call that returns to `ip`, or 0. The descriptors
 * are sorted by address; the first and the last are sentinels. */
static uint32_t find_scope(uintptr_t blob, uintptr_t data, uintptr_t scopes, uintptr_t ip) {
    uintptr_t first = data + JVM_READ(blob, descriptors), stride = jvm_layout.descriptor.offset;
    uintptr_t end = jvm_layout.version >= 23 ? scopes : blob + JVM_READ(blob, dependencies);
    int32_t offset = (int32_t)(ip - read_address(blob, &jvm_layout.blob_code, blob));
    for (size_t low = 0, high = (end - first) / stride; low < high;) {
        size_t middle = (low + high) / 2;
        int32_t candidate = (int32_t)JVM_READ(first + middle * stride, descriptor_code);
        if (candidate == offset)
            return (uint32_t)JVM_READ(first + middle * stride, descriptor_scope);
        if (candidate < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

static const uintptr_t *get_metadata(uintptr_t blob) {
    if (jvm_layout.version >= 25)
        return (const uintptr_t *)(JVM_READ(blob, blob_mutable_data) +
                                   JVM_READ(blob, blob_relocation_bytes));
    return (const uintptr_t *)(blob + JVM_READ(blob, metadata) +
                               (jvm_layout.version >= 23 ? JVM_READ(blob, blob_data) : 0));
}

/* A scope is one inlined call: its caller's scope, a method, and 1 + a bytecode index. */
void jvm_code_add_compiled_frames(struct generated_frame *frame, uintptr_t blob, uintptr_t ip) {
    uintptr_t data = jvm_layout.version >= 23 ? JVM_READ(blob, immutable_data) : blob;
    uintptr_t scopes = read_address(blob, &jvm_layout.scopes, data);
    uint32_t scope = find_scope(blob, data, scopes, ip);
    if (scope == 0)
        jvm_code_add_compiled_method(frame, blob);
    while (scope != 0) {
        const unsigned char *next = (const unsigned char *)scopes + scope;
        uint32_t caller_scope = jvm_read_number(&next), method_number = jvm_read_number(&next);
        uint32_t position = jvm_read_number(&next);
        add_compiled_frame(frame, blob, scope, get_metadata(blob)[method_number - 1],
                           position ? position - 1 : 0);
        scope = caller_scope;
    }
}
