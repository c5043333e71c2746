/* Access control, and the three routes: the page, its data, and progress. */
#include "tool/viewer/server.h"

#include "tool/support/shared_library.h"
#include "tool/viewer/page.h"
#include "tool/viewer/responses/response.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MICROHTTPD(name) LIBRARY_FUNCTION("libmicrohttpd.so.12", name)

enum { SECRET_LENGTH = 32, REQUEST_LIMIT_BYTES = 256 * 1024, CONNECTION_LIMIT = 64 };

/* A zoom sends a new request, so frames too narrow for a wide screen can be omitted. */
static const struct response_limits server_limits = {
    .frames = 8000, .rows = 200, .min_fraction = 1.0 / 800};

struct server {
    struct MHD_Daemon *daemon;
    struct viewer_session *session;
    char token[SECRET_LENGTH + 1], launch_token[SECRET_LENGTH + 1];
    atomic_flag launch_token_used;
    char url[80], launch_url[80];
};

static bool generate_secret(char *secret, struct error *error) {
    uint64_t words[2];
    if (getrandom(words, sizeof words, 0) != sizeof words)
        return error_set(error, "cannot get random bytes for the URL: %s", strerror(errno));
    snprintf(secret, SECRET_LENGTH + 1, "%016" PRIx64 "%016" PRIx64, words[0], words[1]);
    return true;
}

/* Returns the part of `path` after "/SECRET", or NULL. The comparison takes constant time. */
static const char *skip_secret(const char *path, const char *secret) {
    if (strlen(path) <= SECRET_LENGTH || path[0] != '/')
        return nullptr;
    int difference = 0;
    for (size_t i = 0; i < SECRET_LENGTH; i++)
        difference |= path[i + 1] ^ secret[i];
    return difference ? nullptr : path + 1 + SECRET_LENGTH;
}

/* Prevents DNS rebinding: a foreign page could read ours through another name for loopback. Any
 * port is accepted, since an SSH tunnel may change it. */
static bool is_local_host(const char *host) {
    size_t length = strcspn(host, ":");
    const char *port = host + length + (host[length] == ':');
    return port[strspn(port, "0123456789")] == '\0' && length == strlen("localhost") &&
           (strncasecmp(host, "localhost", length) == 0 || strncmp(host, "127.0.0.1", length) == 0);
}

/* Takes ownership of `body`, which must come from malloc. */
static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned status,
                                     const char *type, char *body) {
    struct MHD_Response *response =
        body
            ? MICROHTTPD(MHD_create_response_from_buffer)(strlen(body), body, MHD_RESPMEM_MUST_FREE)
            : nullptr;
    if (!response)
        return MHD_NO;
    MICROHTTPD(MHD_add_response_header)(response, "Content-Type", type);
    MICROHTTPD(MHD_add_response_header)(response, "Cache-Control", "no-store");
    MICROHTTPD(MHD_add_response_header)(response, "Referrer-Policy", "no-referrer");
    MICROHTTPD(MHD_add_response_header)(response, "X-Content-Type-Options", "nosniff");
    MICROHTTPD(MHD_add_response_header)(response, "X-Frame-Options", "DENY");
    if (status == MHD_HTTP_SEE_OTHER)
        MICROHTTPD(MHD_add_response_header)(response, "Location", body);
    enum MHD_Result result = MICROHTTPD(MHD_queue_response)(connection, status, response);
    MICROHTTPD(MHD_destroy_response)(response);
    return result;
}

static enum MHD_Result send_text(struct MHD_Connection *connection, unsigned status,
                                 const char *text) {
    return send_response(connection, status, "text/plain; charset=utf-8", strdup(text));
}

static enum MHD_Result send_json(struct MHD_Connection *connection, unsigned status,
                                 json_t *value) {
    char *body = json_dumps(value, ENCODE_FLAGS);
    json_decref(value);
    return send_response(connection, status, "application/json", body);
}

static enum MHD_Result send_page(struct MHD_Connection *connection) {
    char *body = nullptr;
    size_t length;
    FILE *out = open_memstream(&body, &length);
    if (!out)
        return MHD_NO;
    page_write_start(out);
    page_write_end(out);
    fclose(out);
    return send_response(connection, MHD_HTTP_OK, "text/html; charset=utf-8", body);
}

