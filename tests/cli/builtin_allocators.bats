#!/usr/bin/env bats
# Allocators that are linked into the executable.
load common

BUILTIN=$BUILD/builtin

teardown() {
    stop_background
}

# query_report FILTER [OPTION...]: one value from the JSON report of t.htap.
query_report() {
    heaptap report --json t.htap "${@:2}" 2>/dev/null | jq -r "$1"
}

# trace RATE COMMAND...: replaces t.htap.
trace() {
    rm -f t.htap events
    run_traced "$1" t.htap "${@:2}"
}

# count_blocks SIZE: how many were allocated, and how many are live.
count_blocks() {
    [ -e events ] || heaptap dump t.htap >events
    awk -v size="size=$1" '
        { match($0, / id=[0-9]+/); id = substr($0, RSTART, RLENGTH) }
        $2 == "alloc" && index($0, " " size " ") { blocks[id]; allocated++ }
        $2 == "free" && id in blocks { freed++ }
        END { print allocated + 0, allocated - freed }' events
}

# expect_known_heap PROGRAM ALLOCATOR: PROGRAM is a build of tests/builtin/heap.cpp.
expect_known_heap() {
    local size
    trace 1 "$1"
    [ "$(query_report '"\(.processes[0].own_allocator) \(.coverage.gaps)"')" = "false []" ]
    for size in 1001 1002 1003 1004 1005 1006 1008 1009 1010 1280; do
        [ "$(count_blocks $size)" = "100 40" ]
    done
    [ "$(count_blocks 2001)" = "1 0" ]
    [ "$(count_blocks 7777)" = "1 1" ]
    [ "$(query_report .allocated.count --source mmap)" -eq 0 ]
    [ "$2" != jemalloc ] || [ "$(count_blocks 1011)" = "100 40" ]
}

# expect_gap TEXT DIRECTIONS: t.htap has one gap, and `check` is inconclusive.
expect_gap() {
    [ "$(query_report '.coverage.gaps[] | "\(.too_low | length > 0) \(.too_high | any(. == "live"))"')" = "$2" ]
    [[ $(query_report '.coverage.gaps[0].message') == *"$1"* ]]
    [[ $2 == false* ]] || run -2 heaptap check --max-peak 1G t.htap
}

# build_mock [OPTION...]: compiles the C code on stdin, after the mock of mimalloc, to ./mock.
build_mock() {
    cc -O2 -include "$ROOT/tests/builtin/mock_allocator.h" -D'ENTRY=__attribute__((noipa))' \
        -xc - -xnone -o mock "$@"
}

MOCK_MALLOC='ENTRY void *mi_malloc(size_t size) { return size ? _mi_malloc_generic(size) : 0; }'
MOCK_FREE='ENTRY void mi_free(void *block) { if (block) _mi_free_generic(block); }'
MOCK_MAIN='int main(void) { mi_free(mi_malloc(1000)); return !mi_malloc(1000); }'

@test "a known heap is exact in each built-in allocator" {
    expect_known_heap "$BUILTIN/prefixed_jemalloc" jemalloc
    expect_known_heap "$BUILTIN/jemalloc" jemalloc
    expect_known_heap "$BUILTIN/tcmalloc" tcmalloc
}

# STATIC_MIMALLOC is the path of an object file or archive, compiled as C++ with MI_MALLOC_OVERRIDE.
@test "a known heap is exact in a real static mimalloc" {
    [ -n "${STATIC_MIMALLOC-}" ] || skip "needs STATIC_MIMALLOC"
    g++ -std=gnu++23 -O2 -g -fno-builtin -DPREFIX=mi_ "$ROOT/tests/builtin/heap.cpp" "$STATIC_MIMALLOC" \
        -Wl,--no-as-needed "$BUILTIN/libearly.so" -o mimalloc
    expect_known_heap ./mimalloc mimalloc
    HEAPTAP_GRAPH=1 trace 1 ./mimalloc
    [ "$(heaptap leaks --json t.htap | jq .bytes)" -eq 3001 ]
}

@test "sampled totals agree with the allocator's own, with no gap" {
    local program expected
    for program in prefixed_jemalloc tcmalloc; do
        expected=$(trace 16K "$BUILTIN/$program" totals)
        [ "$expected" -gt 250000000 ]
        [ "$(query_report "(.allocated.bytes / $expected - 1 | fabs) < 0.05 and .coverage.complete")" = true ]
    done
}

@test "the graph of a built-in allocator has exactly the leak" {
    local program
    for program in prefixed_jemalloc jemalloc tcmalloc; do
        HEAPTAP_GRAPH=1 trace 1 "$BUILTIN/$program"
        [ "$(heaptap leaks --json t.htap | jq -c '[.bytes, .coverage.complete]')" = "[3001,true]" ]
    done
}

