/* `heaptap push`: sends snapshots to Pyroscope (docs/fleet.md). */
#include "tool/cli/framework/command.h"
#include "tool/push/uploader.h"

enum { DEFAULT_RETRIES_WITH_ONCE = 6 };

static bool run_push(struct invocation *invocation, struct error *error) {
    bool once = invocation_get_value(invocation, "once") != nullptr;
    struct upload_options options = {
        .directory = invocation->operands[0],
        .state_directory = invocation_get_value(invocation, "state"),
        .once = once,
        .max_retries = once ? DEFAULT_RETRIES_WITH_ONCE : UINT64_MAX,
        .query = &invocation->query,
        .input = invocation_get_input_options(invocation),
        .server = {.url = invocation_get_value(invocation, "url"),
                   .service = invocation_get_value(invocation, "service"),
                   .tenant = invocation_get_value(invocation, "tenant"),
                   .credentials_path = invocation_get_value(invocation, "credentials")},
    };
    const char *label, *frames = invocation_get_value(invocation, "frames");
    if (frames && !query_set_option(&invocation->query, "frames", frames, error))
        return false;
    for (size_t i = 0; (label = invocation_get_value_at(invocation, "label", i)); i++)
        array_push(&options.server.labels, label);
    bool succeeded = invocation_parse_count(invocation, "retries", &options.max_retries, error) &&
                     uploader_run(&options, error);
    array_free(&options.server.labels);
    return succeeded;
}

static const struct command push = {
    .name = "push",
    .order = 140,
    .operands = "DIRECTORY",
    .summary = "Send snapshots to Pyroscope as they appear",
    .description =
        "Watches DIRECTORY and posts each snapshot to Grafana Pyroscope as pprof: the live memory, "
        "and the allocations since the previous snapshot. It retries while the server is "
        "unavailable, and records confirmed uploads so that a restart sends nothing twice.\n"
        "Credentials are USER:PASSWORD or a bearer token, in a file or in PYROSCOPE_CREDENTIALS.",
    .examples = {"heaptap push /var/lib/heaptap --url http://localhost:4040",
                 "heaptap push traces --url https://profiles.example.com "
                 "--credentials token --label region=eu"},
    .options =
        {{"url", 0, "URL", "Server address"},
         {"service", 0, "NAME", "Service name (default: the program's name)"},
         {"label", 0, "NAME=VALUE", "Label to add to host and pid; repeatable"},
         {"frames", 0, "KIND", "Which frames to send of stacks that mix a script's and native code",
          "all native script"},
         {"tenant", 0, "ID", "Tenant id (default: PYROSCOPE_TENANT_ID)"},
         {"credentials", 0, "FILE", "Read the credentials from this file"},
         {"state", 0, "DIRECTORY",
          "Where to store the upload state (default: .heaptap-push in the watched directory)"},
         {"once", 0, nullptr, "Send the existing snapshots and exit"},
         {"retries", 0, "N",
          "Maximum retries per snapshot (default: 6; 70 in an outage, without --once)"}},
    .groups = OPTIONS_SYMBOLS,
    .run = run_push,
};
REGISTER(command, push);
