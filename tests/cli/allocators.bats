#!/usr/bin/env bats
# Replacement allocators: their entry points, and the detection of those that cannot be hooked.
load common

# TEST_ALLOCATORS may name other builds, by path.
read -ra ALLOCATORS <<<"${TEST_ALLOCATORS:-libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so}"

# query_report FILTER [OPTION...]: one value from the JSON report of t.htap.
query_report() {
    heaptap report --json t.htap "${@:2}" 2>/dev/null | jq -r "$1"
}

list_functions() {
    nm -D --defined-only "$(cc -print-file-name="$1")" | awk '$2 ~ /^[TW]$/ { print $3 }'
}

# The exports of a library, without those known neither to allocate nor to free a block.
list_entry_points() {
    list_functions "$1" | grep -vE -f <(tr -s ' ' '\n' <<'END'
^_Z[^nd] ^_?Malloc ^TCMalloc ^RunningOn ^m(un|re)?map ^sbrk ^mallctl mallinfo mallopt nallocx sallocx
_(usable|good|malloc|allocated)_size$ ^malloc_size$ _stats _version$ _new_mode$ _options?_ collect
^mi_(abandoned|arenas?|check|debug|is|any|manage|process|register|reserve|thread|subproc|unsafe)_
^mi_t?heap_(new|delete|destroy|[gs]et_|contains|check|visit|main|of|theap|guarded|quiescent|(re|un)load)
^mi_wdupenv_s$ _profile
END
    )
}

# describe_call NAME: a line for entry_point_calls, following the allocator's header.
describe_call() {
    local heap='' suffix=a0 effect=allocate arguments
    [[ $1 == mi_heap_* ]] && heap=h
    [[ $1 == mi_theap_* ]] && heap=T
    case $1 in
        # No block of the test's size, or covered by mimalloc_heaps.
        *pvalloc | *realpath | *wcsdup | *dupenv_s | *expand | _aligned_malloc | xallocx) return 0 ;;
        *free_aligned_sized) effect=free arguments=pas ;;
        *sized_aligned) effect=free arguments=psa ;;
        *free_aligned | *delete*_aligned* | _Zd?PvSt*) effect=free arguments=pa ;;
        mi_ufree) effect=free arguments=pu ;;
        dallocx) effect=free arguments=p0 ;;
        sdallocx) effect=free arguments=ps0 ;;
        *free* | *delete* | _Zd*) effect=free arguments=psa ;;
        *posix_memalign) effect=store arguments=oas ;;
        *reallocarr) effect=store arguments=Pne ;;
        mallocx) arguments=s0 suffix='' ;;
        rallocx) arguments=ps0 suffix='' ;;
        mi_urealloc) arguments=psuu suffix='' ;;
        mi_urealloc_aligned) arguments=psauu suffix='' ;;
        mi_ucalloc) arguments=neu suffix='' ;;
        mi_u?alloc_aligned) arguments=sau suffix='' ;;
        mi_u?alloc*) arguments=su suffix='' ;;
        # It calls the new handler first, and aborts if there is none.
        mi_heap_try_new) return 0 ;;
        *_reserve) arguments=ss suffix='' ;;
        *memalign | *aligned_alloc) arguments=as ;;
        *dup) arguments=ts ;;
        *_w?alloc_small) arguments=w ;;
        *recalloc*_sized) arguments=pnne ;;
        *rezalloc*_sized) arguments=pss ;;
        *recalloc* | *reallocn | *reallocarray) arguments=pne ;;
        *realloc* | *rezalloc*) arguments='ps' ;;
        *calloc* | *mallocn | *new_n) arguments=ne ;;
        *) arguments=s ;;
    esac
    [ $effect = allocate ] || suffix=''
    echo "$1 $effect $heap$arguments$suffix"
}

@test "every function of an installed allocator that allocates or frees is hooked" {
    local allocator names
    for allocator in "${ALLOCATORS[@]}"; do
        mapfile -t names < <(list_entry_points "$allocator")
        [ "${#names[@]}" -ge 30 ]
        LIBRARY="$LIBRARY $allocator" run_traced 1M t.htap "$PROGRAMS/symbol_owners" "${names[@]}" >owners
        [ "$(grep -v ' libheaptap.so$' owners)" = "" ]
        rm t.htap
    done
}

@test "each entry point records its block once, with its size" {
    local allocator name rate
    for allocator in "${ALLOCATORS[@]}"; do
        for name in $(list_entry_points "$allocator"); do describe_call "$name"; done >calls
        # At the high rate the calls take the fast paths.
        for rate in 1G 1; do
            rm -f t.htap
            LIBRARY="$LIBRARY $allocator" run_traced $rate t.htap "$PROGRAMS/entry_point_calls" <calls >counts
        done
        [ "$(query_report '"\(.allocated.count) \(.live.count)"' --size 1000)" = "$(cat counts)" ]
    done
}

@test "a symbol that no allocator defines stays undefined" {
    local names=(mallocx mi_malloc tc_malloc sdallocx mi_theap_malloc __size_returning_new)
    for allocator in "" "${ALLOCATORS[@]}"; do
        LD_PRELOAD=$allocator "$PROGRAMS/symbol_owners" "${names[@]}" | grep ' undefined$' >expected
        LIBRARY="$LIBRARY $allocator" run_traced 1 t.%p.htap "$PROGRAMS/symbol_owners" "${names[@]}" |
            grep ' undefined$' | diff expected -
    done
}

