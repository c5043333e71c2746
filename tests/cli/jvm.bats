#!/usr/bin/env bats
# Java frames. A JDK is large, so these tests run only where one is installed.
load common

compile_leak() {
    command -v javac || skip "no JDK"
    javac -J-XX:TieredStopAtLevel=1 -d . "$ROOT/tests/runtimes/NativeLeak.java"
}

@test "a leak of direct buffers and Inflaters is attributed to the application's methods" {
    compile_leak
    run_traced 64K t.htap java -Xms256m -Xmx256m NativeLeak
    heaptap report --json t.htap >report.json
    jq -r '.sites[:2][].stack[0] | "\(.function) \(.file):\(.line)"' report.json >actual
    printf '%s\n' "NativeLeak.cacheUpload NativeLeak.java:11" "NativeLeak.openArchive NativeLeak.java:15" | diff - actual
    jq -e '.mapped.managed_heaps | length == 1 and .[0].runtime == "jvm" and (.[0].peak_bytes / 1048576 | . > 256 and . < 400)' report.json
    heaptap report t.htap | tr '\n' ' ' | grep -q "The JVM's heap, classes and code: .* MiB .* Java objects do not come from malloc"

    HEAPTAP_RUNTIMES=none run_traced 64K none.htap java NativeLeak
    run -0 heaptap export --format folded none.htap
    [[ $output == *Java_java_util_zip_Inflater_init* && $output != *NativeLeak* ]]
}

@test "Java stacks equal Thread.getStackTrace under collection, deoptimization and class unloading" {
    command -v javac || skip "no JDK"
    BUILD=$BUILD "$ROOT/tests/stress/java_stacks.py" 2 --max-samples 5000
}

@test "an unknown JVM gets truncated stacks, and the reason" {
    cat >jvm.c <<'END'
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
static int version = 99;
static struct { const char *type, *name, *value_type; long is_static, offset; void *address; }
    fields[2] = {{"Abstract_VM_Version", "_vm_major_version", "int", 1, 0, &version}};
static long types[5];
void *gHotSpotVMStructs = fields, *gHotSpotVMTypes = types;
long gHotSpotVMStructEntryArrayStride = sizeof *fields, gHotSpotVMTypeEntryArrayStride = sizeof types;
int main(void) {
    /* push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret */
    void *code = memcpy(mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "\x55\x48\x89\xe5\xff\xd6\x5d\xc3", 8);
    return !((void *(*)(size_t, void *))code)(1234, malloc);
}
END
    gcc -rdynamic -o jvm jvm.c
    run_traced 1 t.htap ./jvm
    [[ $(heaptap export --format folded --size 1234..1234 t.htap) == '[stack cut];0x'*' 1234' ]]
    run -0 heaptap report t.htap
    [[ $output == *"does not know the structures of its JVM"* ]]
}
