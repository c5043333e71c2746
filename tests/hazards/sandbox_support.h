/* For the hazard programs that install seccomp filters, or reach the kernel without libc. */
#pragma once
#include "../programs/raw_syscall.h"
#include "hazard_support.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define OTHERWISE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON(name, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), OTHERWISE(action)
#define ALLOW(name) ON(name, SECCOMP_RET_ALLOW)
#define KILL_ON(name) ON(name, SECCOMP_RET_KILL_PROCESS)

SUPPORT_FUNCTION void install_filter(struct sock_filter *rules, int count) {
    struct sock_fprog program = {(unsigned short)count, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

/* Whether every thread of the process has the same line for `label` in its status. */
SUPPORT_FUNCTION int do_threads_share_status(const char *label) {
    char command[256];
    snprintf(command, sizeof command,
             "test $(grep -h ^%s /proc/%d/task/*/status | sort -u | wc -l) = 1", label, getpid());
    char *arguments[] = {"sh", "-c", command, NULL};
    pid_t pid = vfork();
    if (pid == 0) {
        execve("/bin/sh", arguments, (char *[]){"PATH=/usr/bin:/bin", NULL});
        _exit(127);
    }
    return wait_for_child(pid) == 0;
}
