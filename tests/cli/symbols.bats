#!/usr/bin/env bats
# Symbolization across compilers, debug formats and locations of debug files.
# bats file_tags=sanitized
load common

SOURCES=$ROOT/tests/symbols

teardown() {
    [[ -z ${server_pid-} ]] || kill "$server_pid"
}

record_trace() {
    rm -f trace.htap
    run_traced 1 trace.htap "$1" >/dev/null
}

# get_stack SIZE [OPTION]...: the folded stack of the live block of that size.
get_stack() {
    "$HEAPTAP" export --format folded --size "$1..$1" "${@:2}" trace.htap
}

# assert_source_line SIZE SOURCE MARK [OPTION]...: the block comes from the line with that comment.
assert_source_line() {
    local line
    line=$(grep -n "/\* in $3 \*/" "$SOURCES/$2" | cut -d: -f1)
    "$HEAPTAP" report --json --by line --size "$1..$1" "${@:4}" trace.htap |
        grep -E "\"name\": ?\"[^\"]*$2:$line\b"
}

assert_symbolized() {
    [[ $(get_stack 1000 "$@") == *";main;post_entry;new_entry 1000" ]] &&
        assert_source_line 1000 accounts.c post_entry --hide new_entry "$@"
}

assert_unsymbolized() {
    [[ $(get_stack 1000 "$@") =~ \;accounts\+0x[0-9a-f]+\;accounts\+0x[0-9a-f]+\ 1000$ ]]
}

# Builds `accounts` stripped, with its debug file at the given path.
build_stripped() {
    gcc -O2 -g -Wl,--build-id "${@:2}" -o accounts "$SOURCES/accounts.c"
    mkdir -p "$(dirname "$1")"
    objcopy --only-keep-debug "accounts" "$1"
    strip accounts
}

get_build_id() {
    readelf -n "$1" | awk '/Build ID/ { print $3 }'
}

@test "C has functions, inlined calls and lines in every debug format" {
    for compile in "gcc -gdwarf-4" "gcc -gdwarf-5 -no-pie" "gcc -g -gz" "gcc -g -gz=zlib-gnu" \
        "gcc -g -flto" "gcc -g -gsplit-dwarf" "gcc -gdwarf-4 -gsplit-dwarf" "clang-22 -gdwarf-4" \
        "clang-22 -gdwarf-5" "clang-22 -gline-tables-only" "clang-22 -g -gsplit-dwarf"; do
        echo "$compile"
        $compile -O2 -c "$SOURCES/accounts.c"
        $compile -O2 -o accounts accounts.o
        record_trace ./accounts
        "$HEAPTAP" symbolize trace.htap
        assert_symbolized
        assert_source_line 1000 accounts.c new_entry
    done
}

@test "a clone and an alias resolve to their public names" {
    gcc -O2 -fno-builtin -o accounts "$SOURCES/accounts.c"
    nm accounts | grep -q 'post_entry\.'
    record_trace ./accounts
    [[ $(get_stack 1000) == *";main;post_entry 1000" ]]
    [[ $(get_stack 7) == *";main;open_account;strdup 7" ]]
}

@test "C++ names are qualified, inlined or not" {
    for compile in g++ clang++-22; do
        $compile -O2 -g -o shop "$SOURCES/shop.cpp"
        record_trace ./shop
        "$HEAPTAP" symbolize trace.htap
        [[ $(get_stack 1000) == *";main;shop::Shelf<int>::stock;shop::(anonymous namespace)::Cart::Line::grow 1000" ]]
        [[ $(get_stack 2000) == *";main;shop::label 2000" ]]
        [[ $(get_stack 3000) == *";main;main::"*"::operator() 3000" ]]
        assert_source_line 1000 shop.cpp grow
        assert_source_line 3000 shop.cpp lambda
    done
}