@test "a stripped program is traced only if it exports the allocator's interface" {
    cp "$BUILTIN/libearly.so" .
    strip -o exported "$BUILTIN/jemalloc"
    expect_known_heap ./exported jemalloc
    strip -o hidden "$BUILTIN/prefixed_jemalloc"
    trace 1 ./hidden
    expect_gap "built-in allocator (jemalloc)" "true false"
}

@test "a program that the loader runs as its argument is traced" {
    trace 1 "$(readelf -p .interp "$BUILTIN/tcmalloc" | grep -o '/.*')" "$BUILTIN/tcmalloc"
    [ "$(count_blocks 1001)" = "100 40" ]
}

@test "calls that bypass jemalloc's entry points make the result partial" {
    # An entry point under an unknown name is like an inlined copy of it.
    objcopy --redefine-sym _rjem_calloc=hidden "$BUILTIN/prefixed_jemalloc" hidden_calloc
    objcopy --redefine-sym _rjem_sdallocx=hidden "$BUILTIN/prefixed_jemalloc" hidden_sdallocx
    objcopy --redefine-sym _rjem_free=hidden --strip-symbol _rjem_mallctl \
        "$BUILTIN/prefixed_jemalloc" no_statistics
    cp "$BUILTIN/libearly.so" .
    trace 1G ./hidden_calloc
    expect_gap "allocates from its built-in allocator" "true false"
    trace 1G ./hidden_sdallocx
    expect_gap "freed blocks may appear as live" "false true"
    trace 1G ./no_statistics
    expect_gap "freed blocks may appear as live" "false true"
}

@test "inlined calls of mimalloc make the result partial" {
    build_mock <<<"$MOCK_MALLOC $MOCK_FREE int main(void) { _mi_free_generic(mi_malloc(1000)); }"
    trace 1 ./mock
    expect_gap "freed blocks may appear as live" "false true"
    build_mock <<<"$MOCK_MALLOC $MOCK_FREE int main(void) { mi_free(_mi_malloc_generic(1000)); }"
    trace 1 ./mock
    expect_gap "results are partial" "true false"
}

@test "entry points that call one another record a block once" {
    build_mock <<END
$MOCK_MALLOC $MOCK_FREE
ENTRY void *mi_malloc_small(size_t size) { return mi_malloc(size); }
ENTRY void *mi_malloc_aligned(size_t size, size_t alignment) { return (char *)mi_malloc(size + 64) + 64; }
ENTRY void mi_free_size(void *block, size_t size) { mi_free(block); }
int main(void) { mi_free_size(mi_malloc_small(1000), 1000); return !mi_malloc_aligned(1000, 64); }
END
    trace 1 ./mock
    [ "$(query_report '"\(.allocated.bytes) \(.live.bytes) \(.coverage.complete)"')" = "2000 1000 true" ]
}

@test "two names of one entry point share a hook" {
    build_mock <<END
__thread int je_tsd_tls;
ENTRY void *je_malloc(size_t size) { return size ? _mi_malloc_generic(size + je_tsd_tls) : 0; }
void *_rjem_malloc(size_t size) __attribute__((alias("je_malloc")));
int main(void) { return !je_malloc(1000); }
END
    trace 1 ./mock
    [ "$(count_blocks 1000)" = "1 1" ]
}

@test "a wrapper of malloc is not taken for a jemalloc with an unknown prefix" {
    build_mock <<END
__thread int other_je_tsd_tls;
void *__libc_malloc(size_t size);
ENTRY void *malloc(size_t size) { return size ? __libc_malloc(size + other_je_tsd_tls) : 0; }
int main(void) { return !malloc(1000); }
END
    trace 1 ./mock
    [ "$(query_report '.processes[0].own_allocator')" = true ]
}

@test "a plugin at the address of an unloaded one has its own frames" {
    local name
    for name in first second; do
        cc -shared -fPIC -xc - -o $name.so <<END
#include <stdlib.h>
static void *allocate_$name(void) { return malloc(1000); }
void *run(void) { return allocate_$name(); }
END
    done
    cc -xc - -xnone -o host -l:libjemalloc_pic.a -lm <<END
#include <dlfcn.h>
#include <stdlib.h>
int main(int count, char **paths) {
    free(malloc(count));
    for (void *plugin; *++paths && (plugin = dlopen(*paths, RTLD_NOW)); dlclose(plugin))
        ((void *(*)(void))dlsym(plugin, "run"))();
}
END
    trace 1 ./host ./first.so ./second.so
    [ "$(query_report .live.bytes --require allocate_first)" -eq 1000 ]
    [ "$(query_report .live.bytes --require allocate_second)" -eq 1000 ]
}

@test "a program with a sanitizer survives the patching" {
    build_mock -fsanitize=address -static-libasan -rdynamic <<<"$MOCK_MALLOC $MOCK_FREE $MOCK_MAIN" &&
        ./mock || skip "needs AddressSanitizer"
    trace 1 ./mock
    [ "$(count_blocks 1000)" = "2 1" ]
}

