#!/usr/bin/env bats
# The C API. The scenarios check what a program sees; these tests check its trace.
load common

# run_scenario RATE NAME: runs it traced from C++, then from C, whose trace stays as t.htap.
run_scenario() {
    local program
    for program in in_cxx in_c; do
        rm -f ./*.htap
        run_traced "$1" t.htap "$BUILD/api/$program" "$2" >out 2>err || { cat err; return 1; }
    done
}

# get_report_value JQ-PATH OPTIONS...
get_report_value() {
    heaptap report --json "${@:2}" t.htap 2>/dev/null | jq -c "$1"
}

# Folded stacks with only their spans and innermost function.
summarize_stacks() {
    heaptap export --format folded "$@" t.htap | sed -E 's/(_start|_*clone3?|\[stack cut\]);.*;//' |
        LC_ALL=C sort | paste -sd,
}

@test "without the library every scenario runs, and leaves no file" {
    for program in in_c in_cxx; do
        for name in $("$BUILD/api/in_c"); do
            [[ $name == compaction ]] || "$BUILD/api/$program" "$name" >/dev/null
        done
    done
    "$BUILD/api/in_cxx" exceptions
    run -1 compgen -G '*.htap'
}

# bats test_tags=aarch64
@test "spans are frames, and merge, streamed or live" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_scenario 1 spans
        [[ $(summarize_stacks) == 'keep 1,request;keep 7000,request;parse;keep 105000' ]]
        [[ $(get_report_value '[.sites[] | [.name, .spans.count]][:2]' --by span) == '[["parse",1000],["request",1000]]' ]]
        [[ $(get_report_value .live.bytes --span request) == 112000 ]]
    done
    HEAPTAP_FILTER='--span parse' run_scenario 1 spans
    [[ $(get_report_value .live.bytes) == 105000 ]]
}

@test "a span's self time excludes its nested spans" {
    run_scenario 64K span_time
    # shellcheck disable=SC2016
    [[ $(get_report_value '(.sites | map({(.name): .spans.self_ns}) | add) as $own |
        $own.outer > 49e6 and $own.inner > 99e6 and $own.outer + $own.inner < 1.01 * .duration_ns' \
        --by span --metric span-time) == true ]]
}

@test "an exception ends spans and captures, and restores the reporter" {
    run_traced 1 t.htap "$BUILD/api/in_cxx" exceptions
    [[ $(get_report_value .live.bytes --require keep --span thrown) == 20 ]]
    [[ $(get_report_value .live.bytes --require keep) == 320 ]]
}

@test "marks serve as times, and a snapshot holds what came before it" {
    run_scenario 1 marks
    [[ $(get_report_value .live.bytes --allocated loaded..done) == 200 ]]
    [[ $(get_report_value .live.bytes --live-at loaded) == 1000 ]]
    [[ $(heaptap report --json t.snapshot-1.htap | jq .live.bytes) == 1200 ]]
}

@test "spans and captures remain valid after compaction of live tables" {
    HEAPTAP_MODE=live run_traced 1 t.htap "$BUILD/api/in_c" compaction
    [[ $(summarize_stacks) == 'lasting;keep 2000' ]]
}

@test "a forked child keeps the open spans" {
    run_traced 64K . "$BUILD/api/in_c" forks
    run -0 heaptap report --json --span parent .
    [[ $(jq -c '[.live.bytes, .spans.count, (.warnings | length)]' <<<"$output") == '[4321,2,0]' ]]
}

@test "allocations, spans and captures follow fibers from thread to thread" {
    run_scenario 64K tasks
    run_scenario 1 tasks
    [[ $(summarize_stacks --require =keep) == 'even;keep 10010,odd;keep 10020,scheduler;keep 72' ]]
    [[ $(get_report_value '[.sites[] | [.name, .live.bytes]][:2]' --by task) == '[["worker",15030],["leader",5000]]' ]]
    heaptap dump t.htap >events
    [[ $(grep ' alloc .* task=2 ' events | grep -o ' thread=[0-9]*' | sort -u | wc -l) == 5 ]]
    [[ $(grep -o 'step=[a-z]* id=2 parent=1' events | cut -d' ' -f1 | cut -d= -f2 | paste -sd' ') == \
        'create resume yield resume block resume yield resume block resume yield resume finish' ]]
    run -1 grep misuse events
}

# bats test_tags=aarch64
@test "captures are exact at any rate, under any filter of the process" {
    run_scenario 1 captures
    HEAPTAP_FILTER='--size 1M..' run_scenario 1G captures
    [[ $(sed 1q out) == 'allocated 12024 bytes in 1002 blocks, retained 2024 bytes in 2 blocks, peak 2024 bytes' ]]
    [[ $(sed 1d out | jq -c '[.exact, .allocated.count, .retained.bytes]') == '[true,1002,2024]' ]]
    cp capture.htap t.htap
    [[ $(get_report_value '[.complete, .allocated.bytes, .live.error_bytes]') == '[true,12024,0]' ]]
    [[ $(summarize_stacks) == 'keep 2024' ]]
}

@test "custom blocks are a source of their own, sampled without bias" {
    run_scenario 1 custom
    [[ $(summarize_stacks --source custom) == 'pool_allocate 2000000' ]]
    [[ $(summarize_stacks --source heap) == 'custom 4096' ]]
    run_scenario 4K custom
    [[ $(get_report_value '[(.live.bytes / 2e6 - 1 | fabs) < 0.3, (.warnings | map(select(test("misuse"))))]' \
        --source custom) == '[true,[]]' ]]
}

@test "a pause hides one thread's allocations, but no free" {
    run_scenario 1 pauses
    [[ $(summarize_stacks --metric allocated-bytes) == 'keep 5008,keep 600' ]]
    [[ $(get_report_value '[.live.bytes, .warnings]') == '[608,[]]' ]]
}

@test "samples keep their weights when the rate changes" {
    run_scenario 1G rates
    [[ $(get_report_value '[.live.bytes, .live.error_bytes]') == '[123,0]' ]]
    [[ $(get_report_value '.allocated | (.bytes / 4e7 - 1 | fabs) < 0.06 and .samples < 12000') == true ]]
}

@test "combinators choose events, and printing matches dump" {
    run_scenario 1 reporters
    [[ $(wc -l <out) == 18 && $(tail -1 out) == *'text="at exit"' ]]
    heaptap dump t.htap >events
    run -1 grep -vxFf events out
}

@test "reporters are exchanged under load" {
    run_scenario 1 exchanges
}

@test "a reporter may allocate, free and call the API" {
    run_scenario 1 reentrancy
    [[ $(get_report_value '[.allocated.bytes, .live.bytes]') == '[4000,0]' ]]
    heaptap dump t.htap | grep -q 'from the reporter'
}

@test "a blocked reporter blocks neither the program nor the trace" {
    run_traced 64K t.htap "$BUILD/api/in_c" blocked
    [[ $(get_report_value '[.complete, .lost_events, .spans.count]') == '[true,0,600000]' ]]
}

@test "heaptap's threads neither keep the process alive nor prevent unshare" {
    for _ in 1 2 3 4; do
        HEAPTAP_FILTER='--require print_goodbye --size 64..64' run_scenario 1 last_thread
        [[ $(<out) == *'text="last thread"'$'\n'goodbye && ! -s err ]]
        [[ $(get_report_value '[.complete, .live.bytes]') == '[true,64]' ]]
    done
    HEAPTAP_FILTER='--require main' run_scenario 1 single_threaded
}

@test "misuse is counted" {
    run_scenario 64K misuse
    [[ $(get_report_value '[.misuses[]]') == '[3,7,2,2,10]' ]]
    [[ $(<err) == "heaptap: heaptap_capture_begin: --size: 'big' "* ]]
    heaptap report t.htap | grep -q 'API misuse'
}

@test "calls before the start and after the exit are safe" {
    run_scenario 1 edges
    [[ $(<out) == survived && $(get_report_value '.complete and .misuses.bad_state > 0') == true ]]
}

@test "the header finds the library from any kind of program" {
    echo '#include <heaptap.h>
int traced(void) { HEAPTAP_SPAN("x"); return heaptap_is_tracing(); }' >part.c
    echo 'int traced(void); int main(void) { return traced(); }' >main.c
    local flags=(-std=c99 -pedantic -Wall -Wextra -Wconversion -Werror -I"$ROOT/include")
    cc "${flags[@]}" -fPIC -shared -fvisibility=protected -o libpart.so part.c
    cc -o shared main.c "$PWD/libpart.so"
    cc "${flags[@]}" -O2 -flto -fno-pie -no-pie -o with_lto main.c part.c
    cc "${flags[@]}" -masm=intel -Wl,-z,now -o intel main.c part.c
    clang-22 "${flags[@]}" -O2 -fno-pie -no-pie -o by_clang main.c part.c
    for program in shared with_lto intel by_clang; do
        "./$program"
        run -1 run_traced 64K . "./$program"
    done
    cc "${flags[@]}" -static -o static main.c part.c
    ./static
}

@test "the examples of docs/api.md compile, and print what it says" {
    awk '/^```c$/ { file = "example" ++n ".c"; next } /^```text$/ { file = "example" n ".out"; next }
        /^```/ { file = "" } file { print > file }' "$ROOT/docs/api.md"
    for source in example{1,2,3}.c; do
        touch "${source%.c}.out"
        for compiler in 'cc -std=c99' 'c++ -std=c++11 -x c++'; do
            $compiler -pedantic -Wall -Wextra -Werror -I"$ROOT/include" -o example "$source"
            run_traced 1 "${source%.c}.htap" ./example | diff - "${source%.c}.out"
            [[ ${PIPESTATUS[0]} == 0 ]]
        done
    done
    [[ ! -e example4.c ]]
    cc -I"$ROOT/include" -o example example1.c
    run_traced 1 t.htap ./example
    [[ $(summarize_stacks --span request) == 'request;lookup;main 5000' ]]
}
