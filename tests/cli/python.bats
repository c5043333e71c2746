#!/usr/bin/env bats
# Python frames. scripts/test installs the oldest and the newest CPython in build/python.
# OTHER_PYTHONS may list more interpreters, separated by spaces.
load common

DEBIAN_PYTHON=/usr/bin/python3
SCRIPT=$ROOT/tests/runtimes/python_stacks.py
export PYTHONDONTWRITEBYTECODE=1

# assert_same_stacks MODE COMMAND...: the stacks that COMMAND's run of SCRIPT records are those of
# sys._getframe. The rate is low enough for the stack id cache, and samples each probe.
assert_same_stacks() {
    local status=0
    rm -rf traces && mkdir traces
    run_traced 8K traces "${@:2}" "$SCRIPT" expected.json "$1" || status=$?
    [[ $status -eq 0 && $1 != kill || $status -eq 137 && $1 == kill ]]
    "$DEBIAN_PYTHON" "$BATS_TEST_DIRNAME/python_stacks_check.py" expected.json traces
}

get_config() {
    "$1" -c 'import sys, sysconfig; print(sysconfig.get_config_var(sys.argv[1]))' "$2"
}

# assert_known_layout PYTHON [CFLAG]: python.c has the offsets in its headers.
assert_known_layout() {
    local row
    row=$("$ROOT/scripts/python-layout" "$(get_config "$1" INCLUDEPY)" "${@:2}")
    grep -F "$row" "$ROOT/preload/languages/python.c"
}

check_interpreter() {
    [[ -x $1 ]] || skip "needs $1, which scripts/test installs with micromamba"
    assert_same_stacks exit "$1"
    assert_known_layout "$1"
}

get_debian_library() {
    echo "$(get_config $DEBIAN_PYTHON LIBDIR)/$(get_config $DEBIAN_PYTHON INSTSONAME)"
}

@test "stacks equal sys._getframe's in Debian's stripped interpreter, with greenlets" {
    check_interpreter $DEBIAN_PYTHON
    jq -e .has_greenlets expected.json
}

@test "stacks equal sys._getframe's in the oldest version" {
    check_interpreter "$ROOT/build/python/3.10/bin/python"
}

@test "stacks equal sys._getframe's in the newest version" {
    check_interpreter "$ROOT/build/python/3.15/bin/python"
    assert_known_layout "$ROOT/build/python/3.15/bin/python" -DPy_GIL_DISABLED
}

@test "stacks equal sys._getframe's in a free-threaded build" {
    check_interpreter "$ROOT/build/python/3.14t/bin/python"
}

@test "stacks equal sys._getframe's in OTHER_PYTHONS" {
    [[ -n ${OTHER_PYTHONS:-} ]] || skip "OTHER_PYTHONS is not set"
    local python
    for python in $OTHER_PYTHONS; do
        echo "$python"
        check_interpreter "$python"
    done
}

@test "names survive SIGKILL, in a libpython that dlopen loaded" {
    cc -o host -x c - <<'C'
#include <dlfcn.h>
int main(int argc, char **argv) {
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    return run(argc - 2, argv + 2);
}
C
    assert_same_stacks kill ./host "$(get_debian_library)" $DEBIAN_PYTHON
}

@test "names survive fork in live mode, in a program that has its own copy of PyCode_Type" {
    cat >host.c <<'C'
extern char PyCode_Type[];
int Py_BytesMain(int, char **);
int main(int argc, char **argv) { return !PyCode_Type[0] + Py_BytesMain(argc - 1, argv + 1); }
C
    cc -fno-pic -no-pie -o host host.c "$(get_debian_library)"
    readelf -rW host | grep 'COPY.*PyCode_Type'
    HEAPTAP_MODE=live assert_same_stacks fork ./host $DEBIAN_PYTHON
}

