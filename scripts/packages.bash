# The Debian packages that heaptap needs, and installing those that are missing.
# PACKAGE=COMMAND is not needed when COMMAND is on the PATH, wherever it came from.
# FIRST|SECOND is a package whose name differs between Debian releases.
# shellcheck shell=bash disable=SC2034

LIBRARY_PACKAGES=(
    libc6-dev zlib1g-dev libdeflate-dev libdw-dev libdebuginfod-dev libiberty-dev
    libjansson-dev "libmsgpack-c-dev|libmsgpack-dev" libprotobuf-c-dev libmicrohttpd-dev
    libncurses-dev liblzma-dev libzstd-dev
)

BUILD_PACKAGES=(
    "clang-22=$(scripts/compiler 2>/dev/null)"
    make pkgconf=pkg-config protobuf-c-compiler libcurl4-openssl-dev=curl-config libzydis-dev
    "${LIBRARY_PACKAGES[@]}"
)

TEST_PACKAGES=(
    # Frameworks and linters
    libcmocka-dev bats clang-format-22 clang-tidy-22 shellcheck flake8 ca-certificates
    libc6-dev-arm64-cross
    # Compilers and their tools
    gcc=gcc "g++=g++" gfortran=gfortran musl-tools clang-22 libclang-rt-22-dev dwz binutils xz-utils llvm-22 rustc=rustc golang-go=go
    # Programs to trace, and allocators to trace them on
    sbcl guile-3.0 luajit fakeroot faketime default-jdk-headless=javac
    python3 libpython3-dev python3-greenlet python3-pandas sqlite3 jq perl git
    redis-server redis-tools libjemalloc-dev libmimalloc-dev libgoogle-perftools-dev
    "libtcmalloc-minimal4t64|libtcmalloc-minimal4" nginx nodejs=node
    # Reference implementations to compare with, and the tests' tools
    valgrind chromium=chromium firefox-esr=firefox-esr tmux zsh man-db dpkg-dev libcap2-bin procps
    curl strace
)

# Tests start their own, on loopback.
SERVICES=(redis-server nginx)

is_installed() {
    [[ $1 == *=* ]] && command -v "${1#*=}" >/dev/null && return
    local names
    IFS='|' read -ra names <<<"${1%=*}"
    [[ $(dpkg-query --show --showformat '${db:Status-Status} ' "${names[@]}" 2>/dev/null) =~ (^| )installed ]]
}

# Prints each argument; of FIRST|SECOND, FIRST if apt knows it and SECOND otherwise.
resolve_alternatives() {
    local package
    for package in "$@"; do
        if [[ $package == *'|'* && $(apt-cache show "${package%|*}" 2>/dev/null) ]]; then
            echo "${package%|*}"
        else
            echo "${package#*|}"
        fi
    done
}

# Only Debian's security suite has clang 22, and debootstrap leaves that out. Prints a directory of
# apt sources that adds it, from the same mirror; the system's own are not changed.
create_security_sources() {
    local directory mirror codename
    directory=$(mktemp -d)
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    cp -r /etc/apt/sources.list.d/. "$directory"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' | head -n 1)
    echo "deb ${mirror%/}-security $codename-security main" >"$directory/security.list"
    echo "$directory"
}

# Runs as root, in a shell of its own. Debian starts a server as it installs it, and again at every
# boot, unless told otherwise.
install_without_services() {
    local policy=/usr/sbin/policy-rc.d service new_services=() sources=() packages
    for service in $1; do
        [[ -e /etc/init.d/$service ]] || new_services+=("$service")
    done
    shift
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod 755 $policy
    fi
    apt-get update -qq || echo "Some package lists could not be updated; continuing with the cached ones."
    if [[ $* == *-22* ]] && ! apt-cache show clang-22 &>/dev/null; then
        echo "Installing clang 22 from Debian's security suite."
        sources=(-o "Dir::Etc::SourceParts=$(create_security_sources)")
        apt-get "${sources[@]}" update -qq
    fi
    mapfile -t packages < <(resolve_alternatives "$@")
    DEBIAN_FRONTEND=noninteractive apt-get "${sources[@]}" install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 "${packages[@]}" >/dev/null || return
    for service in "${new_services[@]}"; do
        [[ ! -e /etc/init.d/$service ]] || /usr/sbin/update-rc.d "$service" disable
    done
}

install_missing() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian, so nothing is installed for you. Needed: ${*%=*}"
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        is_installed "$package" || missing+=("${package%=*}")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        as_root=(sudo)
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing, and there is no sudo. As root, run:" >&2
            echo "  apt-get install --no-install-recommends $(resolve_alternatives "${missing[@]}" | xargs)" >&2
            return 1
        fi
    fi
    echo "Installing these Debian packages${as_root[*]:+ with sudo}, which may take a few minutes:"
    echo "${missing[*]}" | fold -s -w 96 | sed 's/^/  /'
    "${as_root[@]}" bash -c "$(declare -f resolve_alternatives create_security_sources \
        install_without_services)
        install_without_services \"\$@\"" \
        install "${SERVICES[*]}" "${missing[@]}"
}
