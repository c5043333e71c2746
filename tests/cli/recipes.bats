# Runs the commands of docs/recipes.md as they are written, with tests/programs/shop.c as the program.
load common

setup_file() {
    make -s -C "$ROOT" BUILD=build install PREFIX="$BATS_FILE_TMPDIR/prefix"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp "$PROGRAMS/shop" app
    cp "$PROGRAMS/shop" server
    export PATH=$BATS_FILE_TMPDIR/prefix/bin:$PATH PKG_CONFIG_PATH=$BATS_FILE_TMPDIR/prefix/lib/pkgconfig
}

teardown() {
    stop_background
}

# get_code_blocks HEADING LANGUAGE: prints the code blocks of that section of docs/recipes.md.
get_code_blocks() {
    sed -n "/^## $1/,/^## /p" "$ROOT/docs/recipes.md" | sed -n "/^\`\`\`$2\$/,/^\`\`\`/{/^\`\`\`/!p}"
}

# assert_recipe_succeeds HEADING: runs its sh blocks in one shell, where `sleep` waits for the server
# to start; sets output.
assert_recipe_succeeds() {
    {
        cat <<'SHELL'
sleep() { until [[ -e ready ]]; do command sleep 0.05; done; }
trap 'for job in $(jobs -p); do kill "$job"; done; wait' EXIT
SHELL
        echo "${RECIPE_PRELUDE-}"
        get_code_blocks "$1" sh
    } >recipe.sh
    run -0 bash -euo pipefail recipe.sh 3>&-
}

@test "every section of docs/recipes.md has a test" {
    sed -n 's/^## //p' "$ROOT/docs/recipes.md" | while read -r heading; do
        grep -qF "assert_recipe_succeeds '$heading'" "$BATS_TEST_FILENAME"
    done
}

# shellcheck disable=SC2016
@test "the server growth recipe finds the leaking site" {
    # The second `sleep` lasts for 100 requests, or 25 samples. The server blocks once per request.
    RECIPE_PRELUDE='count_requests() { sed -n "s/^voluntary_ctxt_switches://p" "/proc/$(pgrep -P "$pid")/status"; }
    sleep() {
        until [[ -e ready ]]; do command sleep 0.05; done
        local last_request=$(($(count_requests) + ($1 > 60 ? 100 : 0)))
        while (($(count_requests) < last_request)); do command sleep 0.05; done
    }' assert_recipe_succeeds 'Why a server grows'
    [[ $(heaptap diff server.snapshot-{1,2}.htap | grep -oE -m 1 'log_event|load_catalog') == log_event ]]
    [[ $output == *GROWTH* && -s growth.svg ]]
    heaptap report --json server.htap | jq -e '.complete and .live.bytes > 16000000'
}

# shellcheck disable=SC2016
@test "the RSS recipe finds the reclaimable memory, both remedies and the pinning site" {
    printf '#!/bin/sh\nexec "%s" arenas grow\n' "$PROGRAMS/fragmentation" >server
    export HEAPTAP_RATE=2K
    # The server fragments its heap during the second `sleep`.
    RECIPE_PRELUDE='sleep() {
        if (($1 > 60)); then rm ready; touch grow; fi
        until [[ -e ready ]]; do command sleep 0.05; done
    }' assert_recipe_succeeds 'RSS grows but the heap does not'
    [[ $output == *"+42."*"reclaimable free memory"*"malloc_trim(0)"*MALLOC_ARENA_MAX* ]]
    [[ $output == *pinned*"function"*create_session* && $(<pinned.svg) == *create_session* ]]
}

@test "the peak recipe finds the site behind the peak" {
    assert_recipe_succeeds 'What made the peak'
    [[ $output == *import_prices* && $output == *RSS* && -s peak.svg && -d tree.htap ]]
}

@test "the short-lived blocks recipe finds their site" {
    assert_recipe_succeeds 'Short-lived blocks'
    [[ $output == *format_reply* && -s churn.html ]]
}

@test "the holders recipe finds the retaining variable" {
    assert_recipe_succeeds 'Who holds the memory'
    [[ $output == *audit_log* && -s app.heapsnapshot ]]
}

@test "the CI recipe passes, and its check fails a larger leak" {
    assert_recipe_succeeds 'A memory check in CI'
    heaptap run -o leakier.htap -- ./app 2000
    run -1 heaptap check --base base.htap --max-growth 10% leakier.htap
}

# shellcheck disable=SC2016
@test "the leak gate recipe passes with a known leak, and reports a new one" {
    cp "$PROGRAMS/leak_suite" tests
    get_code_blocks 'A leak gate' text >leaks.supp
    mkdir bin
    printf '#!/bin/sh\ncp "$5" posted.md\n' >bin/gh
    chmod +x bin/gh
    PATH=$PWD/bin:$PATH
    heaptap run -o base.htap -- ./tests
    export PULL_REQUEST=1
    assert_recipe_succeeds 'A leak gate'
    [[ $(<posted.md) == *"check: passed"*'`^vendor_init$` | 30.1 KiB | 101 |'*"heaptap diff"* ]]
    sed -i 's|-- ./tests$|& regress|' recipe.sh
    run -1 bash -euo pipefail recipe.sh 3>&-
    [[ $(<posted.md) == *"check: failed"*'`parse_header (leak_suite.c:'*"| 200 B |"* ]]
}

@test "the systemd and Dockerfile recipes have settings that record a trace" {
    assert_recipe_succeeds 'systemd and containers'
    [[ $output == *load_catalog* ]]
    for language in ini dockerfile; do
        read -ra settings < <(get_code_blocks systemd $language | sed -nE 's/^(Environment=|ENV )//p' |
            sed "s|%%|%|; s|=/usr/lib/|=$PWD/|; s|OUTPUT=.*|OUTPUT=$PWD/$language/|" | xargs)
        mkdir $language
        run -0 env "${settings[@]}" ./server 1
        [[ -z $output && $(heaptap report $language) == *load_catalog* ]]
    done
    read -ra settings < <(get_code_blocks systemd ini | sed -n 's/^Environment=//p' |
        sed "s|%%|%|; s|,2G|,20M|; s|=/usr/lib/|=$PWD/|; s|OUTPUT=.*|OUTPUT=$PWD/threshold/ramp.htap|" | xargs)
    mkdir threshold
    env "${settings[@]}" "$PROGRAMS/ramp" 30 threshold/ramp.snapshot-1.htap
}

@test "the fleet recipe pushes a labelled snapshot to Pyroscope" {
    start_background python3 -B "$BATS_TEST_DIRNAME/pyroscope_mock.py"
    wait_until test -s port
    PYROSCOPE_URL=http://127.0.0.1:$(<port) no_proxy=127.0.0.1 assert_recipe_succeeds 'A fleet'
    jq -se 'length == 1 and .[0].labels.region == "eu" and .[0].service == "server"' requests
}
