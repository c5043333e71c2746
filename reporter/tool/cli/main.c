/* Dispatches to a command, and does the setup and error reporting that all commands share. */
#include "tool/cli/commands/help.h"
#include "tool/cli/framework/catalog.h"
#include "tool/control/remote.h"
#include "tool/support/procfs.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool matches_option(const char *argument, const char *long_form, const char *short_form) {
    return strcmp(argument, long_form) == 0 || strcmp(argument, short_form) == 0;
}

/* Occupies closed standard descriptors, so that a file we open does not become stdout or stderr.
 * Writes to the placeholder fail, and O_CLOEXEC closes it again for a child program. */
static void reserve_standard_descriptors(void) {
    int descriptor;
    do
        descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    close(descriptor);
}

/* `heaptap report 4242` fails with ENOENT; if 4242 is a running process, gives a better hint. */
static void explain_pid_as_input(const struct invocation *invocation, struct error *error) {
    for (size_t i = 0; i < invocation->operand_count; i++) {
        const char *argument = invocation->operands[i];
        struct error not_found;
        pid_t pid;
        if (!remote_parse_pid(argument, &pid, &not_found) ||
            !task_is_alive(procfs_read_status(pid, pid)))
            continue;
        error_set(&not_found, "%s: %s", argument, strerror(ENOENT));
        if (strcmp(error->text, not_found.text) == 0)
            error_set(error,
                      "%d is a running process, not a file; 'heaptap snapshot %d' writes a file to "
                      "read, and 'heaptap top %d' watches it",
                      pid, pid, pid);
    }
}

static bool run_command(const struct command *command, char **arguments, size_t count,
                        int *exit_status, struct error *error) {
    /* Exit silently on a closed pipe, even if our parent ignores SIGPIPE. */
    if (!command->wraps_program)
        signal(SIGPIPE, SIG_DFL);
    struct invocation invocation;
    bool succeeded = invocation_parse(&invocation, command, arguments, count, error) ||
                     invocation.help_requested;
    if (invocation.help_requested)
        help_print_command(stdout, command);
    else if (succeeded && !(succeeded = command->run(&invocation, error)))
        explain_pid_as_input(&invocation, error);
    *exit_status = invocation.exit_status;
    invocation_free(&invocation);
    return succeeded;
}

static bool dispatch_command(char **arguments, size_t count, int *exit_status,
                             struct error *error) {
    if (count == 0) {
        help_print_overview(stderr);
        return false;
    }
    if (matches_option(arguments[0], "--version", "-V") || strcmp(arguments[0], "version") == 0) {
        puts("heaptap " HEAPTAP_VERSION);
        return true;
    }
    const char *name = matches_option(arguments[0], "--help", "-h") ? "help" : arguments[0];
    const struct command *command = catalog_find_command(name, error);
    if (command)
        return run_command(command, arguments + 1, count - 1, exit_status, error);
    if (access(name, F_OK) == 0)
        error_set(error,
                  "'%.200s' is not a command; 'heaptap run PROGRAM' traces a program, and "
                  "'heaptap report FILE' reads a trace",
                  name);
    return false;
}

/* With its default allocator, jansson silently omits values when allocation fails. */
static void *allocate_or_exit(size_t bytes) {
    return memory_resize(nullptr, bytes);
}

int main(int argc, char **argv) {
    reserve_standard_descriptors();
    json_set_alloc_funcs(allocate_or_exit, memory_free);
    /* One write per message, so that it is not interleaved with the traced program's stderr. */
    setvbuf(stderr, nullptr, _IOLBF, BUFSIZ);

    struct error error = {""};
    int exit_status = STATUS_OK;
    bool succeeded =
        dispatch_command(argv + 1, argc > 1 ? (size_t)argc - 1 : 0, &exit_status, &error);
    terminal_show_progress("", 1);
    errno = EIO;
    if (succeeded && (fflush(stdout) != 0 || ferror(stdout)))
        succeeded = error_set(&error, "cannot write the output: %s", strerror(errno));
    if (!succeeded && error.text[0])
        print_notice("%s", error.text);
    return succeeded ? exit_status : STATUS_BAD_INPUT;
}