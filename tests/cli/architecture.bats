#!/usr/bin/env bats
# The rules of docs/architecture.md. Each test checks this tree, and then a copy with a violation.
load common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    mkdir -p copy/tests/cli objects
    cp -r "$ROOT"/{Makefile,docs,include,preload,reporter,scripts} copy
    cp "$ROOT/tests/cli/library_imports.txt" copy/tests/cli
    touch copy/tests/tests.mk
    cp -rs "$(realpath "$BUILD")"/{obj,plain} objects
}

check_tree() {
    python3 "$ROOT/tests/cli/architecture.py" "$1" "$ROOT" "$BUILD"
}

# expect_violation CHECK TEXT: the check fails for the copy, and its output contains TEXT.
expect_violation() {
    run -1 python3 "$ROOT/tests/cli/architecture.py" "$1" copy objects
    [[ $output == *"$2"* ]]
}

# add_source OBJECT_DIRECTORY PATH CODE: adds PATH.c to the copy, and compiles it.
add_source() {
    echo "$3" >"copy/$2.c"
    cc -c -o "objects/$1/$2.o" "copy/$2.c"
}

@test "the library and the command are built from exactly their directories" {
    check_tree sources
    sed -i 's|find_sources,preload reporter/live|find_sources,preload reporter/tool/top|' copy/preload/library.mk
    expect_violation sources "libheaptap.so must not link reporter/tool/top/"
    [[ $output == *"libheaptap.so does not link reporter/live/"* ]]
}

@test "the table lists every directory, and none is too large" {
    check_tree directories
    mkdir copy/reporter/unlisted
    touch copy/reporter/unlisted/{1..25}.c
    expect_violation directories "reporter/unlisted/ is missing"
    [[ $output == *"reporter/unlisted/ has 25 source files"* ]]
}

@test "a directory refers only to symbols of those below it" {
    check_tree calls
    add_source plain reporter/runtime/base/added 'void reporter_wake(void); void call(void) { reporter_wake(); }'
    add_source obj reporter/tool/support/added 'int main(void); int call(void) { return main(); }'
    expect_violation calls "reporter/runtime/base/added.c refers upward to reporter_wake"
    [[ $output == *"reporter/tool/support/added.c refers upward to main"* ]]
}

@test "only preload/hooks exports functions of libc" {
    check_tree exports
    add_source plain preload/lifecycle/added 'int pause(void) { return 0; }'
    expect_violation exports "preload/lifecycle/added.c exports pause"
}

@test "assembly and glibc's private layouts stay in their directories" {
    check_tree platform
    echo '__asm__ volatile("pause"); _thread_db_sizeof_pthread' >copy/preload/sampler/added.h
    expect_violation platform "belongs in reporter/runtime/arch/"
    [[ $output == *"belongs in reporter/runtime/glibc/"* ]]
}

@test "the library imports only listed symbols, and the reporter thread only those that compute" {
    check_tree imports
    add_source plain reporter/live/thread/added 'char *getenv(const char *); char *call(void) { return getenv("A"); }'
    expect_violation imports "reporter/live/thread/added.c imports getenv"
}
