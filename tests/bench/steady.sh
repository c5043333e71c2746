#!/usr/bin/env bash
# Prints the RSS and trace size of a steady-state program in live mode, each minute for ten minutes.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

# Replaces a few of 50,000 records at a time, some of them on a short-lived thread.
cat >steady.py <<'END'
import json, random, threading, time
records = [None] * 50000
def replace(count):
    for _ in range(count):
        records[random.randrange(len(records))] = json.loads('{"text": "%s"}' % ("x" * random.randrange(2000)))
replace(400000)
while True:
    replace(100)
    worker = threading.Thread(target=replace, args=(20,))
    worker.start()
    worker.join()
    time.sleep(0.05)
END

rates=(64K 1)
pids=()
for rate in "${rates[@]}"; do
    PYTHONMALLOC=malloc MALLOC_ARENA_MAX=1 HEAPTAP_MODE=live HEAPTAP_RATE=$rate \
        HEAPTAP_OUTPUT=$rate.htap LD_PRELOAD=$library /usr/bin/python3 steady.py &
    pids+=($!)
done
for minute in 1 2 3 4 5 6 7 8 9 10; do
    sleep 60
    for i in "${!rates[@]}"; do
        echo "minute $minute, rate ${rates[i]}: RSS $(ps -o rss= -p "${pids[i]}") KiB," \
            "file $(stat -c %s "${rates[i]}.htap") bytes"
    done
done
