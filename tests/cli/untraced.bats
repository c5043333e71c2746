#!/usr/bin/env bats
# A descendant that cannot be traced runs as it would without heaptap, and the report names it.
# shellcheck disable=SC2016
load common

# build_child NAME COMPILER [FLAG...]: a program that prints its LD_PRELOAD and exits with 7.
build_child() {
    command -v "$2" >/dev/null || skip "no $2"
    "${@:2}" -o "$1" -x c - <<'END'
#include <stdio.h>
#include <stdlib.h>
int main(void) { const char *list = getenv("LD_PRELOAD"); puts(list ? list : "unset"); return 7; }
END
}

# build_loader PATH VERSION: a loader that defines only that glibc version, and exits with 7.
build_loader() {
    echo "$2 {};" >version.map
    printf '.globl _start\n_start: mov $60, %%eax; mov $7, %%edi; syscall\n' | as -o loader.o
    ld -shared --version-script version.map -e _start -o "$1" loader.o
}

list_untraced() {
    heaptap report --json traces 2>/dev/null | jq -r '.untraced[] | "\(.program) \(.cause) \(.count)"'
}

# assert_untraced "PROGRAM CAUSE" OUTPUT COMMAND...: COMMAND prints only OUTPUT and exits with 7.
assert_untraced() {
    rm -rf traces
    run -7 run_traced 64K "$PWD/traces/" "${@:3}"
    echo "${*:3}: $output; $(list_untraced)"
    [[ $output == "$2" && $(list_untraced) == "$1 1" ]]
}

@test "a musl program runs untraced, by every way of starting it" {
    mkdir -p bin/subdirectory
    build_child bin/child musl-gcc
    for method in execve execv execl execle fexecve execveat syscall syscall_at vfork spawn system popen; do
        assert_untraced 'child musl' unset "$PROGRAMS/starter" "$method" bin/child
    done
    assert_untraced 'child musl' unset env -C bin/subdirectory "$PROGRAMS/starter" spawn_chdir ./child
    touch bin/subdirectory/child # found first, but not executable
    for method in execvp execvpe execlp spawnp small_stack; do
        PATH=$PWD/missing:$PWD/bin/subdirectory:$PWD/bin:$PATH \
            assert_untraced 'child musl' unset "$PROGRAMS/starter" "$method" child
    done
    printf '#! %s -x\n' "$PWD/bin/child" | install /dev/stdin inner
    printf '#!inner\n' | install /dev/stdin script
    assert_untraced 'script (#!child) musl' unset env ./script
    assert_untraced 'ld-musl-x86_64.so.1 musl' unset env /lib/ld-musl-x86_64.so.1 bin/child
}

@test "pidfd_spawn is intercepted where it exists, and is not found where it does not" {
    build_child child musl-gcc
    cat >spawn.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
extern char **environ;
#ifdef PROBE
int pidfd_spawn(void) __attribute__((weak));
int main(void) { return printf("%d %d\n", !!pidfd_spawn, !!dlsym(0, "pidfd_spawnp")) < 0; }
#else
int pidfd_spawn(int *, const char *, void *, void *, char **, char **);
int main(int argc, char **argv) {
    int fd, status;
    return pidfd_spawn(&fd, argv[1], 0, 0, argv + 1, environ) || wait(&status) < 0 ? 1 : WEXITSTATUS(status);
}
#endif
END
    gcc -DPROBE -o probe spawn.c
    [[ $(run_traced 64K probe.htap ./probe) == "$(./probe)" ]]
    if ! gcc -o spawn spawn.c 2>/dev/null; then
        # Stands in for a newer glibc, whose function also passes no other hook.
        echo 'GLIBC_2.39 { pidfd_spawn; };' >version.map
        gcc -shared -fPIC -Wl,--version-script=version.map -o libspawn.so -x c - <<'END'
#include <dlfcn.h>
int pidfd_spawn(int *fd, const char *path, void *actions, void *attributes, char **arguments, char **environment) {
    __typeof__(pidfd_spawn) *spawn = dlsym(dlopen("libc.so.6", RTLD_NOW), "posix_spawn");
    return spawn(fd, path, actions, attributes, arguments, environment);
}
END
        gcc -o spawn spawn.c "$PWD/libspawn.so"
    fi
    assert_untraced 'child musl' unset ./spawn ./child
}

