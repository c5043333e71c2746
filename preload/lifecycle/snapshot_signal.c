#include "preload/lifecycle/snapshot_signal.h"

#include "live/control/reporter.h"
#include "preload/lifecycle/tracer.h"
#include "runtime/elf/real_functions.h"

#include <errno.h>

static void handle_snapshot_signal(int) {
    if (tracer_owns_process())
        reporter_request_snapshot();
}

void snapshot_signal_install(void) {
    struct sigaction action;
    int signal = tracer.settings.signal;
    if (!signal || real_functions.sigaction(signal, nullptr, &action) != 0 ||
        action.sa_handler != SIG_DFL)
        return;
    /* Without SA_ONSTACK: the program's alternate stack may be too small for a signal frame. */
    action = (struct sigaction){.sa_handler = handle_snapshot_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    real_functions.sigaction(signal, &action, nullptr);
}

void snapshot_signal_uninstall(void) {
    struct sigaction action;
    int signal = tracer.settings.signal;
    if (!signal || real_functions.sigaction(signal, nullptr, &action) != 0 ||
        action.sa_handler != handle_snapshot_signal)
        return;
    /* SIG_IGN discards a pending request, which would otherwise terminate the process. */
    real_functions.sigaction(signal, &(struct sigaction){.sa_handler = SIG_IGN}, nullptr);
    real_functions.sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, nullptr);
}

void snapshot_signal_on_action_changed(int signal) {
    int saved_errno = errno;
    if (signal == tracer.settings.signal && tracer_owns_process())
        snapshot_signal_install();
    errno = saved_errno;
}

sighandler_t snapshot_signal_hide_handler(sighandler_t handler) {
    return handler == handle_snapshot_signal ? SIG_DFL : handler;
}
