# shellcheck shell=bash
# Sourced by the scripts that exhaust a virtual machine's memory.
guest=$PWD/build/guest

# run_guest MEMORY_MIB PROGRAM <COMMANDS: runs the shell commands in a directory of the machine's
# disk, with build/programs in PATH and the library in $library. Afterwards the directory's files are
# in $guest/traces.
run_guest() {
    source scripts/packages.bash
    {
        install_missing "${BUILD_PACKAGES[@]}" gcc=gcc jq
        make -s -j"$(nproc)" all "build/programs/$2"
    } </dev/null
    rm -rf "$guest"
    mkdir -p "$guest"
    # shellcheck disable=SC2016
    GUEST_MEMORY_MIB=$1 scripts/run-guest "$(uname -m)" bash -c '
        tree=$PWD library=$PWD/build/libheaptap.so PATH=$PWD/build/programs:$PATH
        mkdir /tmp/traces && cd /tmp/traces
        eval "$0"
        cp -r /tmp/traces "$tree/build/guest"' "$(cat)" >"$guest/console.log"
}
