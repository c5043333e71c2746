#!/usr/bin/env bats
# `heaptap assemble`, on parts for which Julia's own result is known.
# bats file_tags=sanitized
load common

copy_parts() {
    cp "$ROOT/tests/fixtures/julia/$1".{nodes,edges,strings,metadata.json} .
}

# assert_rejected MESSAGE: assembling tiny fails with MESSAGE, and an existing output is unchanged.
assert_rejected() {
    echo earlier >tiny.heapsnapshot
    before=$(ls -A)
    run -2 "$HEAPTAP" assemble --remove-parts tiny
    [[ $output == *"$1"* ]]
    [[ $(ls -A) == "$before" && $(<tiny.heapsnapshot) == earlier ]]
    copy_parts tiny
}

# corrupt_byte FILE OFFSET: sets one byte to 255.
corrupt_byte() {
    printf '\377' | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

@test "the output equals Julia's, byte for byte" {
    copy_parts tiny
    "$HEAPTAP" assemble tiny
    cmp tiny.heapsnapshot "$ROOT/tests/fixtures/julia/tiny.heapsnapshot"
    [ -f tiny.nodes ]
    copy_parts bytes
    [ "$("$HEAPTAP" assemble -o - bytes | sha256sum)" = \
        "f2567a2e62d0faaee4425a4e3e65afe294fde042f41e86ec551f1a0fb5e0dd7b  -" ]
}

@test "the output equals Julia's for the parts of a real heap" {
    [ -d "$ROOT/../shared/fixtures/julia" ] || skip "needs the large fixtures"
    "$HEAPTAP" assemble -o result "$ROOT/../shared/fixtures/julia/orders"
    cmp result "$ROOT/../shared/fixtures/julia/orders.heapsnapshot"
}

@test "a tab-completed prefix, and a BOM or CRLF in the metadata, are accepted" {
    copy_parts tiny
    printf '\357\273\277%s\r\n' "$(<tiny.metadata.json)" >tiny.metadata.json
    for prefix in tiny. tiny.nodes ./tiny.metadata.json; do
        "$HEAPTAP" assemble -o - "$prefix" | cmp - "$ROOT/tests/fixtures/julia/tiny.heapsnapshot"
    done
}

@test "parts are removed only with --remove-parts, after writing a regular file" {
    copy_parts tiny
    run -2 "$HEAPTAP" assemble --remove-parts -o /dev/null tiny
    run -2 "$HEAPTAP" assemble --remove-parts -o tiny.edges tiny
    run -2 "$HEAPTAP" assemble -o /dev/full tiny
    "$HEAPTAP" assemble --remove-parts tiny
    [ "$(ls tiny*)" = tiny.heapsnapshot ]
}

@test "missing, truncated and inconsistent parts are rejected before writing" {
    copy_parts tiny
    rm tiny.edges
    assert_rejected "tiny.edges: No such file"
    truncate -s -1 tiny.nodes
    assert_rejected "tiny.nodes: 679 bytes, but the metadata's 20 records need 680"
    truncate -s +25 tiny.edges
    assert_rejected "too long"
    truncate -s -1 tiny.strings
    assert_rejected "tiny.strings: truncated in string"
    corrupt_byte tiny.strings 7
    assert_rejected "truncated in string 0"
    truncate -s -1 tiny.metadata.json
    assert_rejected "tiny.metadata.json: line"
    echo '{}' >tiny.metadata.json
    assert_rejected "node_count"
    corrupt_byte tiny.nodes 35
    assert_rejected "node 1 refers to string 255"
    corrupt_byte tiny.edges 17
    assert_rejected "edge 0 refers to node 255"
}

@test "an orphaned node is rejected" {
    copy_parts orphan
    run -2 "$HEAPTAP" assemble orphan
    [[ $output == *"orphaned nodes"*"node 3"* && ! -e orphan.heapsnapshot ]]
}