@test "constrained templates resolve even if the demangler rejects their symbols" {
    for compile in "g++ -g" "g++" "clang++-22 -g"; do
        $compile -std=c++23 -O2 -o constrained "$SOURCES/constrained.cpp"
        record_trace ./constrained
        [[ $(get_stack 1000) == *";main;shop::reserve<int>"* ]]
        [[ $compile != *-g || $(get_stack 1000) == *";shop::reserve<int>;shop::allocate<int> 1000" ]]
    done
}

@test "Rust names are demangled" {
    rustc -O -g -C symbol-mangling-version=v0 -o depot "$SOURCES/depot.rs"
    record_trace ./depot
    [[ $(get_stack 77777) == *";depot::main;<depot::depot::Crate as depot::depot::Load>::load;<depot::depot::Crate>::fill;"* ]]
    assert_source_line 77777 depot.rs fill
}

@test "lines of discarded code are not attributed to real code at the same addresses" {
    {
        echo 'volatile int sink; void discarded(void) {'
        seq -f 'sink = %g;' 2000
        echo '}'
        echo "#include \"$SOURCES/accounts.c\""
    } >both.c
    gcc -O2 -g -ffunction-sections -Wl,--gc-sections -o accounts both.c
    record_trace ./accounts
    [[ $(get_stack 1000) == *";main;post_entry;new_entry 1000" ]]
    run "$HEAPTAP" report --json --by line --size 1000..1000 trace.htap
    [[ $status == 0 && $output != *both.c* ]]
}

@test "an address outside every symbol does not resolve to the adjacent symbol" {
    gcc -O2 -rdynamic -s -o accounts "$SOURCES/accounts.c"
    record_trace ./accounts
    [[ $(get_stack 1000) =~ \;main\;accounts\+0x[0-9a-f]+\ 1000$ ]]
}

@test "a rebuilt program yields no symbols, and one warning" {
    for flags in -Wl,--build-id -Wl,--build-id=none; do
        gcc -O2 -g "$flags" -o accounts "$SOURCES/accounts.c"
        record_trace ./accounts
        assert_symbolized
        mv accounts previous_build
        gcc -O2 -g "$flags" -DSHIFTED=1 -o accounts "$SOURCES/accounts.c"
        assert_symbolized --debug-dir previous_build
        assert_unsymbolized 2>errors
        [[ $(grep -c "accounts: the file is from another build" errors) == 1 ]]
    done
}

@test "a debuglink is followed, but not to another build" {
    for flags in -Wl,--build-id -Wl,--build-id=none; do
        build_stripped .debug/accounts.debug "$flags"
        objcopy --add-gnu-debuglink=.debug/accounts.debug accounts
        record_trace ./accounts
        assert_symbolized
        gcc -O2 -g "$flags" -DSHIFTED=1 -o .debug/accounts.debug "$SOURCES/accounts.c"
        assert_unsymbolized
    done
}

@test "a stripped program's trace is read elsewhere with only its debug file" {
    build_stripped unsorted/deeper/any-name -rdynamic
    local id
    id=$(get_build_id accounts)
    "$HEAPTAP" run --rate 1 --output trace.htap -- ./accounts
    rm accounts
    mkfifo unsorted/pipe
    gcc -O2 -g -DSHIFTED=1 -o unsorted/accounts.debug "$SOURCES/accounts.c"
    assert_symbolized --debug-dir unsorted
    assert_source_line 1000 accounts.c main --hide _entry --debug-dir unsorted
    install -D unsorted/deeper/any-name "tree/.build-id/${id:0:2}/${id:2}.debug"
    assert_symbolized --debug-dir tree

    "$HEAPTAP" symbolize --debug-dir tree trace.htap
    rm -r unsorted tree
    assert_symbolized 2>errors
    assert_source_line 1000 accounts.c main --hide _entry
    [[ ! -s errors ]]
}

