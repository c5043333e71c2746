#!/usr/bin/env bats
# Real programs give the same output at rate 4K as untraced, and complete traces that name them.
# Java and PostgreSQL are large, so they are tried only where they are installed.
load common

# assert_same_output_when_traced COMMAND...: runs it untraced, then traced into traces/.
assert_same_output_when_traced() {
    "$@" >expected 2>&1 3>&-
    run_traced 4K "$PWD/traces/" "$@" >actual 2>&1 3>&-
    diff expected actual
    [ -s expected ]
}

# assert_programs_traced PROGRAM...: nothing was lost, and each of them allocated.
assert_programs_traced() {
    heaptap report --json --by process --top 1000 traces >report.json
    jq -e '.complete and .lost_events == 0 and .peak.bytes > 0' report.json
    for program in "$@"; do
        jq -e --arg name "$program" 'any(.sites[]; (.name | contains($name)) and .allocated.bytes > 0)' report.json
    done
}

find_free_port() {
    /usr/bin/python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

@test "bash, with pipelines, traps and a job that is killed" {
    cat >script <<'END'
trap 'echo caught' USR1
kill -USR1 $$
for i in 1 2 3; do echo "$(seq "$i" 2000 | sort -r | sed -n 1p)"; done
(yes; echo "yes $?" >&2) | head -n 1 >/dev/null
{ sh -c 'kill -TERM $$' & wait $!; } 2>/dev/null; echo $?
trap -p
END
    assert_same_output_when_traced bash script
    assert_programs_traced bash sort
}

@test "git, and make -j2 with gcc" {
    cp "$ROOT"/tests/workloads/churn.c one.c
    sed 's/main/other/' one.c >two.c
    assert_same_output_when_traced bash -c 'rm -rf r *.o; make -s -j2 one.o two.o CFLAGS=-O2 && git init -q r && cp *.[co] r &&
        cd r && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a && git gc -q &&
        git rev-parse HEAD^{tree}'
    assert_programs_traced make cc1 git
}

@test "python with multiprocessing" {
    cat >pool.py <<'END'
import gc, multiprocessing, subprocess
def work(n):
    return len([str(i) * 600 for i in range(n)])
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(work, range(1000, 1020))))
            pool.close()
            pool.join()
    print(subprocess.run(["echo", "child"], capture_output=True).stdout, flush=True)
    del pool
    gc.collect()
    multiprocessing.resource_tracker._resource_tracker._stop()
END
    assert_same_output_when_traced /usr/bin/python3 pool.py
    assert_programs_traced python3
}

@test "node, with a worker and a child" {
    assert_same_output_when_traced node -e '
        const { Worker } = require("worker_threads");
        const kept = Array.from({ length: 300 }, () => Buffer.alloc(100000, 1));
        console.log(require("zlib").gzipSync(Buffer.concat(kept)).length > 0, String(require("child_process").execSync("echo hi")));
        new Worker("require(\"worker_threads\").parentPort.postMessage(6 * 7)", { eval: true }).on("message", console.log);'
    assert_programs_traced node
    jq -e '.peak.bytes > 30000000' report.json
}

@test "java" {
    command -v javac || skip "no JDK"
    cat >Main.java <<'END'
public class Main {
    static int depth(int n) { return depth(n + 1) + 1; }
    public static void main(String[] arguments) {
        System.out.println(java.util.stream.IntStream.range(0, 300000).parallel().mapToObj(i -> "n" + i).distinct().count());
        try { depth(0); } catch (StackOverflowError e) { System.out.println("overflow"); }
    }
}
END
    assert_same_output_when_traced java Main.java
    assert_programs_traced java
}

@test "nginx, with workers and a reload" {
    local port
    port=$(find_free_port)
    cat >nginx.conf <<END
worker_processes 2; pid nginx.pid; error_log error.log; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server { listen 127.0.0.1:$port; return 200 "served\n"; }
}
END
    cat >session <<END
