#!/usr/bin/env bats
# bats file_tags=sanitized
# Which site a block is attributed to, in programs that real compilers build.
load common

# list_sites TRACE EXPRESSION: the expression and the live bytes of each large site, largest first.
list_sites() {
    heaptap report --json "$1" | jq -r "[.sites | sort_by(-.live.bytes)[] |
        select(.live.bytes >= 100000) | \"\($2)=\(.live.bytes)\"] | join(\" \")"
}

# build_static_functions DIRECTORY PADDING NET_BYTES DISK_BYTES FLAGS...: net/util.c and disk/util.c
# each have a static `init`, after the lines of PADDING.
build_static_functions() {
    mkdir -p "$1/net" "$1/disk"
    local source='#include <stdlib.h>\n%bstatic void *init(void) { return malloc(%d); }
void *start_%s(void) { return init(); }\n'
    # shellcheck disable=SC2059
    printf "$source" "$2" "$3" net >"$1/net/util.c"
    # shellcheck disable=SC2059
    printf "$source" "$2" "$4" disk >"$1/disk/util.c"
    echo 'void *start_net(void), *start_disk(void);
        int main(void) { return !start_net() | !start_disk(); }' >"$1/main.c"
    cc "${@:5}" -o "$1/app" "$1/main.c" "$1"/{net,disk}/util.c
    run_traced 1 "$1.htap" "$1/app"
}

@test "static functions with one name are distinct sites, which diff matches across a rebuild" {
    build_static_functions old '' 3000000 2000000 -g
    build_static_functions new '\n\n' 3000000 2500000 -g
    [ "$(list_sites old.htap .name)" = "init=3000000 init=2000000" ]
    run -0 heaptap report old.htap
    [[ $output == *"init (net/util.c:2) < start_net"*"init (disk/util.c:2) < start_disk"* ]]
    run -0 heaptap report --by function old.htap
    [[ $output == *"init (net/util.c:2)"*"init (disk/util.c:2)"* ]]
    heaptap diff --json old.htap new.htap |
        jq -e '.sites | map([.name, .before, .after]) == [["init (disk/util.c:4)", 2000000, 2500000]]'
    heaptap diff --json --by line old.htap new.htap | jq -e '.sites | map(.delta) == [500000]'
}

@test "static functions are distinct sites without debug information" {
    build_static_functions app '' 3000000 2000000
    mv app/net/util.c net.c
    cc -o plain app/main.c net.c app/disk/util.c
    run_traced 1 plain.htap ./plain
    run -0 heaptap report plain.htap
    [[ $output == *"init (net.c) < start_net"*"init (util.c) < start_disk"* ]]
}

@test "overloads are distinct sites, and a function that includes a file is one" {
    echo 'sink = malloc(500000);' >body.inc
    cat >main.cc <<'END'
#include <cstdlib>
void *volatile sink;
void load(int) { sink = malloc(3000000); }
void load(const char *) {
    sink = malloc(1000000);
#include "body.inc"
}
int main() { load(1), load("a"); }
END
    g++ -g -o old main.cc
    sed -i '1a // moved' main.cc
    g++ -g -o new main.cc
    run_traced 1 old.htap ./old
    run_traced 1 new.htap ./new
    [ "$(list_sites old.htap '.stack[0].line')" = "3=3000000 5=1500000" ]
    heaptap diff --json old.htap new.htap | jq -e '.sites == []'
}

@test "a C++ namespace named core is the program's own" {
    cat >main.cc <<'END'
#include <vector>
namespace core::scene {
auto *load_meshes() { return new std::vector<char>(1000000); }
}
int main() { return !core::scene::load_meshes(); }
END
    for flag in -g -g0; do
        g++ "$flag" -o app main.cc
        run_traced 1 "app$flag.htap" ./app
        [ "$(list_sites "app$flag.htap" .name)" = "core::scene::load_meshes=1000024" ]
    done
}

@test "a Fortran intrinsic's result is attributed to its caller" {
    command -v gfortran || skip "needs gfortran"
    cat >solver.f90 <<'END'
subroutine spread_nodes()
  real(8), allocatable, save :: nodes(:), grid(:,:)
  allocate(nodes(1000), source=1d0)
  grid = spread(nodes, 1, 100)
end subroutine
call spread_nodes()
end
END
    for flag in -g -static-libgfortran; do
        gfortran "$flag" -o solver solver.f90
        run_traced 1 "solver$flag.htap" ./solver
        [ "$(list_sites "solver$flag.htap" .name)" = "spread_nodes_=808000" ]
    done
}

@test "a crate from Cargo's registry is skipped, unless it is the program" {
    local registry=$PWD/.cargo/registry/src/index-1949cf8c6b5b557f
    mkdir -p "$registry"/{queue,shop}-1.0.0/src
    echo 'pub fn make() -> Vec<u8> { Vec::with_capacity(1000000) }' >"$registry/queue-1.0.0/src/lib.rs"
    echo 'fn fill() { std::mem::forget(queue::make()); } fn main() { fill(); }' |
        tee main.rs >"$registry/shop-1.0.0/src/main.rs"
    rustc -g --crate-type lib --crate-name queue "$registry/queue-1.0.0/src/lib.rs"
    for source in main.rs "$registry/shop-1.0.0/src/main.rs"; do
        rustc -g --crate-name shop --edition 2021 --extern queue=libqueue.rlib -o app "$source"
        rm -f app.htap
        run_traced 1 app.htap ./app
        [ "$(list_sites app.htap .name)" = "shop::fill=1000000" ]
    done
}
