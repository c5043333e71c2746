/* System calls by which the application restricts itself: credentials, namespaces and seccomp. */
#pragma once

struct system_call {
    long number, arguments[6];
};
/* Makes the application's call, and reports failure as libc does. */
typedef long system_caller(const struct system_call *);

/* Whether the call must go through sandbox_make_call. */
bool is_sandbox_syscall(long number);
long sandbox_make_call(const struct system_call *call, system_caller *caller);

#define DISABLE_TRACING_VARIABLE "HEAPTAP_ONLY=/"
/* Whether heaptap could run in a new image, which inherits the filters but cannot read them. */
bool sandbox_allows_start(void);
