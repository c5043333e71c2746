#include "runtime/arch/code_patch.h"

#include <Zydis/Zydis.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum {
    JUMP_BYTES = 5,
    FUNCTION_ALIGNMENT = 16,
    OPCODE_CALL = 0xe8,
    OPCODE_JUMP = 0xe9,
    OPCODE_SHORT_JUMP = 0xeb,
    OPCODE_BREAKPOINT = 0xcc,
    OPCODE_INDIRECT = 0xff, /* the `reg` field of ModRM selects one of the next two */
    INDIRECT_CALL = 2,
    INDIRECT_JUMP = 4,
};
static const unsigned char end_branch[] = {0xf3, 0x0f, 0x1e, 0xfa};

/* Each minor version of Zydis 4 has its own soname, and renumbers the mnemonics. So only opcodes
 * are used, and the structs have space to grow. */
static struct {
    void *library;
    typeof(ZydisDecoderDecodeInstruction) *decode;
    ZydisDecoder decoder[4];
} zydis;

struct decoded_instruction {
    struct instruction common;
    size_t displacement_offset; /* of an operand that is relative to the next instruction, or 0 */
    int condition;              /* of a conditional jump that has a long form, or -1 */
    bool is_indirect_call, is_breakpoint, is_padding;
};

static int32_t load_int32(uintptr_t address) {
    int32_t value;
    memcpy(&value, (const void *)address, sizeof value);
    return value;
}