nginx() { /usr/sbin/nginx -p "$PWD" -e error.log -c nginx.conf "\$@"; }
send_requests() { for _ in {1..20}; do exec 5<>/dev/tcp/127.0.0.1/$port; printf 'GET /\r\n' >&5; read -r -u 5 line; echo "\$line"; done; }
# Waits until there are two workers, neither of which is among the pids in the argument.
wait_for_workers() {
    local old_pids=" \$1 "
    for _ in {1..1500}; do
        read -ra workers <"/proc/\$master/task/\$master/children"
        [[ \${#workers[@]} == 2 && \$old_pids != *" \${workers[0]} "* && \$old_pids != *" \${workers[1]} "* ]] && return
        sleep 0.02
    done
    echo "timed out waiting for workers; found \${workers[*]}"
}
nginx && send_requests
master=\$(cat nginx.pid)
wait_for_workers ''
nginx -s reload && wait_for_workers "\${workers[*]}" && send_requests
nginx -s quit
while [[ \$(cat /proc/"\$master"/stat 2>/dev/null) == *") "[RSD]* ]]; do sleep 0.02; done
! grep -v notice error.log
END
    assert_same_output_when_traced bash session
    assert_programs_traced nginx
    # The launcher, the master, four workers and two signallers.
    [ "$(find traces -name 'heaptap.nginx.*' | wc -l)" -eq 8 ]
}

@test "postgres" {
    local bin home as_user=()
    bin=$(compgen -G '/usr/lib/postgresql/*/bin' | tail -n 1)
    [ -x "$bin/initdb" ] || skip "no PostgreSQL server"
    home=$(mktemp -d)
    cp "$LIBRARY" "$home"
    chmod 777 "$home"
    cd "$home"
    mkdir -m 777 traces
    ((EUID != 0)) || as_user=(setpriv --reuid nobody --regid 65534 --clear-groups)
    "${as_user[@]}" "$bin/initdb" --no-sync -D data -U tester >/dev/null
    LIBRARY=$home/libheaptap.so assert_same_output_when_traced "${as_user[@]}" bash -c "
        $bin/pg_ctl -s -w -D data -l log -o '-F -h 127.0.0.1 -k $home -p ${port:=$(find_free_port)}' start
        $bin/psql -h 127.0.0.1 -p $port -U tester postgres -c 'select count(distinct md5(i::text)) from generate_series(1, 50000) i'
        server=\$(head -n 1 data/postmaster.pid)
        $bin/pg_ctl -s -w -D data stop
        while grep -qs '^State:.[RSD]' /proc/\$server/status; do sleep 0.02; done"
    assert_programs_traced postgres psql
    rm -r "$home"
}

@test "sbcl, whose collector stops threads by signal" {
    command -v sbcl || skip "no SBCL"
    assert_same_output_when_traced sbcl --noinform --non-interactive --no-userinit --load "$ROOT/tests/runtimes/collector.lisp"
    assert_programs_traced sbcl
}

@test "guile, whose collector stops threads by signal" {
    command -v guile || skip "no Guile"
    assert_same_output_when_traced guile --no-auto-compile "$ROOT/tests/runtimes/collector.scm"
    assert_programs_traced guile
}

@test "luajit, which calls malloc from generated code" {
    command -v luajit || skip "no LuaJIT"
    assert_same_output_when_traced luajit "$ROOT/tests/runtimes/compiled.lua"
    assert_programs_traced luajit
}

@test "go with cgo, which has its own signal stacks and exits by a raw system call" {
    GOCACHE=$BUILD/go-cache CGO_ENABLED=1 go build -o cgo "$ROOT/tests/runtimes/cgo.go"
    assert_same_output_when_traced ./cgo
    assert_programs_traced cgo
}

@test "fakeroot, which also replaces stat" {
    command -v fakeroot || skip "no fakeroot"
    assert_same_output_when_traced fakeroot sh -c 'touch file; chown 5:6 file; stat -c %u:%g file; find file -printf %U'
    [[ $(<actual) == $'5:6\n5' ]]
}

@test "chromium, whose zygote requires a single thread" {
    local sandbox=()
    ((EUID != 0)) || sandbox=(--no-sandbox)
    unshare --net --map-current-user true || skip "needs a network namespace"
    echo '<p id=answer></p><script>answer.textContent = 6 * 7</script>' >page.html
    HOME=$PWD run -0 run_traced 64K "$PWD/traces/" timeout 180 unshare --net --map-current-user \
        chromium "${sandbox[@]}" --headless --disable-gpu --dump-dom "file://$PWD/page.html" 3>&-
    [[ $output == *'<p id="answer">42</p>'* ]]
}

@test "valgrind, which warns about invalid system calls" {
    assert_same_output_when_traced valgrind -q --tool=none sort "$BATS_TEST_FILENAME"
    HEAPTAP_GRAPH=1 run -0 run_traced 4K graph/ valgrind -q --tool=none true
}

@test "unshare, after tracing has failed" {
    unshare --user true || skip "needs user namespaces"
    # The child cannot create its trace, which stops tracing; its reporter thread must not remain.
    run_traced 1 "$PWD/traces/" /usr/bin/python3 -c '
import ctypes, os, time
os.rename("traces", "moved")
open("traces", "w").close()
if os.fork() == 0:
    for _ in range(3000):
        blocks = [bytes(1000) for _ in range(1000)]
        if os.path.getsize("messages"):
            break
        time.sleep(0.02)
    print("result", ctypes.CDLL(None).unshare(0x10000000))
else:
    os.wait()' >messages 2>&1
    [[ $(<messages) == *'cannot create'*'result 0'* ]]
}
