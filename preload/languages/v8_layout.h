/* The layout of V8's frames and objects, and reads of those objects. */
#pragma once
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/elf_image.h"

#include <string.h>

/* What V8 exports for debuggers, each as an int named v8dbg_SYMBOL. */
// clang-format off
#define V8_EXPORTED_CONSTANTS(ROW) \
    ROW(pointer_bytes, "TaggedSize") \
    ROW(slot_function, "off_fp_function") \
    ROW(slot_context_or_type, "off_fp_context_or_frame_type") \
    ROW(slot_bytecode, "off_fp_bytecode_array") \
    ROW(slot_bytecode_offset, "off_fp_bytecode_offset") \
    ROW(frame_entry, "frametype_EntryFrame") \
    ROW(frame_construct_entry, "frametype_ConstructEntryFrame") \
    ROW(frame_wasm_entry, "frametype_CWasmEntryFrame") \
    ROW(frame_wasm, "frametype_WasmFrame") \
    ROW(frame_builtin_exit, "frametype_BuiltinExitFrame") \
    ROW(frame_api_call_exit, "frametype_ApiCallbackExitFrame") \
    ROW(frame_api_construct_exit, "frametype_ApiConstructExitFrame") \
    ROW(frame_continuation, "frametype_JavaScriptBuiltinContinuationFrame") \
    ROW(frame_catch_continuation, "frametype_JavaScriptBuiltinContinuationWithCatchFrame") \
    ROW(type_first_function, "FirstJSFunctionType") \
    ROW(type_last_function, "LastJSFunctionType") \
    ROW(type_first_nonstring, "FirstNonstringType") \
    ROW(type_shared_info, "type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE") \
    ROW(type_scope_info, "type_ScopeInfo__SCOPE_INFO_TYPE") \
    ROW(type_script, "type_Script__SCRIPT_TYPE") \
    ROW(type_template, "type_FunctionTemplateInfo__FUNCTION_TEMPLATE_INFO_TYPE") \
    ROW(type_bytecode, "type_BytecodeArray__BYTECODE_ARRAY_TYPE") \
    ROW(type_interpreter_data, "type_InterpreterData__INTERPRETER_DATA_TYPE") \
    ROW(type_code, "type_Code__CODE_TYPE") \
    ROW(type_instruction_stream, "type_InstructionStream__INSTRUCTION_STREAM_TYPE") \
    ROW(type_byte_array, "type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE") \
    ROW(type_protected_array, "type_ProtectedFixedArray__PROTECTED_FIXED_ARRAY_TYPE") \
    ROW(type_weak_array, "type_TrustedWeakFixedArray__TRUSTED_WEAK_FIXED_ARRAY_TYPE") \
    ROW(map_type, "class_Map__instance_type__uint16_t") \
    ROW(map_object_words, "class_Map__instance_size_in_words__char") \
    ROW(map_first_property_word, \
        "class_Map__inobject_properties_start_or_constructor_function_index__char") \
    ROW(map_flags, "class_Map__bit_field3__int") \
    ROW(map_descriptor_count_mask, "bit_field3_number_of_own_descriptors_mask") \
    ROW(map_descriptor_count_shift, "bit_field3_number_of_own_descriptors_shift") \
    ROW(map_descriptors, "class_Map__instance_descriptors_offset") \
    ROW(descriptors_data, "class_DescriptorArray__header_size__uintptr_t") \
    ROW(descriptor_words, "prop_desc_size") \
    ROW(property_kind_mask, "prop_kind_mask") \
    ROW(property_location_mask, "prop_location_mask") \
    ROW(property_index_mask, "prop_index_mask") \
    ROW(array_length, "class_FixedArrayBase__length__SMI") \
    ROW(array_data, "class_FixedArray__data__uintptr_t") \
    ROW(function_shared_info, "class_JSFunction__shared__SharedFunctionInfo") \
    ROW(shared_name, "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_") \
    ROW(shared_script, "class_SharedFunctionInfo__script__Tagged_HeapObject_") \
    ROW(wrapper_shared_info, \
        "class_SharedFunctionInfoWrapper__shared_info__Tagged_SharedFunctionInfo_") \
    ROW(scope_local_count_index, "scopeinfo_idx_ncontextlocals") \
    ROW(scope_first_variable_index, "scopeinfo_idx_first_vars") \
    ROW(script_name, "class_Script__name__Object") \
    ROW(script_source, "class_Script__source__Object") \
    ROW(bytecode_data, "class_BytecodeArray__data__uintptr_t") \
    ROW(stream_data, "class_InstructionStream__instruction_start__uintptr_t") \
    ROW(code_flags, "class_Code__flags__uint32_t") \
    ROW(code_start, "class_Code__instruction_start__Address") \
    ROW(code_bytes, "class_Code__instruction_size__int") \
    ROW(code_kind_mask, "CodeKindFieldMask") \
    ROW(code_kind_baseline, "CodeKindBaseline") \
    ROW(deopt_literals_index, "DeoptimizationDataLiteralArrayIndex") \
    ROW(deopt_shared_info_index, "DeoptimizationDataWrappedSharedFunctionInfoIndex") \
    ROW(deopt_inlinings_index, "DeoptimizationDataInliningPositionsIndex") \
    ROW(string_length, "class_String__length__int32_t") \
    ROW(string_units, "class_SeqOneByteString__chars__char") \
    ROW(string_one_byte_tag, "OneByteStringTag") \
    ROW(string_representation_mask, "StringRepresentationMask") \
    ROW(cons_tag, "ConsStringTag") \
    ROW(cons_first, "class_ConsString__first__String") \
    ROW(cons_second, "class_ConsString__second__String") \
    ROW(sliced_tag, "SlicedStringTag") \
    ROW(sliced_parent, "class_SlicedString__parent__String") \
    ROW(sliced_offset, "class_SlicedString__offset__SMI") \
    ROW(thin_tag, "ThinStringTag") \
    ROW(thin_actual, "class_ThinString__actual__String") \
    ROW(external_tag, "ExternalStringTag") \
    ROW(external_resource, "class_ExternalString__resource__Object") \
    /* end of table */
