/* For each system call number in turn, a child installs a filter that kills on that call only, and
 * executes this program again. Prints the numbers for which the new image did not finish. */
#include <heaptap.h>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SYSCALL_NUMBER_LIMIT = 470 };

static void exec_with_filter(const char *program, unsigned number) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0)
        execl(program, program, "child", NULL);
    _exit(1);
}

int main(int argument_count, char **arguments) {
    if (argument_count > 1) {
        free(malloc(100));
        heaptap_snapshot();
        return 0;
    }
    for (unsigned number = 0; number < SYSCALL_NUMBER_LIMIT; number++) {
        pid_t child = fork();
        if (child == 0)
            exec_with_filter(arguments[0], number);
        int status = -1;
        waitpid(child, &status, 0);
        if (status != 0)
            dprintf(1, "%u\n", number);
    }
    return 0;
}
