/* The functions that set a signal's action, which must not reveal or lose the snapshot handler. */
#include "preload/lifecycle/snapshot_signal.h"
#include "runtime/elf/real_functions.h"

EXPORT int sigaction(int signal, const struct sigaction *action, struct sigaction *old) {
    if (REAL(sigaction)(signal, action, old) != 0)
        return -1;
    if (old && snapshot_signal_hide_handler(old->sa_handler) != old->sa_handler)
        *old = (struct sigaction){};
    if (action)
        snapshot_signal_on_action_changed(signal);
    return 0;
}

static sighandler_t finish_handler_change(int signal, sighandler_t old) {
    if (old != SIG_ERR)
        snapshot_signal_on_action_changed(signal);
    return snapshot_signal_hide_handler(old);
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    return finish_handler_change(number, REAL(signal)(number, handler));
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler) {
    return finish_handler_change(number, REAL(sysv_signal)(number, handler));
}

EXPORT sighandler_t sigset(int number, sighandler_t handler) {
    return finish_handler_change(number, REAL(sigset)(number, handler));
}

/* What signal() is in a program compiled for strict ISO C, and its BSD and System V names. */
[[gnu::alias("sysv_signal")]] EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler);
[[gnu::alias("signal")]] EXPORT sighandler_t bsd_signal(int number, sighandler_t handler) __THROW;
[[gnu::alias("signal")]] EXPORT sighandler_t ssignal(int number, sighandler_t handler);
