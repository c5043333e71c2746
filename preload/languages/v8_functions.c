#include "preload/languages/v8_functions.h"

#include "preload/languages/v8_positions.h"
#include "preload/languages/v8_strings.h"
#include "preload/unwind/unwinder.h"

#define LITERAL_TEXT(literal) ((struct script_text){literal, sizeof(literal) - 1, TEXT_UTF8})

/* --- Naming a function --- */

/* Returns the declared name, or else the one that the parser inferred from an assignment. */
static struct v8_object find_function_name(struct v8_object shared_info) {
    enum {
        SCOPE_TYPE_MASK = 15,
        MODULE_SCOPE = 5,
        HAS_CLASS_VARIABLE = 1 << 10,
        HAS_FUNCTION_VARIABLE = 3 << 12,
        HAS_INFERRED_NAME = 1 << 14,
        HASHED_LOCAL_COUNT = 75, /* from this count on, one hash table replaces the names */
    };
    struct v8_object scope = v8_read_field(shared_info, v8.shared_name), name = v8_no_object;
    if (scope.type != v8.type_scope_info)
        return scope;
    uint32_t flags = v8_load_uint32(scope.address, V8_SCOPE_FLAGS);
    intptr_t local_count =
        v8_load_smi(scope.address, V8_SCOPE_FLAGS + v8.scope_local_count_index * V8_WORD);
    intptr_t index = v8.scope_first_variable_index + ((flags & SCOPE_TYPE_MASK) == MODULE_SCOPE) +
                     (local_count < HASHED_LOCAL_COUNT ? local_count : 1) + local_count +
                     !!(flags & HAS_CLASS_VARIABLE);
    if (flags & HAS_FUNCTION_VARIABLE) {
        name = v8_read_field(scope, V8_SCOPE_FLAGS + index * V8_WORD);
        index += 2;
    }
    return v8_read_string_length(name) == 0 && flags & HAS_INFERRED_NAME
               ? v8_read_field(scope, V8_SCOPE_FLAGS + index * V8_WORD)
               : name;
}

/* A function that is defined with a computed key, as in `{[key]() {}}`, has its name only in its
 * second property, which is then its first field. Otherwise that property is an accessor. */
static struct v8_object find_computed_name(struct v8_object function) {
    uintptr_t map = v8_load_word(function.address, 0) - 1;
    struct v8_object descriptors = v8_read_object(v8_load_word(map, v8.map_descriptors));
    intptr_t descriptor = v8.descriptors_data + v8.descriptor_words * V8_WORD;
    intptr_t field_word = (uint8_t)v8_load_uint32(map, v8.map_first_property_word);
    int flags = (int)v8_load_uint32(map, v8.map_flags);
    if ((flags & v8.map_descriptor_count_mask) >> v8.map_descriptor_count_shift < 2 ||
        field_word >= (uint8_t)v8_load_uint32(map, v8.map_object_words) ||
        v8_load_smi(descriptors.address, descriptor + V8_WORD) &
            (v8.property_kind_mask | v8.property_location_mask | v8.property_index_mask))
        return v8_no_object;
    struct script_text key = v8_read_first_segment(v8_read_field(descriptors, descriptor));
    return key.length == strlen("name") && memcmp(key.units, "name", key.length) == 0
               ? v8_read_field(function, field_word * V8_WORD)
               : v8_no_object;
}

/* For a frame that has no script. */
static uint32_t intern_name(struct script_text name) {
    return script_frames_intern(&(struct script_frame){LANGUAGE_JAVASCRIPT, name});
}

/* Returns CALL_SITE_NONE if `name` is empty, as that of one of V8's internal closures is. */
static uint32_t intern_builtin(struct v8_object name) {
    uint16_t buffer[V8_STRING_CAPACITY];
    return v8_read_string_length(name) ? intern_name(v8_read_string(name, buffer)) : CALL_SITE_NONE;
}

/* Addresses are reused, and each worker thread numbers its scripts separately. So the key has the
 * contents of both names, and the rest of it only has to determine the line. `name` overrides that
 * of `shared_info` unless it is empty. */
