#!/usr/bin/env bats
# Split, compressed and partly missing debug information, and modules whose path is unusable.
load common

SOURCES=$ROOT/tests/symbols

record_trace() {
    rm -f trace.htap
    run_traced 1 "$PWD/trace.htap" "$@" >/dev/null
}

# get_stack SIZE [OPTION]...: the folded stack of the live block of that size. Writes `errors`.
get_stack() {
    "$HEAPTAP" export --format folded --size "$1..$1" "${@:2}" trace.htap 2>errors
}

# get_site SIZE [OPTION]...: the name of the site of that block.
get_site() {
    "$HEAPTAP" report --json --size "$1..$1" "${@:2}" trace.htap 2>errors | jq -r '.sites[0].name'
}

# assert_source_line SIZE SOURCE MARK [OPTION]...: the block comes from the line with that comment.
assert_source_line() {
    local line
    line=$(grep -n "/\* in $3 \*/" "$SOURCES/$2" | cut -d: -f1)
    [[ $(get_site "$1" --by line "${@:4}") =~ $2:$line($|[^0-9]) ]]
}

assert_symbolized() {
    [[ $(get_stack 1000 "$@") == *";main;post_entry;new_entry 1000" && ! -s errors ]] &&
        assert_source_line 1000 accounts.c new_entry "$@"
}

# assert_symbols_only PATTERN: the symbol table is used, and the only warning matches PATTERN.
assert_symbols_only() {
    [[ $(get_stack 1000) == *";main;post_entry 1000" && $(wc -l <errors) == 1 ]] &&
        grep "incomplete debug information for $PWD/accounts: $1" errors
}

# build_split COMPILE: builds `accounts` from two units, so that the second has nonzero offsets.
build_split() {
    printf '%s\n' 'static inline int square(int n) { return n * n; }' \
        'int sum(int n) { int s = 0; while (n--) s += square(s) ^ n; return s; }' >first.c
    $1 -O2 -gsplit-dwarf -c first.c "$SOURCES/accounts.c"
    gcc -Wl,--build-id -o accounts first.o accounts.o
}

# overwrite_section FILE SECTION OFFSET: corrupts 8 bytes of the section.
overwrite_section() {
    local start
    start=$(objdump -h "$1" | awk -v name="$2" '$2 == name { print $6 }')
    printf '\377%.0s' {1..8} | dd of="$1" bs=1 seek=$((0x$start + $3)) conv=notrunc status=none
}

build_plugin() {
    gcc -D_GNU_SOURCE -std=gnu2x -o loader "$SOURCES/loader.c"
    g++ -g -shared -fPIC -o plugin.so "$SOURCES/plugin.cpp" "$@"
}

