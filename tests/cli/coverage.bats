#!/usr/bin/env bats
# Coverage: which gaps are reported, and when they make a gate inconclusive.
# shellcheck disable=SC2016
load common

# list_gaps ARGUMENT...: prints the kinds of the gaps in a report, separated by spaces.
list_gaps() {
    heaptap report --json "$@" 2>/dev/null | jq -r '[.coverage.gaps[].kind] | join(" ")'
}

# build_program NAME BODY [OPTION...]: compiles a main function that can assign to `block`.
build_program() {
    printf '#include <stdlib.h>\nvoid *volatile block;\nint main(void) { %s }\n' "$2" |
        gcc -g -x c -o "$1" - "${@:3}"
}

@test "a program that a subshell starts belongs to the run" {
    build_program app 'block = malloc(100 << 20);'
    for output_path in tree.htap shared/; do
        heaptap run -o $output_path -- sh -c '( (./app; true); true); true' 2>log
        run -1 grep ignored log
        run -1 heaptap check --max-peak 10M $output_path
    done
}

@test "an untraced process makes only the limits that it could break inconclusive" {
    build_program app 'block = malloc(1 << 20);'
    build_program helper '' -static
    heaptap run -o tree.htap -- sh -c './app; ./helper; true'
    [[ $(list_gaps tree.htap) == untraced_process ]]
    run -2 heaptap check --max-peak 10M tree.htap
    [[ ${lines[-1]} == *'inconclusive: helper ran untraced'* ]]
    run -1 heaptap check --max-peak 100K tree.htap
    run -0 heaptap check --max-peak 10M --process app tree.htap
    heaptap run -o app.htap ./app
    # A baseline that is too low can only exaggerate growth.
    run -0 heaptap check --base tree.htap --max-growth 50% app.htap
    run -2 heaptap check --base app.htap --max-growth 50% tree.htap
    heaptap diff --json tree.htap app.htap | jq -e '.coverage | (.complete | not) and
        [.gaps[] | [.input, .kind, .max_bytes]] == [["old", "untraced_process", null]]'
    heaptap export -f chrome tree.htap | jq -e '.metadata.coverage.gaps | length == 1'
}

@test "a child whose environment lacks LD_PRELOAD is a gap, unless --only excludes it" {
    build_program app 'block = malloc(100 << 20);'
    heaptap run -o spawned.htap -- python3 -c 'import subprocess; subprocess.run("./app", env={})'
    run -2 heaptap check --max-peak 50M spawned.htap
    [[ $output == *'app ran untraced: it was started with an environment that lacks LD_PRELOAD'* ]]
    heaptap run --only env -o only.htap -- env -i ./app
    run -0 heaptap check --max-peak 50M only.htap
}

@test "a child that cannot write to the output directory is a gap" {
    share_test_directory
    cat >parent.c <<'END'
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int, char **argv) {
    if (!malloc(1) || setuid(65534))
        return 1;
    if (*argv[1] == 's')
        return system("exit 0");
    if ((*argv[1] == 'v' ? vfork() : fork()) == 0)
        _exit(execl("/bin/true", "true", NULL));
    return wait(NULL) < 0;
}
END
    gcc -o parent parent.c
    for entry in system:sh vfork:true fork:parent; do
        install -d -m 755 "${entry%:*}"
        bin/heaptap run --rate 1 -o "${entry%:*}/" ./parent "$entry"
        run -2 heaptap check --max-peak 1G "${entry%:*}"
        [[ $output == *"${entry#*:} ran untraced: it was forked or executed without write access"* ]]
        install -d -m 777 "writable_${entry%:*}"
        bin/heaptap run --rate 1 -o "writable_${entry%:*}/" ./parent "$entry"
        run -0 heaptap check --max-peak 1G "writable_${entry%:*}"
    done
}

