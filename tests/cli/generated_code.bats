#!/usr/bin/env bats
# Stacks through code that has no call frame information in a module: generated code, and Go.
load common

# get_stack SIZE: the folded stack of the block of that size in t.htap, with ADDRESS for each address.
get_stack() {
    heaptap export --format folded --size "$1..$1" t.htap | sed -E 's/ [0-9]+$//; s/0x[0-9a-f]{8,}/ADDRESS/g' | tee /dev/stderr
}

assert_generated_stacks() {
    local inferred='call_with_frame_pointers;[inferred from frame pointers];ADDRESS;ADDRESS;allocate_block'
    [[ $(get_stack 1001) == _start\;*";main;$inferred" ]]
    [[ $(get_stack 1002) == [^[]*";$inferred" ]]
    [[ $(get_stack 1003) == '[stack cut];ADDRESS;allocate_block' ]]
    [[ $(get_stack 1004) == _start\;*';main;call_with_registered_frame;ADDRESS;allocate_block' ]]
    [[ $(get_stack 1005) == _start\;*';main;call_with_registered_frame;ADDRESS;allocate_block' ]]
}

# bats test_tags=aarch64
@test "generated code is unwound by registered information, or by frame pointers with a marker" {
    run_traced 1 t.htap "$PROGRAMS/generated_code"
    assert_generated_stacks
}

@test "a killed process keeps its stacks through generated code" {
    run -137 run_traced 1 t.htap "$PROGRAMS/generated_code" kill
    assert_generated_stacks
}

# trace_with_map ENDING COMMAND...: the commands can use $MAP, the path of the program's perf map,
# and `add_line OFFSET NAME`. The map is removed before the trace is read.
trace_with_map() {
    # shellcheck disable=SC2016
    local prelude='MAP=/tmp/perf-$PPID.map; echo "$MAP" >map_path
        add_line() { printf "%x 40 %s\n" $((CODE + $1)) "$2" >>"$MAP"; }; '
    rm -f t.htap .t.htap.journal
    HEAPTAP_ONLY=generated_code run_traced 1 t.htap "$PROGRAMS/generated_code" "$1" "$prelude$2" "$prelude${3-}" ||
        [[ $1 == kill ]]
    rm "$(<map_path)"
}

@test "a perf map names generated code, unless its address was reused" {
    local ending
    for ending in exit kill; do
        # shellcheck disable=SC2016
        trace_with_map "$ending" 'printf "junk\n1 2\n-1 ffffffffffffffff wraps\n\0\n" >$MAP; add_line 0 "JS:outer a.js"; add_line 64 inner' \
            'add_line 0 "JS:outer a.js"; add_line 64 replacement; add_line 128 registered; printf "%x 40 incomplete" $((CODE + 192)) >>$MAP'
        [[ $(get_stack 1002) == *'];JS:outer a.js;inner;allocate_block' ]]
        [[ $(get_stack 1001) == *'];JS:outer a.js;ADDRESS;allocate_block' ]]
        [[ $(get_stack 1003) == '[stack cut];ADDRESS;allocate_block' ]]
        [[ $(get_stack 1004) == _start\;*';main;call_with_registered_frame;registered;allocate_block' ]]
    done
}

# shellcheck disable=SC2016
@test "a perf map is ignored if it is another user's, stale, a link, a FIFO or too large" {
    local command commands=('chmod o+w $MAP' 'touch -d "1 hour ago" $MAP' 'mv $MAP target; ln -s $PWD/target $MAP'
        'rm $MAP; mkfifo $MAP' 'truncate -s 1T $MAP')
    ((EUID != 0)) || commands=('chown 65534 $MAP' "${commands[@]}")
    for command in "${commands[@]}"; do
        trace_with_map exit "add_line 0 outer; $command"
        [[ $(get_stack 1001) == *'];ADDRESS;ADDRESS;allocate_block' ]]
    done
    heaptap report t.htap | grep -q 'more function names than'
    HEAPTAP_RUNTIMES=none trace_with_map exit 'add_line 0 outer'
    assert_generated_stacks
}

@test "__register_frame reaches a libgcc that is loaded locally, and is not found without one" {
    cat >plugin.c <<'END'
void __register_frame(void *), __deregister_frame(void *), *_Unwind_Find_FDE(void *, void *);
static struct { char cie[24]; int length, cie_distance; long start, bytes; char rest[12]; } section = {
    {20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0, 0x0c, 7, 8, 0x90, 1}, 28, 28, 4096, 16};
int check_registration(void) {
    void *bases[3];
    __register_frame(&section);
    void *fde = _Unwind_Find_FDE((void *)4100, bases);
    __deregister_frame(&section);
    return fde == &section.length && !_Unwind_Find_FDE((void *)4100, bases);
}
END
    cat >host.c <<'END'
#include <dlfcn.h>
int main(void) {
    if (dlsym(RTLD_DEFAULT, "__register_frame"))
        return 2;
    return !((int (*)(void))dlsym(dlopen("./plugin.so", RTLD_NOW), "check_registration"))();
}
END
    gcc -shared -fPIC -o plugin.so plugin.c -lgcc_s
    gcc -D_GNU_SOURCE -o host host.c
    run_traced 1 t.htap ./host
}

@test "a stack is complete at an entry point that has no unwind information" {
    objcopy --remove-section .eh_frame "$(gcc -print-file-name=Scrt1.o)" start.o
    gcc -nostartfiles -pie -fPIE -o program start.o -x c - <<<'#include <stdlib.h>
        int main(void) { return !malloc(1001); }'
    run_traced 1 t.htap ./program
    [[ $(get_stack 1001) == _start\;*';main' ]]
}

@test "a module's index may refer to unwind information that was removed" {
    seq -f 'void *function%g(void) { return __builtin_malloc(1001); }' 400 |
        gcc -shared -fPIC -Wl,-z,max-page-size=0x10000 -o whole.so -x c -
    strip --remove-section .eh_frame -o library.so whole.so
    gcc -o program -x c - -x none ./library.so <<<'void *function400(void);
        int main(void) { return !function400(); }'
    run_traced 1 t.htap ./program
    [[ $(get_stack 1001) == *';function400' ]]
}

@test "Go's callers of cgo are named, also in a stripped position-independent program" {
    local options stack
    for options in -buildmode=exe "-buildmode=pie -ldflags=-s"; do
        # shellcheck disable=SC2086
        GOCACHE=$BUILD/go-cache CGO_ENABLED=1 go build $options -o callers "$ROOT/tests/runtimes/callers.go"
        [[ $options != *-s ]] || strip callers
        heaptap run --overwrite --rate 1 -o t.htap -- ./callers
        [[ $(get_stack 1001) == runtime.goexit*';runtime.main;main.main;main.fillCache;'*';runtime.asmcgocall'* ]]
        [[ $(get_stack 1002) == runtime.goexit*';main.runWorker;main.fillCache;'* ]]
        stack=$(get_stack 1003)
        [[ $stack == *';crosscall2;'*'allocateInCallback;main.fillCache;'* ]]
        if [[ $(go env GOVERSION) == go1.19* ]]; then
            [[ $stack == runtime.goexit*';main.main;'*';crosscall2;'* && $stack != *\[* ]]
        else
            [[ $stack == '[stack cut];crosscall2;'* || $stack == runtime.goexit*';main.main;'* ]]
        fi
        heaptap report --json --size 1002..1002 t.htap >report.json
        jq -e 'any(.. | objects; .function == "main.runWorker" and .line == 17 and (.file | endswith("callers.go")))' report.json
        jq -e '.sites[0].name == "main.fillCache"' report.json
        heaptap report --json t.htap | jq -e '.mapped | .managed_heaps[0].runtime == "go" and .managed_heaps[0].peak_bytes == .peak.bytes'
    done
}