static uint32_t intern_function(struct v8_object shared_info, struct v8_object name,
                                const struct v8_location *location) {
    if (v8_read_string_length(name) == 0)
        name = find_function_name(shared_info);
    struct v8_object script = v8_read_field(shared_info, v8.shared_script);
    if (script.type != v8.type_script)
        return intern_builtin(name);
    struct v8_object file = v8_read_field(script, V8_SCRIPT_SOURCE_URL);
    if (v8_read_string_length(file) == 0)
        file = v8_read_field(script, v8.script_name);
    uint16_t name_buffer[V8_STRING_CAPACITY], file_buffer[V8_STRING_CAPACITY];
    struct script_frame frame = {LANGUAGE_JAVASCRIPT,
                                 v8_read_string_length(name) ? v8_read_string(name, name_buffer)
                                                             : LITERAL_TEXT("(anonymous)"),
                                 v8_read_string_length(file) ? v8_read_string(file, file_buffer)
                                                             : LITERAL_TEXT("<anonymous>")};

    struct v8_object source = v8_read_field(script, v8.script_source);
    uint64_t script_key = script_hash_words(
        script_hash_text(LANGUAGE_JAVASCRIPT, &frame.file), source.address,
        v8_load_word(script.address, V8_SCRIPT_ID) | v8_read_string_length(source));
    uint64_t key = script_hash_words(script_hash_text(script_key, &frame.function),
                                     v8_load_uint32(shared_info.address, V8_SHARED_LITERAL_ID),
                                     (uint64_t)location->offset << 2 | location->kind);
    key = script_hash_words(key, location->bytecode.address, location->table.address);
    uint32_t call_site = script_frames_find_cached(key);
    if (call_site == CALL_SITE_NONE) {
        frame.line = v8_find_line(script, script_key, v8_find_source_offset(location));
        call_site = script_frames_intern(&frame);
        script_frames_cache(key, call_site);
    }
    return call_site;
}

/* --- The frame of a function --- */

static void add_call_site(struct generated_frame *frame, uint32_t call_site) {
    if (call_site != CALL_SITE_NONE)
        generated_frame_add_call_site(frame, call_site);
}

void v8_add_marker_frame(struct generated_frame *frame, const char *name) {
    add_call_site(frame, intern_name((struct script_text){name, strlen(name), TEXT_UTF8}));
}

/* Returns the InstructionStream that contains the return address `ip`, or 0 for a builtin. Its
 * header is the nearest one before `ip`. V8 may map a copy of its builtins outside the module; the
 * long search that fails there is cached. */
static uintptr_t find_instruction_stream(uintptr_t ip) {
    enum { MAX_CODE_BYTES = 4 << 20, IS_BUILTIN = 1 };
    static _Atomic uintptr_t last_stream_map;
    if (elf_image_contains(&v8.module, ip))
        return 0;
    uintptr_t start = (ip - 1) & -(uintptr_t)ARCH_V8_CODE_ALIGNMENT, stream_map = last_stream_map;
    uint64_t key = script_hash_bytes(ip, (const void *)start, ip - start);
    if (script_frames_find_cached(key) == IS_BUILTIN)
        return 0;
    for (uintptr_t page = start & -(uintptr_t)PAGE_BYTES; ip - start < MAX_CODE_BYTES;
         start -= ARCH_V8_CODE_ALIGNMENT) {
        uintptr_t header = start - (uintptr_t)v8.stream_data;
        if (header < page && !is_address_readable(page -= PAGE_BYTES))
            break;
        uintptr_t map = v8_load_word(header, 0);
        if (!v8_is_strong_pointer(map))
            continue;
        if (map != stream_map) {
            if (v8_read_unverified_map_type(map) != v8.type_instruction_stream)
                continue;
            last_stream_map = map;
        }
        if (ip - start <= v8_load_uint32(header, V8_STREAM_BODY_BYTES))
            return header;
        break;
    }
    script_frames_cache(key, IS_BUILTIN);
    return 0;
}

/* Returns the Code that contains the return address `ip`. Baseline code needs no search. */
static struct v8_object find_code(struct v8_object shared_info, uintptr_t ip) {
    struct v8_object code = v8_read_field(shared_info, V8_SHARED_CODE);
    if (code.type == v8.type_code && ip - 1 - v8_load_word(code.address, v8.code_start) <
                                         v8_load_uint32(code.address, v8.code_bytes))
        return code;
    uintptr_t stream = find_instruction_stream(ip);
    code = stream ? v8_read_object(v8_load_word(stream, V8_STREAM_CODE)) : v8_no_object;
    return code.type == v8.type_code ? code : v8_no_object;
}

static struct v8_object find_bytecode(struct v8_object shared_info) {
    struct v8_object data = v8_read_field(shared_info, V8_SHARED_CODE);
    if (data.type == v8.type_code)
        data = v8_read_field(data, V8_CODE_DATA);
    return data.type == v8.type_interpreter_data ? v8_read_field(data, V8_CODE_DATA) : data;
}

/* The slots have another meaning in a compiled function's frame, so they are only compared. */
static struct v8_location locate_in_interpreter(const struct generated_frame *frame,
                                                struct v8_object bytecode) {
    uintptr_t fp = frame->registers.fp, array, offset;
    if (fp + (uintptr_t)v8.slot_bytecode_offset < frame->registers.sp ||
        !unwinder_read_word(frame->unwinder, fp + (uintptr_t)v8.slot_bytecode, &array) ||
        !unwinder_read_word(frame->unwinder, fp + (uintptr_t)v8.slot_bytecode_offset, &offset) ||
        array != bytecode.address + 1 || (uint32_t)offset != 0)
        return (struct v8_location){};
    return (struct v8_location){LOCATION_BYTECODE, (int64_t)(offset >> 32) + 1 - v8.bytecode_data,
                                bytecode};
}

