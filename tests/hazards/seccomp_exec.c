/* The child and the new image inherit a filter that kills the process when it creates a thread. */
#include "sandbox_support.h"

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        LOAD_NUMBER,
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1),
        OTHERWISE(SECCOMP_RET_KILL_PROCESS),
        OTHERWISE(SECCOMP_RET_ALLOW)};
    allocate_and_free(300);
    if (argc > 1) {
        print_text("ok\n");
        return 0;
    }
    install_filter(rules, COUNT_OF(rules));
    pid_t pid = fork();
    if (pid == 0) {
        inject_leak();
        exit(3);
    }
    CHECK(wait_for_child(pid) == 3);
    execl(get_executable_path(), argv[0], "again", (char *)NULL);
    return 1;
}