@test "a child whose seccomp filter denies startup is a gap" {
    cat >parent.c <<'END'
#include "sandbox_support.h"
int main(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, KILL_ON(clone), OTHERWISE(SECCOMP_RET_ALLOW)};
    allocate_and_free(1);
    install_filter(rules, COUNT_OF(rules));
    if (vfork() == 0)
        _exit(execl("/bin/true", "true", NULL));
    return wait(NULL) < 0;
}
END
    gcc -D_GNU_SOURCE -I"$ROOT/tests/hazards" -o parent parent.c
    ./parent || skip "cannot install seccomp filters"
    heaptap run --rate 1 -o traces/ ./parent
    run -2 heaptap check --max-peak 1G traces
    [[ $output == *'true ran untraced: it inherited a seccomp filter'* ]]
    run -0 heaptap check --max-peak 1G --process parent traces
}

@test "a plugin is a gap only if RTLD_DEEPBIND binds it to the allocator" {
    echo '#include <stdlib.h>
        void *allocate_block(void) { return malloc(1000); }' | gcc -shared -fPIC -x c -o plugin.so -
    local body='void *(*allocate)(void) = dlsym(dlopen("./plugin.so", FLAGS), "allocate_block");'
    build_program deep "$body block = allocate();" -include dlfcn.h '-DFLAGS=RTLD_LAZY|RTLD_DEEPBIND'
    build_program uncalled "$body" -include dlfcn.h '-DFLAGS=RTLD_LAZY|RTLD_DEEPBIND'
    build_program ordinary "$body block = allocate();" -include dlfcn.h -DFLAGS=RTLD_NOW
    for program in deep uncalled ordinary; do
        heaptap run -o $program.htap ./$program
    done
    [[ $(list_gaps deep.htap) == untraced_allocator && -z $(list_gaps uncalled.htap ordinary.htap) ]]
    run -2 heaptap check --max-peak 1G deep.htap
    [[ $output == *RTLD_DEEPBIND* ]]
}

@test "the trace of a launcher, without that of the program it executed, is a gap" {
    build_program app 'block = malloc(100 << 20);'
    run_traced 1 launcher.htap env ./app
    run -2 heaptap check --max-peak 10M launcher.htap
    [[ $output == *'called exec, and the new program is not in this trace'* ]]
    [[ -z $(list_gaps launcher*.htap) ]]
}

@test "unexplained RSS is a gap, which is decisive only if it can reach the limit" {
    heaptap run -o raw.htap "$PROGRAMS/unseen_memory" raw
    heaptap run --mode live -o live.htap "$PROGRAMS/unseen_memory" raw
    for trace in raw.htap live.htap; do
        heaptap report --json $trace | jq -e '.coverage.gaps | length == 1 and (.[0] |
            .kind == "unexplained_resident" and .max_bytes > 120e6 and .max_bytes < 150e6)'
        run -2 heaptap check --max-peak 100M $trace
        run -0 heaptap check --max-peak 200M $trace
    done
}

@test "mappings, fragmentation, block headers and static data explain RSS" {
    gcc -D_GNU_SOURCE -DLARGE_STATIC_DATA -o static_data "$ROOT/tests/programs/unseen_memory.c"
    heaptap run -o static.htap ./static_data none
    for kind in mapped fragmented tiny; do
        heaptap run -o $kind.htap "$PROGRAMS/unseen_memory" $kind
    done
    for trace in {static,mapped,fragmented,tiny}.htap; do
        heaptap report --json "$trace" | jq -e '.resident.bytes > 100e6 and .coverage.gaps == []'
    done
}

@test "a mapping that mremap duplicates stays listed" {
    heaptap run -o app.htap "$PROGRAMS/unseen_memory" duplicated
    heaptap report --json app.htap | jq -e '.mapped.live.bytes == 134217728'
}

@test "a gate does not pass the trace of an earlier run" {
    heaptap run -o new.htap "$PROGRAMS/shop" 1
    heaptap run -o new.htap "$PROGRAMS/shop" 1
    run -2 heaptap check --max-peak 1G new.htap
    [[ $output == *'new.htap is from an earlier run'*'wrote new.1.htap'*--overwrite* ]]
    run -0 heaptap check --base new.htap --max-growth 1000% new.1.htap
    [[ $output != *earlier* && -z $(list_gaps new.htap new.1.htap) ]]
    mv new.1.htap new.htap
    run -0 heaptap check --max-peak 1G new.htap
}