@test "a sanitized program runs untraced, with a shared or a static runtime" {
    local build
    for build in 'gcc -fsanitize='{address,leak,thread} 'gcc -s -fsanitize=address -static-libasan' \
        'gcc -s -fsanitize=leak -static-liblsan' 'clang-22 -fsanitize='{address,memory,thread}; do
        # shellcheck disable=SC2086
        build_child child $build
        # With Debian 13's GCC, a static LeakSanitizer fails even without heaptap.
        [[ $build != *liblsan || $(setarch -R ./child 2>&1) != *'CHECK failed'* ]] || continue
        assert_untraced 'child sanitizer' unset setarch -R ./child
    done
    build_child child gcc -fsanitize=address
    assert_untraced 'ld-linux-x86-64.so.2 sanitizer' unset \
        env /lib64/ld-linux-x86-64.so.2 --argv0 name ./child
    build_child child gcc
    runtime=$(gcc -print-file-name=libasan.so)
    assert_untraced 'child sanitizer' "$runtime" env LD_PRELOAD="$LIBRARY:$runtime" ./child
}

@test "a 32-bit program and one on an older glibc run untraced" {
    build_loader old-loader GLIBC_2.28
    build_child old gcc -Wl,--dynamic-linker="$PWD/old-loader"
    assert_untraced 'old old_glibc' '' env ./old
    printf '.globl _start\n_start: mov $1, %%eax; mov $7, %%ebx; int $0x80\n' | as --32 -o narrow.o
    ld -m elf_i386 -o narrow narrow.o
    ./narrow || (($? == 7)) || skip "the kernel runs no 32-bit programs"
    assert_untraced 'narrow 32_bit' '' env ./narrow
}

@test "only heaptap's entry is removed from LD_PRELOAD, and a static program keeps it" {
    build_child child gcc -fsanitize=leak
    assert_untraced 'child sanitizer' 'libm.so.6 libdl.so.2' \
        env LD_PRELOAD="$LIBRARY:libm.so.6 $LIBRARY libdl.so.2:$LIBRARY" ./child
    for flag in -static -static-pie; do
        build_child child gcc "$flag"
        assert_untraced 'child static' "$LIBRARY" env ./child
    done
}

@test "a program that can be traced is not listed, nor one that did not start" {
    build_child child gcc -fsanitize=undefined
    run -7 run_traced 64K traces/ env /lib64/ld-linux-x86-64.so.2 ./child
    [[ $output == "$LIBRARY" ]]
    build_child busy gcc -static
    run -126 run_traced 64K traces/ sh -c 'exec 5>>busy; ./busy'
    build_child orphan gcc -Wl,--dynamic-linker=/missing
    run -127 run_traced 64K traces/ env ./orphan
    HEAPTAP_ONLY='env' run -7 run_traced 64K traces/ env ./busy
    [[ $(heaptap report --json traces | jq -c '[.untraced, .complete]') == '[[],true]' ]]
}

@test "run and report name each program and its cause" {
    build_child child musl-gcc
    build_child static1 gcc -static
    for index in 2 3 4 5; do ln static1 static$index; done
    run -0 heaptap run -o traces/ sh -c './child; ./child; for name in static?; do ./$name; done; true'
    [[ $output == *'child ran untraced: it is built with musl'* ]]
    run -0 heaptap report traces
    [[ $output == *'static3 ran untraced: it is statically linked'*'same holds for 2 more'* ]]
    [[ $(list_untraced) == 'static1 static 1'*$'static5 static 1\nchild musl 2' ]]
    heaptap report --json traces | jq -e .complete
}

@test "the loader prints nothing after a change of user, root or working directory" {
    share_test_directory
    build_child child gcc
    install -d -m 700 private
    cp "$LIBRARY" private
    LIBRARY=$PWD/private/libheaptap.so
    assert_untraced 'child library_unreadable' unset setpriv --reuid 65534 ./child
    LIBRARY=private/libheaptap.so assert_untraced 'child library_unreadable' unset env -C bin ../child

    # shellcheck disable=SC2046
    cp --parents -t bin /bin/sh $(ldd child /bin/sh | grep -o ' /[^ ]*\|	/[^ ]*')
    cp child bin
    chroot bin /child || (($? == 7)) || skip "needs CAP_SYS_CHROOT"
    assert_untraced 'child library_unreadable' unset chroot bin /child
    assert_untraced 'sh library_unreadable' unset env -C bin "$PROGRAMS/starter" chroot_system /child
    build_loader bin/lib64/ld-linux-x86-64.so.2 GLIBC_2.28
    HEAPTAP_MODE=live assert_untraced 'child old_glibc' '' chroot bin /child
}

@test "a setuid program is named" {
    share_test_directory
    grep -q 'NoNewPrivs:.0' /proc/self/status || skip "no_new_privs is set"
    [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "mounted nosuid"
    build_child child gcc
    install -o 65534 -m 4711 child setuid
    assert_untraced 'setuid setuid' unset env ./setuid
}