@test "mimalloc is traced whether or not it provides malloc" {
    local allocator totals='"\(.allocated.bytes) \(.live.bytes)"'
    for allocator in libmimalloc.so "" libjemalloc.so.2; do
        rm -f t.htap
        HEAPTAP_GRAPH=1 LIBRARY="$LIBRARY $allocator" run_traced 1 t.htap "$PROGRAMS/mimalloc_heaps"
        [ "$(query_report "$totals" --require destroy_heap)" = "400000 0" ]
        [ "$(query_report "$totals" --require fill_table)" = "101808 101808" ]
        [ "$(query_report "$totals" --require fail_reallocations)" = "6000 1000" ]
        [ "$(query_report "$totals" --require resolve_paths)" = "2 2" ]
        [ "$(query_report .allocated.count --source mmap)" -eq 0 ]
        [ "$(query_report .coverage.complete)" = true ]
        [ "$(heaptap leaks --json t.htap | jq .bytes)" -eq 0 ]
    done
}

# expect_gap TEXT COMMAND...: `check` is inconclusive, and names the cause.
expect_gap() {
    rm -f t.htap
    run_traced 64K t.htap "${@:2}" || [ "$2" = ./killed ]
    [ "$(query_report '[.coverage.gaps[] | select(.kind | test("allocator"))] | length')" -eq 1 ]
    run heaptap check --max-peak 1G t.htap
    [ "$status" -eq 2 ]
    [[ $output == *"$1"* ]]
}

@test "a built-in jemalloc is detected with a prefix and without symbols" {
    local archive
    archive=$(cc -print-file-name=libjemalloc_pic.a)
    [ -e "$archive" ] || skip "needs libjemalloc-dev"
    list_functions libjemalloc.so.2 | sed 's/.*/& _rjem_&/' >renames
    objcopy --redefine-syms renames "$archive" prefixed.a
    echo 'void *_rjem_malloc(unsigned long); int main(void) { return !_rjem_malloc(1000); }' >main.c
    cc -s main.c prefixed.a -o prefixed -lm -pthread
    expect_gap "built-in allocator (jemalloc)" ./prefixed
    HEAPTAP_FILTER='--size 1M..' expect_gap "built-in allocator (jemalloc)" ./prefixed
    [ "$(query_report '.processes[0].own_allocator')" = true ]
    sed 's/return \(.*\);/\1; __builtin_trap();/' main.c >killed.c
    cc -w -s killed.c prefixed.a -o killed -lm -pthread
    expect_gap "built-in allocator (jemalloc)" ./killed
    cc -s -D_rjem_malloc=malloc main.c "$archive" -o exported -lm -pthread
    expect_gap "built-in allocator (jemalloc)" ./exported
}

@test "an allocator that is loaded by dlopen is detected" {
    cat >main.c <<'END'
#include <dlfcn.h>
int main(int count, char **arguments) {
    void *(*allocate)(unsigned long) = dlsym(dlopen(arguments[1], RTLD_NOW), arguments[2]);
    return !allocate(1000);
}
END
    cc main.c -o loader
    expect_gap "(mimalloc)" ./loader libmimalloc.so mi_malloc
    expect_gap "(tcmalloc)" ./loader libtcmalloc_minimal.so.4 tc_malloc
}

@test "an allocator that reserves its address space is detected" {
    cat >main.c <<'END'
#include <sys/mman.h>
const char *volatile message = MESSAGE;
int main(void) { return mmap(0, 1 << 30, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED; }
END
    cc -DMESSAGE='"partition_alloc"' main.c -o reserver
    expect_gap "(PartitionAlloc)" ./reserver
    cc -DMESSAGE='"TCMALLOC_HPAA_CONTROL"' main.c -o reserver
    expect_gap "(tcmalloc)" ./reserver
}

@test "the heap of a Go program is detected" {
    command -v go >/dev/null || skip "needs go"
    printf 'package main\nimport "C"\nfunc main() {}\n' >main.go
    GOCACHE=${GOCACHE:-$BATS_RUN_TMPDIR/go} go build -ldflags=-s -o program main.go
    heaptap run --graph -o go.htap ./program
    run -2 heaptap check --max-peak 1M go.htap
    [[ $output == *"has Go's built-in allocator"* ]]
    # The Go heap cannot exceed the program's own mappings.
    run -0 heaptap check --max-peak 1G go.htap
}

@test "an allocator that is contained but not used is no gap" {
    cat >main.c <<'END'
#include <sys/mman.h>
const char *volatile message = "mimalloc: error: ";
int main(void) { return mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED; }
END
    cc main.c -o unused
    run_traced 64K t.htap ./unused
    heaptap check --max-peak 1G t.htap
}

@test "the import of an unknown entry point is a gap, and that of any other function is not" {
    echo 'void mi_malloc(void) {} void mi_future_malloc(void) {}' >library.c
    echo 'void mi_future_malloc(void); int main(void) { mi_future_malloc(); }' >main.c
    cc -shared -fPIC library.c -o libmimalloc-future.so
    cc main.c "$PWD/libmimalloc-future.so" -o future
    expect_gap "function that heaptap does not hook" ./future

    for allocator in "${ALLOCATORS[@]}"; do
        list_functions "$allocator" | sed 's/.*/.quad &/; 1i .section .note.GNU-stack,""; .data' >imports.s
        cc -x c - -x none imports.s "$(cc -print-file-name="$allocator")" -o importer <<<'int main(void) {}'
        rm t.htap
        LIBRARY="$LIBRARY $allocator" run_traced 64K t.htap ./importer
        [ "$(query_report .coverage.complete)" = true ]
    done
}