@test "a thread state's frames belong to the thread that runs it, not to its creator" {
    cat >host.c <<'C'
#include <Python.h>
#include <pthread.h>
static int entered[2];
static void *run_script(void *thread_state) {
    char script[200];
    PyEval_RestoreThread(thread_state);
    sprintf(script, "import os, time\ndef idle(): rows = bytearray(8000000); os.write(%d, b'x'); time.sleep(60)\nidle()", entered[1]);
    PyRun_SimpleString(script);
    return 0;
}
int main(void) {
    pthread_t thread;
    char byte;
    Py_Initialize();
    pipe(entered);
    pthread_create(&thread, 0, run_script, PyEval_SaveThread());
    read(entered[0], &byte, 1);
    _exit(!PyMem_RawCalloc(1, 7000001));
}
C
    cc -w -o host -I"$(get_config $DEBIAN_PYTHON INCLUDEPY)" host.c "$(get_debian_library)"
    run_traced 64K t.htap ./host
    run -0 heaptap export --format folded --size 7000001..7000001 t.htap
    [[ $output == *';main'*' 7000001' && $output != *idle* ]]
    # From 3.12, CPython does not associate a borrowed thread state with its new thread.
    $DEBIAN_PYTHON -c 'import sys; sys.exit(sys.version_info >= (3, 12))' || return 0
    heaptap export --format folded --size 8000000.. t.htap | grep 'run_script;.*idle;'
}

@test "a libpython that is unloaded and loaded again has frames each time" {
    cc -w -o host -x c - <<'C'
#include <dlfcn.h>
#include <stdlib.h>
static void run_script(const char *path, const char *script) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, "Py_Initialize"))();
    ((int (*)(const char *))dlsym(library, "PyRun_SimpleString"))(script);
    ((void (*)(void))dlsym(library, "Py_Finalize"))();
    dlclose(library);
    free(malloc(1000000));
}
int main(int argc, char **argv) {
    run_script(argv[1], "def first(): bytearray(7000000)\nfirst()");
    run_script(argv[1], "def other(): bytearray(7000000)\nother()");
}
C
    run_traced 64K t.htap ./host "$(get_debian_library)"
    run -0 heaptap export --format folded --frames script --metric allocated-bytes --size 7000000.. t.htap
    [[ $output == *'<module>;first 70000'*'<module>;other 70000'* ]]
}

@test "interpreters that reuse each other's addresses and code versions have their own names" {
    local prefix=$ROOT/build/python/3.15 number
    [[ -x $prefix/bin/python ]] || skip "needs $prefix, which scripts/test installs with micromamba"
    # This build has no libpython, so a preloaded constructor embeds the executable's interpreter.
    cat >host.c <<'C'
#include <Python.h>
static void run_script(int number) {
    char script[100];
    sprintf(script, "def f%d(): bytearray(%d000000)\nf%d()", number, number, number);
    PyRun_SimpleString(script);
}
__attribute__((constructor)) static void run_interpreters(void) {
    Py_NoSiteFlag = 1;
    for (int number = 2; number < 6; number++) {
        Py_Initialize();
        run_script(number);
        Py_Finalize();
    }
    Py_Initialize();
    PyThreadState *main_thread = PyThreadState_Get(), *thread;
    for (int number = 6; number < 10; number++) {
        Py_NewInterpreterFromConfig(&thread, &(PyInterpreterConfig){
            .check_multi_interp_extensions = 1, .gil = PyInterpreterConfig_OWN_GIL});
        run_script(number);
        Py_EndInterpreter(thread);
        PyEval_RestoreThread(main_thread);
    }
    _exit(0);
}
C
    cc -w -shared -fPIC -o host.so -I"$prefix/include/python3.15" host.c
    PYTHONHASHSEED=0 PYTHONHOME=$prefix HEAPTAP_OUTPUT=t.htap LD_PRELOAD=$PWD/host.so:$LIBRARY "$prefix/bin/python"
    run -0 heaptap export --format folded --frames script --metric allocated-bytes --size 2000000.. t.htap
    for number in {2..9}; do
        [[ $output == *"<module>;f$number ${number}0000"* ]]
    done
}