static enum instruction_flow classify_flow(const ZydisDecodedInstruction *raw,
                                           bool has_relative_operand) {
    if (raw->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return FLOW_NEXT;
    bool is_default_map = raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT;
    if (raw->raw.imm[0].is_relative)
        return !is_default_map                                                  ? FLOW_BRANCH
               : raw->opcode == OPCODE_CALL                                     ? FLOW_CALL
               : raw->opcode == OPCODE_JUMP || raw->opcode == OPCODE_SHORT_JUMP ? FLOW_JUMP
                                                                                : FLOW_BRANCH;
    if (!is_default_map)
        return raw->opcode_map == ZYDIS_OPCODE_MAP_0F && raw->opcode == 0x0b /* ud2 */ ? FLOW_STOP
                                                                                       : FLOW_NEXT;
    if (raw->opcode == OPCODE_INDIRECT && raw->raw.modrm.reg == INDIRECT_CALL)
        return FLOW_INDIRECT_CALL;
    if (raw->opcode == OPCODE_INDIRECT && raw->raw.modrm.reg == INDIRECT_JUMP)
        return has_relative_operand ? FLOW_INDIRECT_CALL : FLOW_STOP;
    return (raw->opcode | 1) == 0xc3 /* ret */ || raw->opcode == OPCODE_BREAKPOINT ? FLOW_STOP
                                                                                   : FLOW_NEXT;
}

static bool decode_instruction(uintptr_t address, uintptr_t end, struct decoded_instruction *out) {
    ZydisDecodedInstruction raw[2];
    if (address >= end || !ZYAN_SUCCESS(zydis.decode(zydis.decoder, nullptr, (const void *)address,
                                                     end - address, raw)))
        return false;
    bool has_relative_operand = raw->attributes & ZYDIS_ATTRIB_HAS_MODRM &&
                                raw->raw.modrm.mod == 0 && raw->raw.modrm.rm == 5 &&
                                raw->raw.disp.offset;
    bool is_legacy = raw->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
    unsigned opcode = !is_legacy                                    ? 0
                      : raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT ? raw->opcode
                      : raw->opcode_map == ZYDIS_OPCODE_MAP_0F      ? 0x0f00U | raw->opcode
                                                                    : 0;
    *out = (struct decoded_instruction){
        {raw->length, classify_flow(raw, has_relative_operand),
         raw->raw.imm[0].is_relative ? address + raw->length + raw->raw.imm[0].value.u : 0},
        .displacement_offset = has_relative_operand ? raw->raw.disp.offset : 0,
        .condition = opcode >> 4 == 0x7 || opcode >> 4 == 0xf8 ? (int)(opcode & 15) : -1,
        .is_indirect_call = opcode == OPCODE_INDIRECT && raw->raw.modrm.reg == INDIRECT_CALL,
        .is_breakpoint = opcode == OPCODE_BREAKPOINT,
        .is_padding = opcode == OPCODE_BREAKPOINT || opcode == 0x90 || opcode == 0x0f1f};
    return true;
}

/* Whether the library's structs have the layout of the headers. */
static bool run_self_test(void) {
    /* cmpl $1, 16(%rip); jne .-2 */
    static const unsigned char code[] = {0x83, 0x3d, 16, 0, 0, 0, 1, 0x75, 0xfc};
    uintptr_t start = (uintptr_t)code, end = start + sizeof code;
    struct decoded_instruction first, second;
    return decode_instruction(start, end, &first) && first.common.length == 7 &&
           first.common.flow == FLOW_NEXT && first.displacement_offset == 2 &&
           decode_instruction(start + 7, end, &second) && second.common.target == start + 5 &&
           second.condition == 5;
}

static bool open_version(unsigned minor_version) {
    char name[32];
    snprintf(name, sizeof name, "libZydis.so.%u.%u", (unsigned)ZYDIS_VERSION_MAJOR(ZYDIS_VERSION),
             minor_version);
    /* The program may export another version. But a sanitizer exits at RTLD_DEEPBIND. */
    bool has_sanitizer = dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path");
    zydis.library = dlopen(name, RTLD_NOW | RTLD_LOCAL | (has_sanitizer ? 0 : RTLD_DEEPBIND));
    typeof(ZydisDecoderInit) *initialize =
        zydis.library ? dlsym(zydis.library, "ZydisDecoderInit") : nullptr;
    zydis.decode = initialize ? dlsym(zydis.library, "ZydisDecoderDecodeInstruction") : nullptr;
    if (zydis.decode &&
        ZYAN_SUCCESS(initialize(zydis.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64)) &&
        run_self_test())
        return true;
    arch_close_decoder();
    dlerror();
    return false;
}

/* A package that was built on one release of Debian also runs on the next. */
bool arch_open_decoder(void) {
    unsigned minor_version = (unsigned)ZYDIS_VERSION_MINOR(ZYDIS_VERSION);
    return open_version(minor_version) || open_version(minor_version + 1);
}

void arch_close_decoder(void) {
    if (zydis.library)
        dlclose(zydis.library);
    zydis.library = nullptr;
}

bool arch_decode_instruction(uintptr_t address, uintptr_t end, struct instruction *instruction) {
    struct decoded_instruction decoded;
    if (!decode_instruction(address, end, &decoded))
        return false;
    *instruction = decoded.common;
    return true;
}

uintptr_t arch_find_branch(uintptr_t start, uintptr_t end, uintptr_t lowest_target,
                           uintptr_t highest_target) {
    for (uintptr_t address = start; address + JUMP_BYTES <= end; address++) {
        uintptr_t target = address + JUMP_BYTES + (uintptr_t)load_int32(address + 1);
        if (target - lowest_target > highest_target - lowest_target)
            continue;
        const unsigned char *bytes = (const unsigned char *)address;
        if ((*bytes | 1) == OPCODE_JUMP)
            return address;
        if (address > start && bytes[-1] == 0x0f && *bytes >> 4 == 8)
            return address - 1;
    }
    return end;
}

/* --- Writing code --- */

struct code_writer {
    unsigned char *next;
    bool is_out_of_range;
};

static void write_bytes(struct code_writer *writer, const void *bytes, size_t length) {
    writer->next = mempcpy(writer->next, bytes, length);
}

#define WRITE_OPCODE(writer, ...)                             \
    write_bytes(writer, (const unsigned char[]){__VA_ARGS__}, \
                sizeof((const unsigned char[]){__VA_ARGS__}))

static void store_distance(struct code_writer *writer, unsigned char *field, uintptr_t origin,
                           uintptr_t target) {
    int32_t distance = (int32_t)(target - origin);
    writer->is_out_of_range |= origin + (uintptr_t)distance != target;
    memcpy(field, &distance, sizeof distance);
}

/* The last field of an instruction. */
static void write_distance(struct code_writer *writer, uintptr_t target) {
    writer->next += sizeof(int32_t);
    store_distance(writer, writer->next - sizeof(int32_t), (uintptr_t)writer->next, target);
}

/* The instruction does nothing if the thread has no shadow stack. */
static bool has_shadow_stack(void) {
    uintptr_t pointer = 0;
    __asm__ volatile("rdsspq %0" : "+r"(pointer));
    return pointer != 0;
}

/* A call becomes a push of its original return address, and a jump. */
static bool relocate_call(struct code_writer *writer, uintptr_t address,
                          const struct decoded_instruction *call) {
    uintptr_t return_address = address + call->common.length;
    if (has_shadow_stack() || (call->is_indirect_call && !call->displacement_offset))
        return false;
    WRITE_OPCODE(writer, 0xff, 0x35, call->is_indirect_call ? 6 : JUMP_BYTES, 0, 0, 0);
    if (call->is_indirect_call) {
        WRITE_OPCODE(writer, 0xff, 0x25);
        write_distance(writer,
                       return_address + (uintptr_t)load_int32(address + call->displacement_offset));
    } else {
        WRITE_OPCODE(writer, OPCODE_JUMP);
        write_distance(writer, call->common.target);
    }
    write_bytes(writer, &return_address, sizeof return_address);
    return true;
}

static bool relocate_instruction(struct code_writer *writer, uintptr_t address,
                                 const struct decoded_instruction *instruction) {
    const struct instruction *common = &instruction->common;
    if (common->flow == FLOW_CALL || instruction->is_indirect_call)
        return relocate_call(writer, address, instruction);
    /* A debugger will restore the byte under its breakpoint. loop and jrcxz have no long form. */
    if (instruction->is_breakpoint || (common->flow == FLOW_BRANCH && instruction->condition < 0))
        return false;
    if (common->target) {
        if (common->flow == FLOW_JUMP)
            WRITE_OPCODE(writer, OPCODE_JUMP);
        else
            WRITE_OPCODE(writer, 0x0f, (unsigned char)(0x80 | instruction->condition));
        write_distance(writer, common->target);
        return true;
    }
    unsigned char *copy = writer->next;
    size_t offset = instruction->displacement_offset;
    write_bytes(writer, (const void *)address, common->length);
    if (offset)
        store_distance(writer, copy + offset, (uintptr_t)writer->next,
                       address + common->length + (uintptr_t)load_int32(address + offset));
    return true;
}

/* Whether only padding lies between `start` and `end`, before the next aligned function. */
static bool is_padding(uintptr_t start, uintptr_t end) {
    uintptr_t limit = (start + FUNCTION_ALIGNMENT - 1) & -(uintptr_t)FUNCTION_ALIGNMENT;
    struct decoded_instruction instruction;
    for (; start < end; start += instruction.common.length)
        if (!decode_instruction(start, limit, &instruction) || !instruction.is_padding)
            return false;
    return true;
}

bool arch_prepare_patch(uintptr_t start, uintptr_t end, uintptr_t destination,
                        unsigned char trampoline[ARCH_TRAMPOLINE_BYTES], struct code_patch *patch) {
    /* An indirect call must still arrive at this instruction. */
    if (end - start > sizeof end_branch &&
        memcmp((const void *)start, end_branch, sizeof end_branch) == 0)
        start += sizeof end_branch;
    struct code_writer writer = {trampoline};
    write_bytes(&writer, end_branch, sizeof end_branch);
    uintptr_t address = start, jump_end = start + JUMP_BYTES;
    struct decoded_instruction instruction = {};
    for (; address < jump_end && address < end; address += instruction.common.length)
        if (!decode_instruction(address, end, &instruction) ||
            !relocate_instruction(&writer, address, &instruction))
            return false;
    if (address == start || !is_padding(address, jump_end))
        return false;
    WRITE_OPCODE(&writer, OPCODE_JUMP);
    write_distance(&writer, address);
    *patch = (struct code_patch){
        start, (address > jump_end ? address : jump_end) - start, JUMP_BYTES, {OPCODE_JUMP}};
    store_distance(&writer, patch->bytes + 1, jump_end, destination);
    return !writer.is_out_of_range;
}

void arch_write_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function,
                      uintptr_t context) {
    struct code_writer writer = {thunk};
    write_bytes(&writer, end_branch, sizeof end_branch);
    WRITE_OPCODE(&writer, 0xf3, 0x0f, 0x7e, 0x05, 12, 0, 0, 0, /* movq context, %xmm0 */
                 0xff, 0x25, 14, 0, 0, 0,                      /* jmp *function */
                 0, 0, 0, 0, 0, 0);
    write_bytes(&writer, (const uintptr_t[]){context, function}, 2 * sizeof(uintptr_t));
}

