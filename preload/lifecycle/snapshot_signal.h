/* Handles the snapshot signal while its action is SIG_DFL. The program's own action takes
 * precedence, and it reads back what it set. heaptap handles no other signal. */
#pragma once
#include <signal.h>

void snapshot_signal_install(void);
/* Restores the default action, unless the program has set its own. */
void snapshot_signal_uninstall(void);
/* The program has just set the action of `signal`. */
void snapshot_signal_on_action_changed(int signal);
/* Returns what the program is to see in place of a handler that the kernel reported. */
sighandler_t snapshot_signal_hide_handler(sighandler_t handler);
