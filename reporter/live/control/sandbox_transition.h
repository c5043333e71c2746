/* Makes the reporter thread follow the application's credentials, and stops it during calls that
 * need a single-threaded process. live/control/reporter.h declares the rest. On application
 * threads. */
#pragma once

bool sandbox_transition_is_active(void);
void sandbox_transition_after_fork(void);
