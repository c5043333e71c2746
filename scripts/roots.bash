# shellcheck shell=bash disable=SC2034
# The Debian roots of cross builds and virtual machines. DEBIAN_SUITE selects the release (default:
# this machine's), and ROOTS the directory that keeps them.
source scripts/packages.bash

DEBIAN_SUITE=${DEBIAN_SUITE:-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)}
ROOTS=${ROOTS:-$PWD/build/platforms/roots}

ROOT_PACKAGES=(
    "${LIBRARY_PACKAGES[@]}" libcurl4-openssl-dev libstdc++-12-dev
    libcmocka-dev libjemalloc-dev libmimalloc-dev
    base-files base-passwd libc-bin busybox-static bash dash coreutils sed grep mawk findutils
    diffutils util-linux procps gzip bats strace python3 jq sqlite3
)
# What a root needs besides, to build heaptap in itself.
NATIVE_PACKAGES=(
    make pkgconf protobuf-c-compiler libzydis-dev clang-22 gcc g++ binutils dpkg-dev tar perl valgrind mount
    libgoogle-perftools-dev musl-tools
)
# What this machine needs, to build for aarch64.
CROSS_PACKAGES=(clang-22 lld-22 gcc-aarch64-linux-gnu g++-aarch64-linux-gnu qemu-user dpkg-dev)

# get_debian_architecture ARCH: ARCH is as `uname -m` prints it.
get_debian_architecture() {
    case $1 in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) echo "ARCH is $1; expected x86_64 or aarch64" >&2 && return 2 ;;
    esac
}

# prepare_root ARCH [NAME PACKAGE...]: prints the path of a root, which it creates if necessary.
# Without NAME, the root has heaptap's libraries and the programs that its tests run.
prepare_root() {
    local architecture root packages=("${@:3}")
    architecture=$(get_debian_architecture "$1") || return
    root=$ROOTS/$DEBIAN_SUITE-$architecture${2:+-$2}
    [[ -n ${2:-} ]] || packages=("${ROOT_PACKAGES[@]}")
    # Of FIRST|SECOND, Debian 12 has only SECOND.
    [[ $DEBIAN_SUITE == bookworm ]] && packages=("${packages[@]#*|}") || packages=("${packages[@]%|*}")
    {
        install_missing mmdebstrap && scripts/create-root "$root" "$DEBIAN_SUITE" "$architecture" "${packages[@]}"
    } >&2 && echo "$root"
}
