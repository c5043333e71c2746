/* flags: -fno-optimize-sibling-calls -fno-inline -fomit-frame-pointer -Wl,--as-needed -lgcc_s */
/* Allocates through generated code. Each case allocates a block of its own size.
 *
 * usage: generated_code [exit|kill [FIRST_COMMAND [SECOND_COMMAND]]]
 * Each command runs in a shell before some of the cases, with $CODE set to the code's address. */
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void __register_frame(void *section);   // NOLINT(bugprone-reserved-identifier)
void __deregister_frame(void *section); // NOLINT(bugprone-reserved-identifier)

/* Each stub calls `callee(size, next_callee, next_callee)`, or its own variant of that. */
typedef void stub_function(size_t size, void *callee, void *next_callee);

enum { PAGE_BYTES = 4096, SECOND_STUB = 64, REGISTERED_STUB = 128, INVALID_STUB = 192 };

/* `record_stub` has a frame record, `invalid_stub` sets the frame pointer to `next_callee`, and
 * REGISTERED_CODE has a frame of `bytes` that CIE_END and FRAME_INSTRUCTIONS describe. */
// clang-format off
#ifdef __aarch64__
typedef uint32_t code_unit;
static const code_unit record_stub[] = {
    0xa9bd7bfd, /* stp x29, x30, [sp, #-48]!: as with GCC, the record does not end the frame */
    0x910003fd, /* mov x29, sp */
    0xaa0103e3, /* mov x3, x1 */
    0xaa0203e1, /* mov x1, x2 */
    0xd63f0060, /* blr x3 */
    0xa8c37bfd, /* ldp x29, x30, [sp], #48 */
    0xd65f03c0, /* ret */
};
static const code_unit invalid_stub[] = {
    0xa9bf7bfd, /* stp x29, x30, [sp, #-16]! */
    0xaa0203fd, /* mov x29, x2 */
    0xd63f0020, /* blr x1 */
    0xa8c17bfd, /* ldp x29, x30, [sp], #16 */
    0xd65f03c0, /* ret */
};
#define REGISTERED_CODE(bytes) {                                      \
    0xf8000ffe | (512U - (bytes)) << 12, /* str x30, [sp, #-bytes]! */ \
    0xd63f0020,                          /* blr x1 */                  \
    0xf84007fe | (unsigned)(bytes) << 12, /* ldr x30, [sp], #bytes */  \
    0xd65f03c0}                          /* ret */
#define CIE_END 30, 1, 0, 0x0c, 31, 0 /* CFA = sp, and the return address is in x30 */
#define FRAME_INSTRUCTIONS(bytes) 0x0e, bytes, 0x80 | 30, (bytes) / 8
/* Without a frame record, a caller of generated code has an unknown stack pointer. */
#define CALLS_RECORD_STUB __attribute__((optimize("no-omit-frame-pointer")))
#else
typedef unsigned char code_unit;
static const code_unit record_stub[] = {
    0x55,             /* push %rbp */
    0x48, 0x89, 0xe5, /* mov %rsp, %rbp */
    0x48, 0x89, 0xf0, /* mov %rsi, %rax */
    0x48, 0x89, 0xd6, /* mov %rdx, %rsi */
    0xff, 0xd0,       /* call *%rax */
    0x5d, 0xc3,       /* pop %rbp; ret */
};
static const code_unit invalid_stub[] = {
    0x55,             /* push %rbp */
    0x48, 0x89, 0xd5, /* mov %rdx, %rbp */
    0xff, 0xd6,       /* call *%rsi */
    0x5d, 0xc3,       /* pop %rbp; ret */
};
#define REGISTERED_CODE(bytes) {                                 \
    0x48, 0x83, 0xec, (bytes) - 8, /* sub $(bytes - 8), %rsp */  \
    0xff, 0xd6,                    /* call *%rsi */              \
    0x48, 0x83, 0xc4, (bytes) - 8, /* add $(bytes - 8), %rsp */  \
    0xc3}                          /* ret */
#define CIE_END 16, 1, 0, 0x0c, 7, 8, 0x90, 1 /* CFA = rsp + 8, with the return address below it */
#define FRAME_INSTRUCTIONS(bytes) 0x0e, bytes
#define CALLS_RECORD_STUB
#endif
// clang-format on

static unsigned char *code;
static void *volatile sink;

static void allocate_block(size_t size) {
    sink = malloc(size);
}

static stub_function *write_stub(size_t offset, const code_unit *units, size_t length) {
    char *stub = memcpy(code + offset, units, length);
    __builtin___clear_cache(stub, stub + length);
    return (stub_function *)stub;
}

CALLS_RECORD_STUB static void *call_with_frame_pointers(void *size) {
    write_stub(0, record_stub, sizeof record_stub)(
        (size_t)size, write_stub(SECOND_STUB, record_stub, sizeof record_stub), allocate_block);
    return NULL;
}

/* The frame pointer addresses data on the stack, whose second word is a function's address. */
static void call_with_invalid_frame_pointer(size_t size) {
    void *data[] = {NULL, (char *)allocate_block + 1};
    write_stub(INVALID_STUB, invalid_stub, sizeof invalid_stub)(size, allocate_block, data);
}

/* Each call puts a stub with another frame size at the same address. */
static void call_with_registered_frame(size_t size, unsigned char frame_bytes) {
    const code_unit stub[] = REGISTERED_CODE(frame_bytes);
    struct {
        unsigned char cie[24];
        uint32_t length, cie_distance;
        unsigned char *start;
        size_t code_bytes;
        unsigned char instructions[8];
        uint32_t terminator;
    } section = {/* Version 1, "zR", absolute addresses. */
                 {20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, CIE_END},
                 28,
                 28,
                 code + REGISTERED_STUB,
                 sizeof stub,
                 /* No augmentation data; after 4 bytes of code, the frame is complete. */
                 {0, 0x44, FRAME_INSTRUCTIONS(frame_bytes)},
                 0};
    __register_frame(&section);
    write_stub(REGISTERED_STUB, stub, sizeof stub)(size, allocate_block, NULL);
    __deregister_frame(&section);
}

static void run_command(const char *command) {
    char address[32];
    snprintf(address, sizeof address, "%p", (void *)code);
    if (setenv("CODE", address, 1) != 0 ||
        system(command) != 0) // NOLINT(bugprone-command-processor)
        exit(2);
}

int main(int argc, char **argv) {
    // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec)
    code = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
                -1, 0);
    if (argc > 2)
        run_command(argv[2]);
    pthread_t thread;
    pthread_create(&thread, NULL, call_with_frame_pointers, (void *)1002);
    pthread_join(thread, NULL);
    if (argc > 3)
        run_command(argv[3]);
    call_with_frame_pointers((void *)1001);
    call_with_invalid_frame_pointer(1003);
    call_with_registered_frame(1004, 32);
    call_with_registered_frame(1005, 96);
    if (argc > 1 && strcmp(argv[1], "kill") == 0)
        raise(SIGKILL);
    return 0;
}