@test "--runtimes selects whether there are Python frames" {
    local script=$'def load_rows(): return bytearray(7000000)\nrows = load_rows(); import os; os._exit(0)'
    heaptap run -o with.htap --runtimes 'jvm, Python' -- $DEBIAN_PYTHON -c "$script"
    heaptap export --format folded with.htap | grep '<module>;.*load_rows;'
    heaptap run -o without.htap --runtimes none -- $DEBIAN_PYTHON -c "$script"
    run -0 heaptap export --format folded without.htap
    [[ $output == *_PyEval_EvalFrameDefault* && $output != *load_rows* ]]
    run ! heaptap run --runtimes python,ruby -- true
    [[ $output == *"'ruby' is not a runtime; use all, none, or a list of python,"* ]]
}

# assert_refused REASON DEFINITIONS: a program that exports a mock of CPython with those C
# definitions gets native frames, and a gap whose message has REASON.
assert_refused() {
    cc -w -rdynamic -o mock -x c - <<C
#include <stdlib.h>
$2
void *PyEval_EvalCode(void) { return malloc(7000000); }
void *PyGILState_GetThisThreadState(void) { abort(); }
int Py_IsFinalizing(void) { return 0; }
long PyInterpreterState_GetID(void) { abort(); }
int main(void) { return !PyEval_EvalCode(); }
C
    rm -f t.htap
    run_traced 64K t.htap ./mock
    heaptap export --format folded t.htap | grep 'main;PyEval_EvalCode 7000000'
    heaptap report t.htap 2>&1 | tr -s ' \n' ' ' | grep "mock (pid [0-9]*) has no Python frames: its CPython is $1"
    heaptap report --json t.htap | jq -e '.coverage | .complete and .gaps[0].kind == "missing_script_frames"'
}

@test "an unknown version or build gets native frames and the reason" {
    local code_type='long PyCode_Type[] = {1, 0, 0, 0, 200};'
    assert_refused 'not 3.10 to 3.15' ''
    assert_refused 'not 3.10 to 3.15' "long Py_Version = 0x031000f0; $code_type"
    assert_refused 'a debug, prerelease' "long Py_Version = 0x030d00b1; $code_type"
    assert_refused 'a debug, prerelease' "long Py_Version = 0x030d00f0, _Py_NegativeRefcount; $code_type"
    assert_refused 'a debug, prerelease' "long Py_Version = 0x030e00f0; $code_type"
    run -2 heaptap check --max-peak 1M --require load_rows t.htap
}

@test "names of generated code have a memory limit, which spares other names" {
    cat >generate.py <<'PYTHON'
import os
code = compile("bytes(200_000)", "<generated>", "eval")
for number in range(2500):
    eval(code.replace(co_filename=f"<{number:04000}>"))
def load_rows(): return bytearray(7_000_000)
rows = eval(compile("load_rows()", "<last>", "eval"))
os._exit(0)
PYTHON
    run_traced 16K t.htap $DEBIAN_PYTHON generate.py
    heaptap export --format folded --size 7000000.. t.htap | grep '<module>;.*\[unnamed\];.*load_rows;'
    heaptap report --json t.htap | jq -e '.coverage.gaps[0].message | contains("more function names")'
}

@test "a name keeps its undecodable bytes, and a very long one is abbreviated" {
    cat >names.py <<'PYTHON'
import os
code = compile("bytearray(7_000_000)", os.fsdecode(b"/srv/caf\xe9.py"), "eval")
rows = eval(code.replace(co_qualname="x" * 5000))
os._exit(0)
PYTHON
    run_traced 64K t.htap $DEBIAN_PYTHON names.py
    heaptap report --by file --size 7000000.. t.htap | grep -F 'caf\xe9.py'
    heaptap export --format folded --size 7000000.. t.htap | grep -E ';x{4096}\.\.\.[; ]'
}

@test "finalization waits for daemon threads that are reading their frames" {
    "$ROOT/tests/stress/python_exits" "$LIBRARY" 10 $DEBIAN_PYTHON
}
