#include "tool/launcher/child.h"

#include "shared/core/array.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNALLED = 128 };

/* All signals except those of job control, which must stop us together with the child. */
static sigset_t get_awaited_signals(void) {
    static const int job_control_signals[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    sigset_t set;
    sigfillset(&set);
    for (size_t i = 0; i < COUNT_OF(job_control_signals); i++)
        sigdelset(&set, job_control_signals[i]);
    return set;
}

/* The terminal signals the entire process group, so those need no forwarding, except for SIGHUP,
 * which only the session leader receives. Signals that `child` sent to its group are not sent
 * back. */
static bool should_forward(const siginfo_t *info, pid_t child) {
    if (info->si_code == SI_KERNEL)
        return info->si_signo == SIGALRM || (info->si_signo == SIGHUP && getsid(0) == getpid());
    return info->si_code <= 0 && info->si_pid != child;
}

/* When the child closes a pipe, its reader must get EOF, so we must not keep it open. */
static void release_descriptors(void) {
    closefrom(STDERR_FILENO + 1);
    int null_fd = open("/dev/null", O_RDWR);
    if (null_fd < 0)
        return;
    dup2(null_fd, STDIN_FILENO);
    dup2(null_fd, STDOUT_FILENO);
    close(null_fd);
}

static void start_child(struct child *child, char *const *arguments,
                        const sigset_t *inherited_mask) {
    int errno_pipe[2];
    if (pipe2(errno_pipe, O_CLOEXEC) != 0) {
        child->start_error = errno;
        return;
    }
    /* If SIGCHLD is ignored, the kernel discards the child's exit status. */
    sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);
    child->pid = fork();
    if (child->pid == 0) {
        signal(SIGCHLD, inherited_action);
        sigprocmask(SIG_SETMASK, inherited_mask, nullptr);
        execvp(arguments[0], arguments);
        int error_number = errno;
        _exit(write(errno_pipe[1], &error_number, sizeof error_number) < 0 ? STATUS_CANNOT_RUN : 0);
    }
    int error_number = errno;
    close(errno_pipe[1]);
    if (child->pid < 0 ||
        read(errno_pipe[0], &error_number, sizeof error_number) == sizeof error_number)
        child->start_error = error_number;
    close(errno_pipe[0]);
}

struct child child_run(char *const *arguments) {
    sigset_t awaited = get_awaited_signals();
    sigset_t inherited_mask;
    sigprocmask(SIG_BLOCK, &awaited, &inherited_mask);
    struct child child = {};
    start_child(&child, arguments, &inherited_mask);
    release_descriptors();

    /* As pid 1 of a container we inherit orphans, and must reap those too. */
    for (bool running = child.pid > 0; running;) {
        siginfo_t info;
        if (sigwaitinfo(&awaited, &info) > 0 && should_forward(&info, child.pid))
            kill(child.pid, info.si_signo);
        int status = 0;
        for (pid_t exited_pid; (exited_pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (exited_pid == child.pid) {
                child.wait_status = status;
                running = false;
            }
        }
    }

    /* Discard pending signals, which were meant for the child, and unblock only termination
     * requests: neither SIGPIPE from stderr nor a late snapshot signal may change the exit
     * status. */
    while (sigtimedwait(&awaited, nullptr, &(struct timespec){}) > 0) {
    }
    sigset_t termination_signals;
    sigemptyset(&termination_signals);
    sigaddset(&termination_signals, SIGINT);
    sigaddset(&termination_signals, SIGQUIT);
    sigaddset(&termination_signals, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &termination_signals, nullptr);
    return child;
}

int child_propagate_status(const struct child *child) {
    if (child->start_error)
        return child->start_error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    if (!WIFSIGNALED(child->wait_status))
        return WEXITSTATUS(child->wait_status);
    int signal_number = WTERMSIG(child->wait_status);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); /* our core dump would overwrite the child's */
    signal(signal_number, SIG_DFL);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal_number);
    sigprocmask(SIG_UNBLOCK, &set, nullptr);
    raise(signal_number);
    return STATUS_SIGNALLED + signal_number; /* pid 1 of a container ignores the signal */
}
