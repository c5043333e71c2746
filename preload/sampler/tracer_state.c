#include "preload/sampler/tracer_state.h"

#include "runtime/base/raw_syscall.h"

void tracer_stop(void) {
    tracer.state = TRACER_OFF;
    *tracer.generation = 0;
}

bool tracer_owns_process(void) {
    fork_detect_child();
    return tracer.state == TRACER_RUNNING && RAW_SYSCALL(getpid) == tracer.pid;
}