@test "a .dwp package has the inlined calls of DWARF 4 and 5" {
    for tools in "gcc -gdwarf-4:dwp" "gcc -gdwarf-5:llvm-dwp-22" "clang-22 -gdwarf-4:llvm-dwp-22" \
        "clang-22 -gdwarf-5:llvm-dwp-22"; do
        echo "$tools"
        # Debian 13's binutils has no dwp.
        [[ $tools != *:dwp ]] || command -v dwp || continue
        build_split "${tools%:*}"
        "${tools#*:}" -o accounts.dwp first.dwo accounts.dwo
        rm ./*.dwo
        record_trace ./accounts
        assert_symbolized
    done
}

@test "split DWARF yields the same stacks as unsplit DWARF" {
    for compile in "g++ -gdwarf-4" "g++ -gdwarf-5 -fdebug-types-section" "clang++-22 -gdwarf-4" \
        "clang++-22 -gdwarf-5"; do
        for flags in "" -gsplit-dwarf; do
            echo "$compile $flags"
            $compile $flags -O2 -o inventory "$SOURCES/inventory.cpp"
            record_trace ./inventory
            get_stack 10000 >"stack$flags"
            assert_source_line 10000 inventory.cpp grow_stock
        done
        grep 'grow_stock;std::vector' stack
        diff stack stack-gsplit-dwarf
    done
}

@test "missing split DWARF is reported, and is found later in a --debug-dir" {
    build_split "gcc -g"
    mkdir objects package
    mv ./*.dwo objects
    llvm-dwp-22 -o package/any-name objects/*.dwo
    record_trace ./accounts
    assert_symbols_only "found neither accounts.dwo nor a .dwp package; .*--debug-dir"
    "$HEAPTAP" symbolize trace.htap
    assert_symbolized --debug-dir objects
    assert_symbolized --debug-dir package
    gcc -O2 -g -gsplit-dwarf -DSHIFTED=1 -c "$SOURCES/accounts.c"
    assert_symbols_only "$PWD/accounts.dwo: the file is corrupt or from another build"
}

@test "without its .dwo, a function is not mistaken for the library code inlined in it" {
    for version in 4 5; do
        g++ -O2 -gdwarf-$version -gsplit-dwarf -o inventory "$SOURCES/inventory.cpp"
        rm ./*.dwo
        record_trace ./inventory
        [[ $(get_site 10000) == grow_stock ]]
    done
}

@test "compressed sections are read, and corrupt ones are reported" {
    for format in zlib zstd; do
        gcc -O2 -g -Wl,--build-id,--compress-debug-sections=$format -o accounts "$SOURCES/accounts.c"
        readelf -t accounts | grep -q "${format^^}"
        record_trace ./accounts
        assert_symbolized
        overwrite_section accounts .debug_info 24
        assert_symbols_only "cannot read the DWARF of .*section .debug_info: .*$format"
    done

    build_split "gcc -g"
    objcopy --compress-debug-sections=zstd accounts.dwo
    readelf -t accounts.dwo | grep -q ZSTD
    record_trace ./accounts
    assert_symbolized
}

@test "the alt file of dwz is read in the GNU and DWARF 5 formats, or reported" {
    for flags in "" --dwarf-5; do
        gcc -O2 -g -Wl,--build-id -o accounts "$SOURCES/accounts.c"
        cp accounts second_binary
        dwz $flags -m shared.debug accounts second_binary
        record_trace ./accounts
        assert_symbolized
        install -D shared.debug relocated/any-name
        rm shared.debug
        "$HEAPTAP" symbolize trace.htap
        assert_symbols_only "its dwz file shared.debug was not found; .*--debug-dir"
        assert_symbolized --debug-dir relocated
    done
}

@test "a debug file from another build is reported" {
    gcc -O2 -g -Wl,--build-id -DSHIFTED=1 -o accounts.debug "$SOURCES/accounts.c"
    gcc -O2 -Wl,--build-id -o accounts "$SOURCES/accounts.c"
    objcopy --add-gnu-debuglink=accounts.debug accounts
    record_trace ./accounts
    assert_symbols_only "its debug file $PWD/accounts.debug is from another build"
}

@test "MiniDebugInfo names the functions of a stripped program" {
    gcc -O2 -Wl,--build-id -o accounts "$SOURCES/accounts.c"
    objcopy --only-keep-debug accounts symbols
    xz symbols
    objcopy --strip-all --add-section .gnu_debugdata=symbols.xz accounts
    record_trace ./accounts
    [[ $(get_stack 1000) == *";main;post_entry 1000" && ! -s errors ]]
    overwrite_section accounts .gnu_debugdata 100
    [[ $(get_stack 1000) == *";accounts+0x"* ]]
    grep "$PWD/accounts: section .gnu_debugdata is not an xz-compressed ELF file" errors
}

@test "a program with no build id is symbolized under faketime" {
    gcc -O2 -g -Wl,--build-id=none -o accounts "$SOURCES/accounts.c"
    record_trace ./accounts
    [[ $(faketime 2001-01-01 "$HEAPTAP" export --format folded trace.htap) == *";new_entry 1000"* ]]
}

@test "a program that the loader starts by a relative path is found" {
    mkdir bundle
    gcc -O2 -g -o bundle/accounts "$SOURCES/accounts.c"
    local loader
    loader=$(readelf -l bundle/accounts | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    (cd bundle && run_traced 1 ../trace.htap "$loader" ./accounts >/dev/null)
    assert_symbolized
}

@test "a library that is loaded by a relative path or a descriptor is found after chdir" {
    build_plugin
    for mode in plain fd; do
        record_trace ./loader $mode ./plugin.so
        assert_source_line 5001 plugin.cpp fill_table
        [[ ! -s errors ]]
    done
}

@test "a deleted or memfd library has its exported names, and gains lines from a copy" {
    for test_case in memfd:gnu unlink-before:sysv unlink-after:gnu; do
        echo "$test_case"
        build_plugin -Wl,--build-id,--hash-style="${test_case#*:}"
        install -D plugin.so copies/plugin.so
        local directory
        directory=$(mktemp -d -p /tmp)
        mv plugin.so "$directory"
        record_trace ./loader "${test_case%:*}" "$directory/plugin.so"
        rm -r "$directory"
        [[ $(get_stack 5001) == *";run_plugin;plugin_start;first::fill_table 5001" ]]
        grep "cannot symbolize .*plugin.* beyond the names stored in the trace.*--debug-dir" errors
        "$HEAPTAP" symbolize trace.htap
        assert_source_line 5001 plugin.cpp fill_table --debug-dir copies
    done
}

@test "memfd libraries with one name and no build id are distinct modules" {
    build_plugin -Wl,--build-id=none
    g++ -shared -fPIC -Wl,--build-id=none -DSECOND -o second.so "$SOURCES/plugin.cpp"
    record_trace ./loader memfd "$PWD/plugin.so" "$PWD/second.so"
    [[ $(get_site 5001) == first::fill_table && $(get_site 5002) == other::fill_table ]]
}

@test "live mode and HEAPTAP_FILTER keep the names of a memfd library" {
    build_plugin
    HEAPTAP_MODE=live record_trace ./loader memfd plugin.so
    [[ $(get_site 5001) == first::fill_table ]]
    HEAPTAP_FILTER='--require first::fill_table' record_trace ./loader memfd plugin.so
    [[ $(get_site 5001) == first::fill_table ]]
}
