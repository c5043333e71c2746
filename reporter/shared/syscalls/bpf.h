/* Classic BPF, as seccomp filters use it. */
#pragma once
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>

/* False only for programs that the kernel is certain to reject. */
bool bpf_is_valid(const struct sock_fprog *program);
/* The filter's return value for `call`. Safe on invalid programs too. */
uint32_t bpf_run_program(const struct sock_fprog *program, const struct seccomp_data *call);
/* Whether the filter may return `action`, one of SECCOMP_RET_*, for some call. */
bool bpf_may_return(const struct sock_fprog *program, uint32_t action);