@test "run --overwrite replaces a trace or a directory of traces, and nothing else" {
    build_program app 'block = malloc(1000);'
    heaptap run --overwrite -o new.htap -- sh -c './app; ./app; true'
    for output_path in new.htap new.htap traces/ traces/; do
        heaptap run --overwrite --rate 1 -o $output_path ./app
        heaptap report --json $output_path | jq -e '.live.bytes == 1000 and .coverage.complete'
    done
    [[ -f new.htap && ! -e new.1.htap ]]
    echo text | tee notes.htap >traces/notes.txt
    run -2 heaptap run --overwrite -o notes.htap ./app
    [[ $output == *'notes.htap is not a trace'* ]]
    heaptap run --overwrite -o traces ./app
    [[ $(cat notes.htap traces/notes.txt) == $'text\ntext' ]]
    run -2 heaptap run --overwrite ./app
    run -2 heaptap run --overwrite -o 'app.%p.htap' ./app
}

@test "every command warns of a name that matches nothing" {
    heaptap run --rate 1 --graph -o shop.htap "$PROGRAMS/shop" 1
    for command in report 'check --max-peak 1G' 'diff shop.htap' 'export -f folded' \
        dump holders 'export -o copy.htap' 'export -o shop.ctf -f memtrace'; do
        read -ra words <<<"$command"
        run -0 heaptap "${words[@]}" --forbid libvendor --forbid log_event shop.htap
        [[ $output == *"--forbid 'libvendor' matches no frame"* && $output != *"'log_event'"* ]]
    done
    for option in hide span thread process; do
        heaptap report --json "--$option" absent shop.htap |
            jq -e '.coverage | .complete and [.gaps[].kind] == ["unmatched_name"]'
    done
}

@test "--require is inconclusive for truncated stacks and for a stripped program" {
    echo '#include <stdlib.h>
        void *volatile block;
        void descend(int depth) { depth ? descend(depth - 1) : (void)(block = malloc(1 << 20)); }
        void handle_request(void) { block = malloc(10); descend(50); }
        int main(void) { handle_request(); }' >deep.c
    gcc -O0 -o deep deep.c
    heaptap run --rate 1 --depth 20 -o deep.htap ./deep
    [[ $(list_gaps --require handle_request deep.htap) == truncated_stacks ]]
    run -2 heaptap check --require handle_request --max-live 100K deep.htap
    run -0 heaptap check --require handle_request --max-live 2M deep.htap
    run -0 heaptap check --max-live 2M deep.htap
    gcc -O0 -s -o stripped deep.c
    heaptap run --rate 1 -o stripped.htap ./stripped
    run -2 heaptap check --require handle_request --max-allocations 0 stripped.htap
    [[ $output == *'stripped has frames without a name'* ]]
}

@test "--forbid is inconclusive only if truncated stacks account for the excess" {
    echo '#include <stdlib.h>
        void *volatile block;
        void descend(int depth) { depth ? descend(depth - 1) : (void)(block = malloc(1 << 20)); }
        void load_cache(void) { block = malloc(10); descend(50); }
        int main(void) { block = malloc(1000); load_cache(); }' | gcc -O0 -x c -o deep -
    heaptap run --rate 1 --depth 20 -o deep.htap ./deep
    heaptap run --rate 1 --depth 100 -o complete.htap ./deep
    heaptap report --json --forbid load_cache deep.htap | jq -e '[.coverage.gaps[] |
        [.kind, .too_low, .max_bytes]] == [["truncated_stacks", [], 1048576]]'
    [[ -z $(list_gaps --forbid load_cache complete.htap) ]]
    for option in --max-live --max-peak; do
        run -1 heaptap check --forbid load_cache $option 999 deep.htap
        run -2 heaptap check --forbid load_cache $option 1000 deep.htap
        run -0 heaptap check --forbid load_cache $option 2M deep.htap
    done
    run -2 heaptap check --forbid load_cache --max-allocations 1 deep.htap
    run -2 heaptap check --forbid load_cache --base complete.htap --max-growth 10% deep.htap
    run -2 heaptap check --forbid load_cache --base deep.htap --max-growth 10% deep.htap
    run -0 heaptap check --forbid load_cache --base deep.htap --max-growth 10% complete.htap
}