@test "with no build id, a debug file is accepted only through the binary's debuglink checksum" {
    build_stripped elsewhere/accounts.debug -Wl,--build-id=none
    objcopy --add-gnu-debuglink=elsewhere/accounts.debug accounts
    record_trace ./accounts
    mv accounts moved_binary
    assert_unsymbolized --debug-dir elsewhere 2>errors
    grep -e "has no build id.*-Wl,--build-id" errors
    mv moved_binary elsewhere/accounts
    assert_symbolized --debug-dir elsewhere
    gcc -O2 -g -Wl,--build-id=none -DSHIFTED=1 -o elsewhere/accounts.debug "$SOURCES/accounts.c"
    assert_unsymbolized --debug-dir elsewhere
}

@test "embedded symbols without lines gain lines from a debug file" {
    gcc -O2 -g -Wl,--build-id -o accounts "$SOURCES/accounts.c"
    install -D accounts debug/accounts
    strip --strip-debug accounts
    "$HEAPTAP" run --rate 1 --output trace.htap -- ./accounts
    [[ $(get_stack 1000) == *";main;post_entry 1000" ]]
    assert_symbolized --debug-dir debug
    "$HEAPTAP" symbolize --debug-dir debug trace.htap
    assert_symbolized
}

@test "the dwz alt file is found, and used only if its build id matches" {
    gcc -O2 -g -o accounts "$SOURCES/accounts.c"
    cp accounts second_binary
    dwz -m shared.debug accounts second_binary
    record_trace ./accounts
    assert_symbolized
    mkdir relocated
    mv shared.debug relocated
    assert_symbolized --debug-dir relocated
    sed 's/new_entry/bad_entry/' "$SOURCES/accounts.c" >other.c
    gcc -O2 -g -o other other.c
    cp other second_binary
    dwz -m shared.debug other second_binary
    [[ $(get_stack 1000) == *";main;post_entry 1000" ]]
    assert_source_line 1000 accounts.c post_entry
}

@test "a FIFO, device or directory at the path of a module does not block" {
    gcc -O2 -g -gsplit-dwarf -o accounts "$SOURCES/accounts.c"
    record_trace ./accounts
    rm accounts.dwo && mkfifo accounts.dwo
    [[ $(get_stack 1000) == *";main;post_entry 1000" ]]
    for replace in mkfifo "ln -s /dev/zero" mkdir touch; do
        rm -r accounts
        $replace accounts
        assert_unsymbolized 2>errors
        grep "accounts: not an ELF file" errors
    done
}

@test "debuginfod is queried only with --debuginfod" {
    build_stripped debuginfo
    install -D debuginfo "served/buildid/$(get_build_id accounts)/debuginfo"
    record_trace ./accounts
    mkfifo port
    (cd served && exec python3 "$SOURCES/debuginfod_mock.py") >port 2>requests 3>&- &
    server_pid=$!
    read -r port_number <port
    export DEBUGINFOD_URLS=http://127.0.0.1:$port_number DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy='*'
    assert_unsymbolized
    [[ ! -s requests ]]
    assert_symbolized --debuginfod
    grep "GET /buildid/$(get_build_id accounts)/debuginfo" requests
    DEBUGINFOD_URLS='' assert_unsymbolized --debuginfod 2>errors
    grep "set DEBUGINFOD_URLS" errors
}

@test "symbolize accepts directories, and continues after an unsupported file" {
    gcc -O2 -g -o accounts "$SOURCES/accounts.c"
    mkdir traces
    run_traced 1 traces/one.htap ./accounts
    run_traced 1 traces/two.htap ./accounts
    echo "main;work 12" >stacks.folded
    run -2 "$HEAPTAP" symbolize stacks.folded traces
    [[ $output == *stacks.folded* && $(cat stacks.folded) == "main;work 12" ]]
    rm accounts
    for trace in traces/*; do
        cp "$trace" trace.htap
        assert_symbolized
    done
    run -2 "$HEAPTAP" symbolize missing.htap
    [[ $output == *"missing.htap: No such file"* ]]
}
