# make install, uninstall, dist and deb.
load common

run_make() {
    make -s -C "$ROOT" BUILD=build "$@"
}

# assert_installation_works PREFIX: that tree traces with a name filter, which needs both libraries, and reports.
assert_installation_works() {
    HOME=$PWD "$1/bin/heaptap" run --rate 1 --filter '--require log_event' -o x.htap "$PROGRAMS/shop" 1
    [[ $("$1/bin/heaptap" report --json x.htap | jq .live.bytes) == 16384 ]]
}

@test "the installed tree is complete, world-readable, and works after a move" {
    (umask 077 && run_make install DESTDIR="$PWD/stage" PREFIX=/opt/heaptap)
    mkdir .cache
    mv stage/opt/heaptap 'moved here'
    for file in include/heaptap.h share/man/man1/heaptap.1 share/doc/heaptap/docs/recipes.md \
        share/bash-completion/completions/heaptap share/zsh/site-functions/_heaptap; do
        [[ -s "moved here/$file" ]]
    done
    [[ -z $(find 'moved here' ! -perm -o+r) ]]
    assert_installation_works "$PWD/moved here"
}

@test "pkg-config finds the header and the library of a moved tree" {
    run_make install PREFIX="$PWD/first"
    mv first second
    export PKG_CONFIG_PATH=$PWD/second/lib/pkgconfig
    [[ "heaptap $(pkg-config --modversion heaptap)" == "$(heaptap --version)" ]]
    [[ $(pkg-config --variable=preload heaptap) -ef second/lib/libheaptap.so ]]
    echo '#include <heaptap.h>' | gcc -fsyntax-only -x c "$(pkg-config --cflags heaptap | xargs)" -
}

@test "uninstall removes what install put there, and nothing else" {
    run_make install PREFIX="$PWD/my prefix"
    touch 'my prefix/bin/other'
    run_make uninstall PREFIX="$PWD/my prefix"
    [[ $(find 'my prefix' -type f -o -name '*heaptap*') == 'my prefix/bin/other' ]]
}

@test "the library alone streams, and links only to libc" {
    cp "$LIBRARY" .
    run -0 bash -c "readelf -d libheaptap.so | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'"
    for needed in "${lines[@]}"; do
        [[ $needed =~ ^(libc|ld-linux-x86-64)\.so ]]
    done
    LIBRARY=$PWD/libheaptap.so run_traced 1 x.htap "$PROGRAMS/shop" 1
    [[ $(heaptap report --json --require log_event x.htap | jq .live.bytes) == 16384 ]]
}

@test "the .deb lists its dependencies, and its contents work" {
    run_make deb
    package=$ROOT/build/heaptap_$(heaptap --version | cut -d ' ' -f 2)_amd64.deb
    [[ $(dpkg-deb --field "$package" Depends) == *libc6*libdw1* ]]
    dpkg-deb --extract "$package" root
    assert_installation_works "$PWD/root/usr"
}

@test "the tarball contains the committed files under one directory" {
    git -C "$ROOT" ls-files --error-unmatch Makefile || skip "not a git checkout"
    run_make dist
    name=$(heaptap --version | tr ' ' -)
    tar -xf "$ROOT/build/$name.tar.gz"
    diff <(cd "$name" && find . ! -type d -printf '%P\n' | sort) \
        <(git -C "$ROOT" ls-files -z | tr '\0' '\n' | sort)
    [[ -x $name/scripts/demo ]]
}
