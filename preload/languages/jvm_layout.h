/* HotSpot's structures, as described by the tables that it exports for debuggers (VMStructs). */
#pragma once
#include "runtime/elf/elf_image.h"

#include <string.h>

/* A row has a member of struct jvm_layout, the first and the last major version that need it, and
 * the names that it has had. "Type::" stands for the size of that type. Rows with
 * version 0 are needed only to read the Java heap. */
// clang-format off
#define JVM_FIELDS(ROW) \
    ROW(major_version, 17, 25, "Abstract_VM_Version::_vm_major_version") \
    ROW(call_stub_return, 17, 25, "StubRoutines::_call_stub_return_address") \
    ROW(interpreter, 17, 25, "AbstractInterpreter::_code") \
    ROW(stub_buffer, 17, 25, "StubQueue::_stub_buffer") \
    ROW(stub_buffer_bytes, 17, 25, "StubQueue::_buffer_limit") \
    ROW(code_start, 17, 25, "CodeCache::_low_bound") \
    ROW(code_end, 17, 25, "CodeCache::_high_bound") \
    ROW(code_heaps, 17, 25, "CodeCache::_heaps") \
    ROW(list_length, 17, 25, "GrowableArrayBase::_len") \
    ROW(list_items, 17, 25, "GrowableArray<int>::_data") \
    ROW(heap_memory, 17, 25, "CodeHeap::_memory") \
    ROW(heap_segment_map, 17, 25, "CodeHeap::_segmap") \
    ROW(heap_segment_shift, 17, 25, "CodeHeap::_log2_segment_size") \
    ROW(space_start, 17, 25, "VirtualSpace::_low") \
    ROW(space_end, 17, 25, "VirtualSpace::_high") \
    ROW(block_header, 17, 25, "HeapBlock::") \
    ROW(block_is_used, 17, 25, "HeapBlock::Header::_used") \
    ROW(blob_name, 17, 25, "CodeBlob::_name") \
    ROW(blob_frame_words, 17, 25, "CodeBlob::_frame_size") \
    ROW(blob_code, 17, 25, "CodeBlob::_code_begin CodeBlob::_code_offset") \
    ROW(blob_data, 23, 24, "CodeBlob::_data_offset") \
    ROW(blob_mutable_data, 25, 25, "CodeBlob::_mutable_data") \
    ROW(blob_relocation_bytes, 25, 25, "CodeBlob::_relocation_size") \
    ROW(method, 17, 25, "CompiledMethod::_method nmethod::_method") \
    ROW(compile_id, 17, 25, "nmethod::_compile_id") \
    ROW(metadata, 17, 24, "nmethod::_metadata_offset") \
    ROW(immutable_data, 23, 25, "nmethod::_immutable_data") \
    ROW(descriptors, 17, 25, "nmethod::_scopes_pcs_offset") \
    ROW(dependencies, 17, 22, "nmethod::_dependencies_offset") \
    ROW(scopes, 17, 25, "CompiledMethod::_scopes_data_begin nmethod::_scopes_data_offset") \
    ROW(deopt_handler, 17, 25, "CompiledMethod::_deopt_handler_begin nmethod::_deopt_handler_offset") \
    ROW(handle_deopt_handler, 17, 25, "CompiledMethod::_deopt_mh_handler_begin nmethod::_deopt_mh_handler_offset") \
    ROW(original_ip_slot, 17, 25, "nmethod::_orig_pc_offset") \
    ROW(descriptor, 17, 25, "PcDesc::") \
    ROW(descriptor_code, 17, 25, "PcDesc::_pc_offset") \
    ROW(descriptor_scope, 17, 25, "PcDesc::_scope_decode_offset") \
    ROW(method_body, 17, 25, "Method::_constMethod") \
    ROW(body_header, 17, 25, "ConstMethod::") \
    ROW(body_pool, 17, 25, "ConstMethod::_constants") \
    ROW(body_flags, 17, 25, "ConstMethod::_flags ConstMethod::_flags._flags") \
    ROW(body_code_bytes, 17, 25, "ConstMethod::_code_size") \
    ROW(body_name, 17, 25, "ConstMethod::_name_index") \
    ROW(pool_header, 17, 25, "ConstantPool::") \
    ROW(pool_class, 17, 25, "ConstantPool::_pool_holder") \
    ROW(pool_file_name, 17, 25, "ConstantPool::_source_file_name_index") \
    ROW(class_name, 17, 25, "Klass::_name") \
    ROW(symbol_length, 17, 25, "Symbol::_length") \
    ROW(symbol_bytes, 17, 25, "Symbol::_body") \
    ROW(thread_stack_end, 17, 25, "JavaThread::_stack_base") \
    ROW(thread_stack_bytes, 17, 25, "JavaThread::_stack_size") \
    ROW(thread_anchor, 17, 25, "JavaThread::_anchor") \
    ROW(wrapper_anchor, 17, 25, "JavaCallWrapper::_anchor") \
    ROW(anchor_sp, 17, 25, "JavaFrameAnchor::_last_Java_sp") \
    ROW(anchor_fp, 17, 25, "JavaFrameAnchor::_last_Java_fp") \
    ROW(virtual_thread, 0, 0, "JavaThread::_vthread") \
    ROW(java_heap, 0, 0, "Universe::_collectedHeap") \
    ROW(collection_count, 0, 0, "CollectedHeap::_total_collections") \
    ROW(is_collecting, 0, 0, "CollectedHeap::_is_gc_active CollectedHeap::_is_stw_gc_active") \
    ROW(reference_base, 0, 0, "CompressedOops::_narrow_oop._base CompressedOops::_base") \
    ROW(reference_shift, 0, 0, "CompressedOops::_narrow_oop._shift CompressedOops::_shift") \
    ROW(class_base, 0, 0, "CompressedKlassPointers::_narrow_klass._base CompressedKlassPointers::_base") \
    ROW(class_shift, 0, 0, "CompressedKlassPointers::_narrow_klass._shift CompressedKlassPointers::_shift") \
    ROW(superclass, 0, 0, "Klass::_super") \
    ROW(class_layout, 0, 0, "Klass::_layout_helper") \
    ROW(class_pool, 0, 0, "InstanceKlass::_constants") \
    ROW(class_fields, 0, 0, "InstanceKlass::_fieldinfo_stream") \
    ROW(byte_array_items, 0, 0, "Array<u1>::_data") \
    ROW(flags, 0, 0, "JVMFlag::flags") \
    ROW(flag_count, 0, 0, "JVMFlag::numFlags") \
    ROW(flag, 0, 0, "JVMFlag::") \
    ROW(flag_name, 0, 0, "JVMFlag::_name") \
    ROW(flag_value, 0, 0, "JVMFlag::_addr")