@test "skipped lines and unreadable files make a gate inconclusive" {
    printf 'main;load 5,000,000\nmain;parse 4096\n' >skipped.folded
    printf 'main;parse 4096\n' >clean.folded
    [[ $(list_gaps skipped.folded) == skipped_input ]]
    run -2 heaptap check --max-live 1M skipped.folded
    run -2 heaptap check --max-live 1M skipped.folded clean.folded
    run -1 heaptap check --max-live 1K skipped.folded
    heaptap export -o skipped.htap skipped.folded
    run -2 heaptap check --max-live 1M skipped.htap
    heaptap run -o traces/ "$PROGRAMS/shop" 1
    : >traces/empty.htap
    run -2 heaptap check --max-live 1G traces
}

@test "folded weights keep their exponents and fractions, and names their numbers" {
    printf 'a;b 1.5e+06\na;c 0.156\na;d 2E-7\nthread 101 40\n' >input.folded
    run -0 heaptap export -f folded input.folded
    [[ $output == $'a;b 1500000\na;c 0.156\na;d 0.0000002\nthread_101 40' ]]
    heaptap report --json input.folded | jq -e 'any(.sites[]; .name == "thread 101")'
    printf 'a;b 1\na;c 1e\na;d 0x10\na;e 1e999\na;f 1e-3e\n' >invalid.folded
    run -0 heaptap report invalid.folded
    [[ $output == *'skipped 4 lines'* ]]
}

@test "a stack that is too deep for a trace keeps its innermost frames" {
    { yes 'f;' | head -n 1100000 | tr -d '\n' && printf 'leaf 100\nf;g 5\n'; } >deep.folded
    heaptap export -o deep.htap deep.folded
    heaptap report --json deep.htap | jq -e '.coverage.complete and
        [.sites[] | [.name, .live.bytes]] == [["leaf", 100], ["g", 5]]'
}

@test "the free slots in a Ruby heap dump are not objects" {
    printf '{"address":"0x%s", "type":"%s", "memsize":40}\n' 10 STRING 38 NONE 60 ARRAY >dump.json
    heaptap report --json dump.json | jq -e '.live.count == 2 and .live.bytes == 80'
}

@test "processes with one pid in different namespaces are separate rows" {
    unshare -Urpf true || skip "needs user namespaces"
    build_program app 'block = malloc(1000);'
    for _ in 1 2 3; do
        unshare -Urpf env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=traces/ LD_PRELOAD="$LIBRARY" ./app
    done
    for grouping in process thread; do
        heaptap report --json --by $grouping traces | jq -e '[.sites[].live.bytes] == [1000, 1000, 1000]'
    done
}

@test "--only is no gap" {
    heaptap run --only shop -o shop.htap -- env "$PROGRAMS/shop" 1
    [[ -z $(list_gaps shop.htap) ]]
}

# assert_no_gap COMMAND...: records COMMAND, which must have no gap and no inconclusive gate.
assert_no_gap() {
    heaptap run --overwrite --graph -o real.htap -- "$@" >/dev/null
    [[ -z $(list_gaps real.htap) ]]
    heaptap check --max-peak 2G --max-live 2G real.htap
    run heaptap leaks real.htap
    ((status < 2))
}

@test "ordinary programs have no gap" {
    assert_no_gap /usr/bin/python3 -c 'import time; rows = [str(i) for i in range(10**6)]; time.sleep(0.2)'
    # An older Node.js has a gap: its frames are not read.
    [[ -v WITHOUT_NODE ]] ||
        assert_no_gap node -e 'rows = Array.from({length: 5e5}, (_, i) => ({i})); setTimeout(() => {}, 200)'
    assert_no_gap sh -c 'redis-server --port 0 --unixsocket socket --save "" &
        until redis-cli -s socket ping; do sleep 0.1; done; redis-cli -s socket shutdown; wait'
    echo '#include <vector>' >source.cpp
    assert_no_gap clang++-22 -c source.cpp
}