/* The function to call is on the stack, below the return address. The caller of a leaf function
 * need not have aligned the stack. */
[[gnu::naked]] static void call_preserving_registers(void) {
    __asm__(".cfi_def_cfa_offset 16\n"
            "endbr64\n"
            "push %rbp; .cfi_def_cfa_offset 24; .cfi_offset %rbp, -24\n"
            "mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
            ".irp register, rdi, rsi, rdx, rcx, r8, r9, r10, r11\n"
            "push %\\register\n"
            ".endr\n"
            "sub $512, %rsp\n"
            "and $-16, %rsp\n"
            "fxsave64 (%rsp)\n"
            "call *8(%rbp)\n"
            "fxrstor64 (%rsp)\n"
            "lea -64(%rbp), %rsp\n"
            ".irp register, r11, r10, r9, r8, rcx, rdx, rsi, rdi\n"
            "pop %\\register\n"
            ".endr\n"
            "pop %rbp; .cfi_def_cfa %rsp, 16; .cfi_restore %rbp\n"
            "lea 8(%rsp), %rsp; .cfi_def_cfa_offset 8\n"
            "ret");
}

void arch_write_preserving_thunk(unsigned char thunk[ARCH_THUNK_BYTES], uintptr_t function) {
    struct code_writer writer = {thunk};
    WRITE_OPCODE(&writer, 0xff, 0x35, 10, 0, 0, 0, /* push function */
                 0xff, 0x25, 12, 0, 0, 0,          /* jmp *call_preserving_registers */
                 0, 0, 0, 0);
    write_bytes(&writer, (const uintptr_t[]){function, (uintptr_t)call_preserving_registers},
                2 * sizeof(uintptr_t));
}