// clang-format on

struct jvm_field {
    uintptr_t offset; /* for a static field, its address; for a type, its size */
    unsigned bytes;   /* 0 if the field was not found */
};

extern struct jvm_layout {
#define DECLARE_JVM_FIELD(name, ...) struct jvm_field name;
    JVM_FIELDS(DECLARE_JVM_FIELD)
    unsigned version;
    bool has_readable_heap; /* its fields were found, and objects move only during a pause */
    bool compresses_references, compresses_classes, has_compact_headers;
} jvm_layout;

enum jvm_layout_status { JVM_LAYOUT_PENDING, JVM_LAYOUT_KNOWN, JVM_LAYOUT_UNKNOWN };

/* Returns JVM_LAYOUT_PENDING until the JVM has a code cache. `jvm_layout` must be zeroed before
 * the first call for a module. */
enum jvm_layout_status jvm_layout_load(const struct elf_image *module);

/* The unsigned value of `field` in `object`, which is 0 for a static field. */
static inline uintptr_t jvm_read_field(uintptr_t object, const struct jvm_field *field) {
    const void *address = (const void *)(object + field->offset);
    return field->bytes == 8   ? *(const uint64_t *)address
           : field->bytes == 4 ? *(const uint32_t *)address
           : field->bytes == 2 ? *(const uint16_t *)address
                               : *(const uint8_t *)address;
}
#define JVM_READ(object, name) jvm_read_field(object, &jvm_layout.name)

/* Reads a number of HotSpot's UNSIGNED5 encoding, and advances `*next`. */
static inline uint32_t jvm_read_number(const unsigned char **next) {
    uint32_t excluded_count = jvm_layout.version >= 20, sum = 0; /* 0 is no longer a digit */
    for (unsigned shift = 0;; shift += 6) {
        uint32_t digit = *(*next)++;
        sum += (digit - excluded_count) << shift;
        if (digit < 192 || shift == 24)
            return sum;
    }
}

struct jvm_symbol {
    const char *bytes;
    size_t length;
};

static inline struct jvm_symbol jvm_read_symbol(uintptr_t symbol) {
    return (struct jvm_symbol){(const char *)symbol + jvm_layout.symbol_bytes.offset,
                               JVM_READ(symbol, symbol_length)};
}

static inline struct jvm_symbol jvm_read_class_name(uintptr_t class) {
    return jvm_read_symbol(JVM_READ(class, class_name));
}

static inline bool jvm_is_symbol_equal(struct jvm_symbol symbol, const char *text) {
    return symbol.length == strlen(text) && memcmp(symbol.bytes, text, symbol.length) == 0;
}

/* Entry `index` of a constant pool; empty for index 0. */
static inline struct jvm_symbol jvm_read_pool_symbol(uintptr_t pool, uintptr_t index) {
    const uintptr_t *entries = (const uintptr_t *)(pool + jvm_layout.pool_header.offset);
    return index ? jvm_read_symbol(entries[index]) : (struct jvm_symbol){""};
}
