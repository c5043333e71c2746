#include "tool/launcher/program.h"

#include "shared/executable/executable.h"
#include "tool/support/system_call.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum program_traceability program_check_traceability(char *const *arguments, struct error *reason) {
    const char *preload = getenv("LD_PRELOAD");
    struct executable_info info;
    executable_inspect(&(struct executable_request){system_call_invoke, AT_FDCWD,
                                                    .path = arguments[0], .searches_path = true,
                                                    .follows_env = true, arguments,
                                                    preload ? preload : ""},
                       &info);
    if (info.will_fail || !info.cause)
        return PROGRAM_TRACEABLE;
    bool is_privileged = info.cause == UNTRACED_SETUID || info.cause == UNTRACED_SETGID ||
                         info.cause == UNTRACED_CAPABILITIES;
    const char *remedy =
        is_privileged ? "; trace a plain copy of it, as a user with the privileges that it needs"
                      : "";
    error_set(reason, "%s %s%s", info.interpreter[0] ? info.interpreter : arguments[0],
              untraced_cause_texts[info.cause].description,
              info.cause == UNTRACED_STATIC ? "; link it dynamically" : remedy);
    if (info.interpreter[0])
        error_wrap(reason, "it is a script, and its interpreter is the cause");
    return is_privileged || info.cause == UNTRACED_STATIC ? PROGRAM_IGNORES_PRELOAD
                                                          : PROGRAM_INCOMPATIBLE;
}