// clang-format on

/* What V8 does not export, which holds for the one version that v8_layout_load accepts. */
enum {
    V8_WORD = sizeof(uintptr_t),
    /* Relative to the frame pointer. */
    V8_SLOT_BUILTIN_TARGET = 3 * V8_WORD,
    V8_SLOT_API_TARGET = 5 * V8_WORD,
    /* Byte offsets of fields. */
    V8_SHARED_CODE = 8,
    V8_SHARED_LITERAL_ID = 60,
    V8_SCOPE_FLAGS = 8,
    V8_SCRIPT_LINE_OFFSET = 24,
    V8_SCRIPT_ID = 64,
    V8_SCRIPT_SOURCE_URL = 112,
    V8_TEMPLATE_NAME = 40,
    V8_TEMPLATE_SHARED_INFO = 72,
    V8_BYTECODE_POSITIONS = 24,
    V8_CODE_DATA = 8, /* bytecode or deoptimization data; also an InterpreterData's bytecode */
    V8_CODE_POSITIONS = 16,
    V8_STREAM_CODE = 8,
    V8_STREAM_BODY_BYTES = 24,

    V8_UNCACHED_EXTERNAL_TAG = 16,
    V8_FRAME_TYPE_LIMIT = 64,
};

extern struct v8_layout {
#define DECLARE_FIELD(field, symbol) int field;
    V8_EXPORTED_CONSTANTS(DECLARE_FIELD)
    struct elf_image module;
} v8;

/* Fills `v8`. Returns false for an unknown version or configuration. */
bool v8_layout_load(const struct elf_image *module);

enum { V8_TYPE_NONE = UINT16_MAX };

struct v8_object {
    uintptr_t address;
    int type;
};

static const struct v8_object v8_no_object = {0, V8_TYPE_NONE};

static inline uintptr_t v8_load_word(uintptr_t base, intptr_t offset) {
    /* The analyzer does not know that a type which V8 exports is never V8_TYPE_NONE. */
    // NOLINTNEXTLINE(clang-analyzer-core.FixedAddressDereference)
    return *(const uintptr_t *)(base + (uintptr_t)offset);
}

static inline uint32_t v8_load_uint32(uintptr_t base, intptr_t offset) {
    uint32_t value;
    memcpy(&value, (const void *)(base + (uintptr_t)offset), sizeof value);
    return value;
}

static inline int32_t v8_load_smi(uintptr_t base, intptr_t offset) {
    return (int32_t)(v8_load_word(base, offset) >> 32);
}

static inline bool v8_is_strong_pointer(uintptr_t value) {
    return value % V8_WORD == 1 && value >= PAGE_BYTES && value >> ARCH_ADDRESS_BITS == 0;
}

/* `value` is a small integer, or a strong, weak or cleared reference to a live object. */
static inline struct v8_object v8_read_object(uintptr_t value) {
    uintptr_t address = value & -(uintptr_t)V8_WORD;
    uintptr_t map = value & 1 && address ? v8_load_word(address, 0) : 0;
    return (struct v8_object){address, map & 1 ? (uint16_t)v8_load_uint32(map - 1, v8.map_type)
                                               : V8_TYPE_NONE};
}

static inline struct v8_object v8_read_field(struct v8_object object, intptr_t offset) {
    return v8_read_object(v8_load_word(object.address, offset));
}

static inline bool v8_is_function_type(int type) {
    return type >= v8.type_first_function && type <= v8.type_last_function;
}

/* `map` may be any value. */
int v8_read_unverified_map_type(uintptr_t map);