static struct v8_object read_element(struct v8_object array, int64_t index) {
    return index >= 0 && index < v8_load_smi(array.address, v8.array_length)
               ? v8_read_field(array, v8.array_data + index * V8_WORD)
               : v8_no_object;
}

/* Adds the functions that are inlined into `shared_info` at `code_offset` of its optimized `code`.
 * Returns the location in `shared_info` itself. */
static struct v8_location add_inlined_frames(struct generated_frame *frame,
                                             struct v8_object shared_info, struct v8_object code,
                                             int64_t code_offset) {
    struct inlining {
        v8_position call_position;
        int32_t literal_index; /* -1 if the function is inlined into itself */
    };
    struct v8_object data = v8_read_field(code, V8_CODE_DATA);
    if (data.type != v8.type_protected_array)
        return (struct v8_location){};
    struct v8_object wrapper = read_element(data, v8.deopt_shared_info_index);
    struct v8_object literals = read_element(data, v8.deopt_literals_index);
    if (wrapper.type == V8_TYPE_NONE || literals.type != v8.type_weak_array ||
        v8_read_field(wrapper, v8.wrapper_shared_info).address != shared_info.address)
        return (struct v8_location){};
    struct v8_byte_reader inlinings =
        v8_open_byte_array(read_element(data, v8.deopt_inlinings_index));
    ptrdiff_t index_limit = (inlinings.end - inlinings.next) / (ptrdiff_t)sizeof(struct inlining);
    v8_position position =
        v8_find_optimized_position(v8_read_field(code, V8_CODE_POSITIONS), code_offset);
    for (int32_t index; (index = v8_get_inlining_index(position)) >= 0; index_limit = index) {
        if (index >= index_limit) /* a caller precedes its callees */
            return (struct v8_location){};
        const struct inlining *inlining = (const struct inlining *)inlinings.next + index;
        struct v8_object callee = inlining->literal_index < 0
                                      ? shared_info
                                      : read_element(literals, inlining->literal_index);
        struct v8_location location = {LOCATION_SOURCE, v8_get_source_offset(position)};
        if (callee.type == v8.type_shared_info)
            add_call_site(frame, intern_function(callee, v8_no_object, &location));
        else
            v8_add_marker_frame(frame, "[unnamed]");
        position = inlining->call_position;
    }
    return (struct v8_location){LOCATION_SOURCE, v8_get_source_offset(position)};
}

/* `calls_native`: the callee is not V8's generated code. The interpreter then has not stored its
 * offset, and a builtin that has no frame may be running. */
static struct v8_location locate_frame(struct generated_frame *frame, struct v8_object shared_info,
                                       bool calls_native) {
    struct v8_object bytecode = find_bytecode(shared_info);
    if (bytecode.type != v8.type_bytecode)
        return (struct v8_location){};
    struct v8_object code = find_code(shared_info, frame->registers.ip);
    int kind =
        code.address ? (int)v8_load_uint32(code.address, v8.code_flags) & v8.code_kind_mask : 0;
    if (!code.address || kind < v8.code_kind_baseline)
        return calls_native ? (struct v8_location){} : locate_in_interpreter(frame, bytecode);
    int64_t return_offset =
        (int64_t)(frame->registers.ip - v8_load_word(code.address, v8.code_start));
    if (kind > v8.code_kind_baseline)
        return add_inlined_frames(frame, shared_info, code, return_offset - 1);
    return (struct v8_location){LOCATION_BASELINE, return_offset, bytecode,
                                v8_read_field(code, V8_CODE_POSITIONS)};
}

void v8_add_function_frames(struct generated_frame *frame, struct v8_object function,
                            bool calls_native) {
    if (function.type == v8.type_template) {
        struct v8_object instance = v8_read_field(function, V8_TEMPLATE_SHARED_INFO);
        add_call_site(frame, intern_builtin(instance.type == v8.type_shared_info
                                                ? find_function_name(instance)
                                                : v8_read_field(function, V8_TEMPLATE_NAME)));
        return;
    }
    /* During deoptimization, a placeholder stands for a closure that is yet to be created. */
    struct v8_object shared_info = {0, V8_TYPE_NONE};
    if (!v8_is_function_type(function.type) ||
        (shared_info = v8_read_field(function, v8.function_shared_info)).type !=
            v8.type_shared_info) {
        v8_add_marker_frame(frame, "[unnamed]");
        return;
    }
    struct v8_location location = locate_frame(frame, shared_info, calls_native);
    add_call_site(frame, intern_function(shared_info, find_computed_name(function), &location));
}
