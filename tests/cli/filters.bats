# Filters on a real program's stream, live-mode trace and export.
# bats file_tags=sanitized
load common

# get_allocated_bytes FILE FILTER...: "function bytes" for the program's own four functions, on one line.
get_allocated_bytes() {
    "$HEAPTAP" export --format folded --metric allocated-bytes "$@" >stacks || return
    sed -n 's/^.*;\(load\|parse\|spike\|index_words\) /\1 /p' stacks | sort | xargs
}

@test "each filter gives the same blocks on a stream, on its export and in the process" {
    run_traced 1 stream.htap "$PROGRAMS/phases"
    local filter expected arguments
    while IFS='|' read -r filter expected; do
        echo "$filter"
        read -ra arguments <<<"$filter"
        [ "$(get_allocated_bytes stream.htap "${arguments[@]}")" = "$expected" ]
        rm -f live.htap part.htap
        "$HEAPTAP" export stream.htap "${arguments[@]}" -o part.htap
        [ "$(get_allocated_bytes part.htap)" = "$expected" ]
        HEAPTAP_FILTER=$filter run_traced 1 live.htap "$PROGRAMS/phases"
        [ "$(get_allocated_bytes live.htap)" = "$expected" ]
    done <<'END'
--size 64..300|index_words 6000 parse 32000
--allocated loaded..parsed|parse 32000
--freed full.. --size 1001..|spike 1000000
--live-at peak|load 100000 spike 1000000
--live-at parsed|load 100000
--live-at end|index_words 6000 load 100000
--thread indexer|index_words 6000
--require =main --forbid spik|load 100000 parse 32000
--allocated ..1ms --allocated 2ms..|
END
}

@test "a live-mode trace rejects the filters and metrics that it cannot support" {
    HEAPTAP_MODE=live run_traced 1 live.htap "$PROGRAMS/phases"
    [ "$(get_allocated_bytes live.htap --require parse)" = "parse 32000" ]
    [ "$(get_allocated_bytes live.htap --live-at peak)" = "load 100000 spike 1000000" ]
    run -0 "$HEAPTAP" export live.htap --format folded --allocated ..loaded --size 1000
    [[ $output == *";load 100000" ]]
    run -2 "$HEAPTAP" export live.htap --format folded --metric allocated-bytes --size 64
    [[ $output == *"only totals"* ]]
    run -2 "$HEAPTAP" export live.htap --format folded --metric peak-bytes --require load
    [[ $output == *"--live-at peak"* ]]
    run -2 "$HEAPTAP" report live.htap --lifetime ..1ms
    [[ $output == *"cannot answer --lifetime ..1ms"* ]]
}

@test "an export keeps --hide and --collapse, and needs no binary" {
    cp "$PROGRAMS/phases" .
    run_traced 1 stream.htap ./phases
    "$HEAPTAP" export stream.htap --hide =main --collapse all --format folded >expected
    "$HEAPTAP" export stream.htap --hide =main --collapse all -o part.htap
    rm phases
    "$HEAPTAP" export part.htap --format folded | diff expected -
    grep -q ';load 100000$' expected
    run ! grep -q ';main;' expected
}

@test "the error for a malformed filter quotes the value and gives an example" {
    run_traced 1 stream.htap "$PROGRAMS/phases"
    local option value example
    while IFS='|' read -r option value example; do
        run -2 "$HEAPTAP" report stream.htap "--$option" "$value"
        [[ $output == *"${value%..}"*"$example"* ]]
    done <<'END'
size|banana|4K..
size|9..3|16..64
allocated|5|1s..2.5s
allocated|7..|1.5s
allocated|lunch..|1.5s
freed|sometimes|never
live-at|3x|peak
source|stack|mmap
metric|bytes|live-bytes
END
}
