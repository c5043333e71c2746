#!/usr/bin/env bats
# --hide, --collapse and --metric in HEAPTAP_FILTER give the results that they give offline.
load common

# print_results TRACE [OPTION...]: what each kind of reader shows of the stacks.
print_results() {
    heaptap export --format folded "$@" | sort
    heaptap report --json "$@" | jq -c '.metric, .warnings, [.sites[] | [.name, .stack, .live.bytes]]'
    heaptap leaks --json "$@" | jq -c '[.. | objects | .function? // empty]'
}

record() {
    rm -f "$1"
    HEAPTAP_GRAPH=1 HEAPTAP_FILTER=$2 run_traced 1 "$1" "$PROGRAMS/recursive_allocations"
}

@test "views in HEAPTAP_FILTER apply as they do offline" {
    record plain.htap ''
    print_results plain.htap >unchanged
    for views in '--hide =main' '--hide allocate_block --hide visit_odd' '--collapse direct' \
        '--collapse all' '--hide visit_odd --collapse direct' '--metric live-count'; do
        record live.htap "$views"
        read -ra options <<<"$views"
        print_results plain.htap "${options[@]}" >offline
        print_results live.htap | diff offline -
        run ! cmp -s offline unchanged
    done
}

@test "a view beside a filter is applied, and is not reported as a filter" {
    record live.htap "--hide '=allocate_block' --size 1K.. --collapse all"
    [ "$(heaptap report --json live.htap | jq -r '.processes[0].filter')" = '--size 1K..' ]
    heaptap export --format folded live.htap | sed 's/.*main;//' >stacks
    [ "$(grep -c allocate_block stacks)" -eq 0 ]
    [ "$(awk '{ sum += $NF } END { print sum }' stacks)" -eq 20000 ]
}

@test "the command line adds to --hide and overrides --collapse" {
    record plain.htap ''
    record live.htap '--hide =main --collapse all'
    print_results plain.htap --hide =main --hide allocate_block >offline
    print_results live.htap --hide allocate_block --collapse none | diff offline -
}
