/* The viewer's HTTP server. It listens on loopback and requires the random token in its URL. */
#pragma once
#include "tool/viewer/session/session.h"

struct server;

/* Starts serving on background threads. Port 0 selects any free port. */
struct server *server_start(struct viewer_session *session, uint16_t port, struct error *error);
void server_stop(struct server *server);

const char *server_get_url(const struct server *server);
/* Returns a single-use URL that redirects to server_get_url. It is passed to the browser, whose
 * command line every user of the machine can read. */
const char *server_get_launch_url(const struct server *server);