static enum MHD_Result add_parameter(void *parameters, enum MHD_ValueKind, const char *name,
                                     const char *value) {
    parameters_add(parameters, name, value ? value : "");
    return MHD_YES;
}

static enum MHD_Result send_data(struct server *server, struct MHD_Connection *connection) {
    struct parameter_list parameters = {};
    MICROHTTPD(MHD_get_connection_values)(connection, MHD_GET_ARGUMENT_KIND, add_parameter,
                                          &parameters);
    struct error error;
    struct name_table names = name_table_new();
    json_t *result = response_build(server->session, &parameters, server_limits, &names, &error);
    json_object_set(result, "names", names.entries);
    name_table_free(&names);
    parameters_free(&parameters);
    return result ? send_json(connection, MHD_HTTP_OK, result)
                  : send_json(connection, MHD_HTTP_BAD_REQUEST, encode_error(&error));
}

static enum MHD_Result handle_request(void *context, struct MHD_Connection *connection,
                                      const char *path, const char *method, const char *,
                                      const char *, size_t *, void **) {
    struct server *server = context;
    const char *host = MICROHTTPD(MHD_lookup_connection_value)(connection, MHD_HEADER_KIND, "Host");
    if (!host || !is_local_host(host))
        return send_text(connection, MHD_HTTP_FORBIDDEN,
                         "The Host header must be 127.0.0.1 or localhost.\n");
    if (skip_secret(path, server->launch_token) &&
        !atomic_flag_test_and_set(&server->launch_token_used))
        return send_text(connection, MHD_HTTP_SEE_OTHER, server->url);
    const char *route = skip_secret(path, server->token);
    if (!route)
        return send_text(connection, MHD_HTTP_FORBIDDEN,
                         "Invalid token. Open the complete URL that `heaptap view` printed.\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return send_text(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
                         "The method must be GET or HEAD.\n");
    if (strcmp(route, "") == 0)
        return send_text(connection, MHD_HTTP_SEE_OTHER, server->url);
    if (strcmp(route, "/") == 0)
        return send_page(connection);
    if (strcmp(route, "/answer") == 0)
        return send_data(server, connection);
    if (strcmp(route, "/progress") == 0)
        return send_json(
            connection, MHD_HTTP_OK,
            json_pack("{sf}", "progress", viewer_session_get_progress(server->session)));
    return send_text(connection, MHD_HTTP_NOT_FOUND, "Not found.\n");
}

/* The socket is created here because libmicrohttpd does not report why bind failed. */
static int listen_on_loopback(uint16_t *port, struct error *error) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener >= 0 &&
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, (struct sockaddr *)&address, length) == 0 &&
        listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, (struct sockaddr *)&address, &length) == 0) {
        *port = ntohs(address.sin_port);
        return listener;
    }
    error_set(error, "cannot listen on 127.0.0.1:%u: %s", *port, strerror(errno));
    if (listener >= 0)
        close(listener);
    return -1;
}

static bool start_daemon(struct server *server, uint16_t port, struct error *error) {
    if (!generate_secret(server->token, error) || !generate_secret(server->launch_token, error))
        return false;
    int listener = listen_on_loopback(&port, error);
    if (listener < 0)
        return false;
    snprintf(server->url, sizeof server->url, "http://127.0.0.1:%u/%s/", port, server->token);
    snprintf(server->launch_url, sizeof server->launch_url, "http://127.0.0.1:%u/%s/", port,
             server->launch_token);
    /* One thread per connection, so that progress can be polled while a response is computed. */
    server->daemon = MICROHTTPD(MHD_start_daemon)(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, nullptr,
        nullptr, handle_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_LIMIT_BYTES,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_LIMIT, MHD_OPTION_CONNECTION_TIMEOUT,
        600U, MHD_OPTION_END);
    return server->daemon || error_set(error, "cannot start the server: %s", strerror(errno));
}

struct server *server_start(struct viewer_session *session, uint16_t port, struct error *error) {
    struct server *server = memory_allocate(sizeof *server);
    server->session = session;
    if (start_daemon(server, port, error))
        return server;
    memory_free(server);
    return nullptr;
}

void server_stop(struct server *server) {
    MICROHTTPD(MHD_stop_daemon)(server->daemon);
    memory_free(server);
}

const char *server_get_url(const struct server *server) {
    return server->url;
}

const char *server_get_launch_url(const struct server *server) {
    return server->launch_url;
}
