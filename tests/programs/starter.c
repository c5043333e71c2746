/* usage: starter METHOD PATH [ARGUMENT]. Starts PATH by METHOD, and exits with its status. The
 * methods that end in "p" or "pe" search for it. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-command-processor,bugprone-unsafe-functions,clang-analyzer-*) */
static const char *method;
static char **arguments;

static int is_method(const char *name) {
    return strcmp(method, name) == 0;
}

static int wait_for_child(void) {
    int status = 0;
    return wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 126;
}

static void *exec_on_small_stack(void *unused) {
    volatile char used[4096];
    used[0] = 1;
    execvp(arguments[0], arguments);
    return used[0] ? unused : NULL;
}

static void replace_image(const char *path) {
    if (is_method("execve"))
        execve(path, arguments, environ);
    if (is_method("execv"))
        execv(path, arguments);
    if (is_method("execvp"))
        execvp(path, arguments);
    if (is_method("execvpe"))
        execvpe(path, arguments, environ);
    if (is_method("execl"))
        execl(path, path, arguments[1], NULL);
    if (is_method("execlp"))
        execlp(path, path, arguments[1], NULL);
    if (is_method("execle"))
        execle(path, path, NULL, environ);
    if (is_method("fexecve"))
        fexecve(dup2(open(path, O_PATH), 120), arguments, environ);
    if (is_method("execveat"))
        execveat(open(".", O_PATH), path, arguments, environ, 0);
    if (is_method("syscall"))
        syscall(SYS_execve, path, arguments, environ);
    if (is_method("syscall_at"))
        syscall(SYS_execveat, open(path, O_RDONLY), "", arguments, environ, AT_EMPTY_PATH);
    if (is_method("small_stack")) {
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
        if (pthread_create(&thread, &attributes, exec_on_small_stack, NULL) == 0)
            pthread_join(thread, NULL);
    }
}

static int spawn_child(const char *path) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (is_method("spawn_chdir")) { /* PATH is valid only in the child's directory */
        posix_spawn_file_actions_addclose(&actions, 100);
        posix_spawn_file_actions_addfchdir_np(&actions, open(".", O_PATH));
        posix_spawn_file_actions_addchdir_np(&actions, "..");
        if (chdir("/") != 0)
            return 126;
    }
    int error = (is_method("spawnp") ? posix_spawnp : posix_spawn)(NULL, path, &actions, NULL,
                                                                   arguments, environ);
    return error ? 127 : wait_for_child();
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    method = argv[1];
    arguments = argv + 2;
    if (is_method("chroot_system") && (chroot(".") != 0 || chdir("/") != 0))
        return 126;
    if (is_method("system") || is_method("chroot_system"))
        return WEXITSTATUS(system(argv[2]));
    if (is_method("popen"))
        return WEXITSTATUS(pclose(popen(argv[2], "w")));
    if (strncmp(method, "spawn", strlen("spawn")) == 0)
        return spawn_child(argv[2]);
    if (is_method("vfork")) {
        if (vfork() == 0) {
            execv(argv[2], arguments);
            _exit(127);
        }
        return wait_for_child();
    }
    replace_image(argv[2]);
    return 127;
}
/* NOLINTEND(bugprone-command-processor,bugprone-unsafe-functions,clang-analyzer-*) */