@test "a seventh argument reaches the allocator" {
    build_mock <<END
$MOCK_MALLOC $MOCK_FREE
ENTRY void *mi_heap_recalloc_aligned_at_sized(void *heap, void *block, size_t old_size, size_t count,
                                              size_t size, size_t alignment, size_t offset) {
    return offset == 7 ? _mi_malloc_generic(count * size) : 0;
}
int main(void) {
    for (int i = 0; i < 10; i++)
        if (!mi_heap_recalloc_aligned_at_sized(0, 0, 0, 10, 100, 8, 7))
            return 1;
}
END
    trace 1G ./mock
    trace 1 ./mock
    [ "$(count_blocks 1000)" = "10 10" ]
}

@test "a report says that free memory could not be measured" {
    build_mock <<END
#include <fcntl.h>
#include <unistd.h>
$MOCK_MALLOC $MOCK_FREE
int main(void) { mi_malloc(1000); close(creat("ready", 0600)); pause(); }
END
    start_background env HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" ./mock
    wait_until test -e ready
    wait_until heaptap snapshot "$PID" >path
    [[ $(heaptap report "$(<path)") == *"free memory could not be measured"* ]]
}

@test "a caller may keep values in registers that a size query does not change" {
    build_mock <<END
$MOCK_MALLOC $MOCK_FREE
__attribute__((noinline)) size_t mi_usable_size(void *block) { return *(size_t *)block + 128; }
ENTRY double sum(void *block, long a, long b, long c, double x) { return mi_usable_size(block) + a * b + c + x; }
int main(void) {
    void **holder = mi_malloc(8);
    holder[15] = mi_malloc(1000);
    mock_message = (char *)holder;
    return sum(holder, 2, 3, 4, 0.5) != 138.5;
}
END
    HEAPTAP_GRAPH=1 trace 1 ./mock
    heaptap leaks t.htap
}

@test "nothing is patched if a function that frees cannot be" {
    # Callers of a leaf function may rely on the registers that it leaves unchanged.
    build_mock <<<"$MOCK_MALLOC ENTRY void mi_free(void *block) { *(volatile long *)block = 0; } $MOCK_MAIN"
    trace 1 ./mock
    expect_gap "not all functions that free can be patched safely" "true false"
    [ "$(count_blocks 1000)" = "0 0" ]

    # Its first instruction is the start of a loop.
    local jump=jmp
    [ "$(uname -m)" = x86_64 ] || jump=b
    build_mock -fcf-protection=none <<END
$MOCK_MALLOC void mi_free(void *);
__asm__(".text; .type mi_free, %function; .globl mi_free; mi_free: 1: nop; nop; nop; nop; nop;"
        "$jump _mi_free_generic; $jump 1b; .size mi_free, . - mi_free");
$MOCK_MAIN
END
    trace 1 ./mock
    expect_gap "patched safely" "true false"

    # It starts with a restartable sequence.
    build_mock <<END
$MOCK_MALLOC $MOCK_FREE $MOCK_MAIN
__attribute__((section("__rseq_cs"), used)) struct { long flags; void *start; long length; void *handler; }
    sequence = {0, mi_free, 16, main};
END
    trace 1 ./mock
    expect_gap "patched safely" "true false"
}

@test "a thread that already runs, or a missing decoder, is a gap" {
    build_mock <<END
#include <pthread.h>
$MOCK_MALLOC $MOCK_FREE $MOCK_MAIN
static void *run_thread(void *argument) { return argument; }
static void create_thread(void) { pthread_create(&(pthread_t){0}, 0, run_thread, 0); }
__attribute__((section(".preinit_array"), used)) static void (*initializer)(void) = create_thread;
END
    trace 1 ./mock
    expect_gap "already created a thread" "true false"

    [ "$(uname -m)" = x86_64 ] || return 0
    build_mock <<<"$MOCK_MALLOC $MOCK_FREE $MOCK_MAIN"
    touch libZydis.so.4.{0,1,2}
    LD_LIBRARY_PATH=$PWD trace 1 ./mock
    expect_gap "Zydis" "true false"
}

@test "a policy against writable code is a gap, and does not harm the program" {
    # The filter of systemd's MemoryDenyWriteExecute, for mprotect.
    cc -xc - -o deny <<'END'
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **arguments) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, filter}) ||
           execvp(arguments[1], arguments + 1);
}
END
    ./deny env HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" "$BUILTIN/jemalloc"
    expect_gap "may not modify or create code" "true false"
}

@test "rustc is traced" {
    local rustc
    rustc=$(rustc --print sysroot)/bin/rustc || skip "needs rustc"
    nm -D --defined-only "$rustc" | grep -q ' malloc$' || skip "this rustc has no built-in allocator"
    echo 'pub fn add(a: u32) -> u32 { a + 1 }' >library.rs
    trace 64K "$rustc" --crate-type lib --emit obj library.rs
    [ "$(query_report '.coverage.complete and .allocated.bytes > 1e6')" = true ]
    [ "$(query_report '.allocated.count > 0' --require 'rustc_interface::interface::run_compiler')" = true ]
}
