#!/usr/bin/env bats
# The Debian package in BUILD, which was built against the libraries of SYSROOT.
load ../cli/common

@test "the package has its root's architecture, and depends on the root's own packages" {
    local package=("$BUILD"/heaptap_*.deb)
    [[ $SYSROOT == *-$(dpkg-deb --field "${package[0]}" Architecture)* ]]
    dpkg-deb --field "${package[0]}" Depends | tr , '\n' | tee dependencies
    grep -qw libc6 dependencies
    grep -q libdw1 dependencies
    run -1 grep -vwFf "$SYSROOT/DEBIAN/packages" dependencies
}
