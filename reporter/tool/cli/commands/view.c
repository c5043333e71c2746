/* `heaptap view`: serves the viewer until it is interrupted. */
#include "tool/cli/framework/command.h"
#include "tool/support/terminal.h"
#include "tool/viewer/server.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void open_browser(const struct server *server) {
    char *browser = getenv("BROWSER");
    if (!browser || !*browser) {
        /* With no desktop, xdg-open would start a text browser, which cannot run the page. */
        if (!getenv("DISPLAY") && !getenv("WAYLAND_DISPLAY"))
            return;
        browser = "xdg-open";
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        posix_spawn_file_actions_addopen(&actions, descriptor, "/dev/null", O_RDWR, 0);
    /* Start a new session, so that the Ctrl-C that stops us does not close the browser. */
    posix_spawnattr_t attributes;
    sigset_t empty_set;
    sigemptyset(&empty_set);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &empty_set);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    char *arguments[] = {browser, (char *)server_get_launch_url(server), nullptr};
    pid_t child;
    int error_number = posix_spawnp(&child, browser, &actions, &attributes, arguments, environ);
    if (error_number)
        print_notice("cannot run %s: %s; open the URL yourself", browser, strerror(error_number));
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
}

static bool parse_port(const char *text, uint16_t *port, struct error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    *port = (uint16_t)number;
    return (end != text && !*end && number == *port) ||
           error_set(error, "--port: invalid port '%.200s'; expected a number like 8080", text);
}

/* Builds the initial view while the browser starts. Fails if the inputs do not support the
 * query. */
static bool load_initial_view(struct viewer_session *session, struct error *error) {
    struct viewer_view view;
    bool succeeded = viewer_session_acquire_view(
        session, viewer_session_get_initial_parameters(session), true, &view, error);
    viewer_session_release_view(&view);
    return succeeded;
}

static bool serve_session(struct invocation *invocation, struct viewer_session *session,
                          struct error *error) {
    const char *port_text = invocation_get_value(invocation, "port");
    uint16_t port = 0;
    if (port_text && !parse_port(port_text, &port, error))
        return false;
    /* Block the signals while the server's threads start, so that they inherit the mask. This
     * thread keeps the default action while it reads, so that Ctrl-C does not wait for a long
     * replay. */
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
    struct server *server = server_start(session, port, error);
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
    if (!server)
        return false;
    puts(server_get_url(server));
    fflush(stdout);
    if (!invocation_get_value(invocation, "no-browser"))
        open_browser(server);
    bool succeeded = load_initial_view(session, error);
    if (succeeded) {
        pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
        print_notice("the viewer runs until you press Ctrl-C");
        sigwait(&stop_signals, &(int){});
        pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
    }
    server_stop(server);
    return succeeded;
}

/* Adds the merged inputs, each input if there are several, and `base`. Returns the last index. */
static size_t add_datasets(struct viewer_session *session, const struct invocation *invocation,
                           char *const *base) {
    viewer_session_add_dataset(session,
                               &(struct dataset){invocation->operands, invocation->operand_count});
    size_t separate_count = invocation->operand_count > 1 ? invocation->operand_count : 0;
    for (size_t i = 0; i < separate_count; i++)
        viewer_session_add_dataset(session, &(struct dataset){&invocation->operands[i], 1});
    bool base_is_column = *base && !separate_count && strcmp(*base, invocation->operands[0]) == 0;
    if (*base)
        viewer_session_add_dataset(session, &(struct dataset){base, 1, base_is_column});
    return separate_count + (*base != nullptr);
}

static bool run_view(struct invocation *invocation, struct error *error) {
    struct parameter_list initial = {};
    for (size_t i = 0; i < query_option_count; i++) {
        const char *name = query_options[i].name, *value;
        for (size_t k = 0; (value = invocation_get_value_at(invocation, name, k)); k++)
            parameters_add(&initial, name, value);
    }
    struct input_options options = invocation_get_input_options(invocation);
    struct viewer_session *session = viewer_session_new(&options, &initial);
    char *base = (char *)invocation_get_value(invocation, "base");
    size_t last_index = add_datasets(session, invocation, &base);
    char base_index[24];
    snprintf(base_index, sizeof base_index, "%zu", last_index);
    if (base)
        parameters_add(&initial, "base", base_index);
    bool served = viewer_session_open_dataset(session, 0, error) &&
                  (!base || viewer_session_open_dataset(session, last_index, error)) &&
                  serve_session(invocation, session, error);
    viewer_session_free(session);
    parameters_free(&initial);
    return served;
}

static const struct command view = {
    .name = "view",
    .order = 50,
    .operands = "INPUT...",
    .summary = "Explore traces in a browser",
    .description =
        "Serves a page with the findings, a timeline, a flame graph, tables and all filters, and "
        "prints its URL. It accepts only local connections, and only with that URL. Filters on the "
        "command line are the page's initial filters.\n"
        "Multiple inputs are merged; the page can also show one of them, or compare two.",
    .examples = {"heaptap view heaptap.server.4242.htap", "heaptap view --base old.htap new.htap",
                 "heaptap view --no-browser --port 8080 traces/"},
    .options = {{"base", 0, "OLD", "Show what changed since this input"},
                {"port", 0, "PORT", "Listen on this port of 127.0.0.1 (default: any free port)"},
                {"no-browser", 0, nullptr, "Only print the URL"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_view,
};
REGISTER(command, view);
