#include "tool/push/pyroscope.h"

#include "tool/support/paths.h"
#include "tool/support/shared_library.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* Pyroscope's default limits for one profile. The tightest on its size is the rate limiter's
     * burst of 2 MiB, which counts the uncompressed profile and its labels. */
    SAMPLE_LIMIT = 16000,
    PROFILE_LIMIT_BYTES = (2 << 20) - (64 << 10),
    CONNECT_TIMEOUT_SECONDS = 10,
    REQUEST_TIMEOUT_SECONDS = 60,
    MAX_SECRET_BYTES = 4096,
    MAX_QUOTED_BYTES = 300,
};

#define LIBCURL(name) LIBRARY_FUNCTION("libcurl.so.4", name)

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
#define SERVICE_CHARACTERS NAME_CHARACTERS "-/"
#define VALUE_DELIMITERS ",{}"

struct pyroscope {
    const struct pyroscope_options *options;
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers;
    char secret[MAX_SECRET_BYTES], encoded_secret[MAX_SECRET_BYTES * 2];
    char *body;
    size_t body_length;
    /* Large enough to detect a secret that starts within the quoted prefix. */
    char response[MAX_SECRET_BYTES * 3];
    size_t response_length;
};

static bool has_control_character(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            return true;
    return false;
}

static void add_header(struct pyroscope *client, const char *prefix, const char *value) {
    char *line = string_format("%s%s", prefix, value);
    client->headers = LIBCURL(curl_slist_append)(client->headers, line);
    memory_free(line);
}

static bool has_part(CURLU *url, CURLUPart part_id) {
    char *part = nullptr;
    bool present = LIBCURL(curl_url_get)(url, part_id, &part, 0) == CURLUE_OK;
    LIBCURL(curl_free)(part);
    return present;
}

static void append_ingest_path(CURLU *url) {
    char *base = nullptr;
    LIBCURL(curl_url_get)(url, CURLUPART_PATH, &base, 0);
    for (size_t length = strlen(base); length > 0 && base[length - 1] == '/';)
        base[--length] = '\0';
    char *path =
        string_format("%.*s/ingest", (int)string_length_without_suffix(base, "/ingest"), base);
    LIBCURL(curl_url_set)(url, CURLUPART_PATH, path, 0);
    memory_free(path);
    LIBCURL(curl_free)(base);
}

static bool parse_url(struct pyroscope *client, struct error *error) {
    const char *text = client->options->url;
    if (!text || (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0))
        return error_set(error, "push requires --url with an http:// or https:// address, such as "
                                "http://localhost:4040");
    CURLUcode code = LIBCURL(curl_url_set)(client->url, CURLUPART_URL, text, 0);
    if (code != CURLUE_OK)
        return error_set(error, "--url: %s", LIBCURL(curl_url_strerror)(code));
    if (has_part(client->url, CURLUPART_USER))
        return error_set(error, "--url contains credentials, which other users can read in the "
                                "process list; use --credentials FILE or PYROSCOPE_CREDENTIALS");
    if (has_part(client->url, CURLUPART_QUERY))
        return error_set(error, "--url must not have a query string; use --service and --label");
    append_ingest_path(client->url);
    return true;
}

/* Errors omit `path`, which may be the secret itself, given by mistake. */
static bool read_secret_file(const char *path, char *text, size_t capacity, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cannot open the --credentials file: %s", strerror(errno));
    size_t length = fread(text, 1, capacity - 1, file);
    text[length] = 0;
    fclose(file);
    return (length > 0 && strlen(text) == length) ||
           error_set(error, "the --credentials file is empty, or is not UTF-8 text");
}

static bool read_credentials(struct pyroscope *client, struct error *error) {
    const char *path = client->options->credentials_path;
    const char *text = getenv("PYROSCOPE_CREDENTIALS");
    char contents[MAX_SECRET_BYTES + 8] = "";
    if (path && !read_secret_file(path, contents, sizeof contents, error))
        return false;
    if (path)
        text = contents + (strncmp(contents, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    if (!text || !*text)
        return true;
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\r\n", text[length - 1]))
        length--;
    if (length < MAX_SECRET_BYTES)
        memcpy(client->secret, text, length);
    if (!client->secret[0] || has_control_character(client->secret))
        return error_set(
            error, "credentials must be one line of less than 4 KiB: USER:PASSWORD, or a token");
    b64_ntop((const unsigned char *)client->secret, length, client->encoded_secret,
             sizeof client->encoded_secret);
    if (strchr(client->secret, ':'))
        add_header(client, "Authorization: Basic ", client->encoded_secret);
    else
        add_header(client, "Authorization: Bearer ", client->secret);
    return true;
}

static bool read_tenant(struct pyroscope *client, struct error *error) {
    const char *tenant =
        client->options->tenant ? client->options->tenant : getenv("PYROSCOPE_TENANT_ID");
    if (!tenant || !*tenant)
        return true;
    if (has_control_character(tenant))
        return error_set(error, "the tenant id contains a control character");
    add_header(client, "X-Scope-OrgID: ", tenant);
    return true;
}

/* The series syntax has no escapes, so values that it cannot represent are rejected. */
static bool check_labels(const struct pyroscope_options *options, struct error *error) {
    const char *service = options->service;
    if (service && (!*service || service[strspn(service, SERVICE_CHARACTERS)]))
        return error_set(
            error, "--service '%s': Pyroscope accepts only letters, digits and _ . - /", service);
    for (size_t i = 0; i < options->labels.count; i++) {
        const char *label = options->labels.items[i];
        size_t length = strspn(label, NAME_CHARACTERS);
        if (length == 0 || label[length] != '=' || !label[length + 1] ||
            strncmp(label, "__", 2) == 0)
            return error_set(error,
                             "--label '%s': expected NAME=VALUE, such as region=eu-west; NAME "
                             "consists of letters, digits, _ and ., and must not start with __",
                             label);
        if (strpbrk(label, VALUE_DELIMITERS))
            return error_set(error,
                             "--label '%s': Pyroscope accepts no comma or brace in a value; repeat "
                             "--label for several labels",
                             label);
    }
    return true;
}

static size_t store_response(const char *bytes, size_t item_size, size_t length, void *context) {
    struct pyroscope *client = context;
    size_t stored = MIN(length, sizeof client->response - 1 - client->response_length);
    memcpy(client->response + client->response_length, bytes, stored);
    client->response_length += stored;
    return item_size * length;
}

struct pyroscope *pyroscope_new(const struct pyroscope_options *options, struct error *error) {
    LIBCURL(curl_global_init)(CURL_GLOBAL_DEFAULT);
    struct pyroscope *client = memory_allocate(sizeof *client);
    client->options = options;
    client->curl = LIBCURL(curl_easy_init)();
    client->url = LIBCURL(curl_url)();
    if (!parse_url(client, error) || !check_labels(options, error) ||
        !read_credentials(client, error) || !read_tenant(client, error)) {
        pyroscope_free(client);
        return nullptr;
    }
    add_header(client, "Content-Type: ", "application/octet-stream");
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_HTTPHEADER, client->headers);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_USERAGENT, "heaptap/" HEAPTAP_VERSION);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_TIMEOUT, (long)REQUEST_TIMEOUT_SECONDS);
    /* If a reused connection closes without a response, libcurl silently repeats the request. */
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_FORBID_REUSE, 1L);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_WRITEFUNCTION, store_response);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_WRITEDATA, client);
    return client;
}

void pyroscope_free(struct pyroscope *client) {
    LIBCURL(curl_easy_cleanup)(client->curl);
    LIBCURL(curl_url_cleanup)(client->url);
    LIBCURL(curl_slist_free_all)(client->headers);
    free(client->body);
    memory_free(client);
    LIBCURL(curl_global_cleanup)();
}

/* Appends `name`, with '_' for each byte that is invalid in a series. */
static void append_name(byte_array *series, const char *name) {
    for (const char *cursor = *name ? name : "unknown"; *cursor; cursor++)
        array_push(series, strchr(SERVICE_CHARACTERS, *cursor) ? (unsigned char)*cursor : '_');
}

static void append_string(byte_array *series, const char *text) {
    byte_array_append(series, text, strlen(text));
}

/* The server keeps the last of duplicate labels, so --label values follow the built-in ones. */
static void set_query(struct pyroscope *client, const struct pprof *pprof,
                      const struct process *process) {
    char text[96];
    snprintf(text, sizeof text, "format=pprof&spyName=heaptap&from=%" PRIu64 "&until=%" PRIu64,
             (pprof->time_ns - pprof->duration_ns) / 1000000000, pprof->time_ns / 1000000000);
    LIBCURL(curl_url_set)(client->url, CURLUPART_QUERY, text, 0);

    const char *service = client->options->service;
    byte_array series = {};
    append_string(&series, "name=");
    append_name(&series, service ? service : model_get_string(pprof->model, process->program));
    append_string(&series, "{host=");
    append_name(&series, model_get_string(pprof->model, process->hostname));
    snprintf(text, sizeof text, ",pid=%u", process->pid);
    append_string(&series, text);
    for (size_t i = 0; i < client->options->labels.count; i++) {
        append_string(&series, ",");
        append_string(&series, client->options->labels.items[i]);
    }
    byte_array_append(&series, "}", sizeof "}");
    LIBCURL(curl_url_set)(client->url, CURLUPART_QUERY, (const char *)series.items,
                          CURLU_APPENDQUERY | CURLU_URLENCODE);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_CURLU, client->url);
    array_free(&series);
}

static double get_largest_share(const struct pprof_sample *sample, const double *totals) {
    double share = 0;
    for (int metric = 0; metric < METRIC_COUNT; metric++)
        if (totals[metric] > 0)
            share = fmax(share, sample->values[metric] / totals[metric]);
    return share;
}

static int compare_shares(const void *left, const void *right, void *totals) {
    double first = get_largest_share(left, totals), second = get_largest_share(right, totals);
    return (first < second) - (first > second);
}

/* Sorts the samples by descending share, and drops those whose values are all zero. */
static void rank_samples(struct pprof *pprof) {
    double totals[METRIC_COUNT] = {};
    for (size_t i = 0; i < pprof->samples.count; i++)
        for (int metric = 0; metric < METRIC_COUNT; metric++)
            totals[metric] +=
                pprof->metrics & 1U << metric ? pprof->samples.items[i].values[metric] : 0;
    if (pprof->samples.count > 0)
        qsort_r(pprof->samples.items, pprof->samples.count, sizeof(struct pprof_sample),
                compare_shares, totals);
    while (pprof->samples.count > 0 &&
           get_largest_share(&pprof->samples.items[pprof->samples.count - 1], totals) == 0)
        pprof->samples.count--;
}

static void merge_smallest_samples(struct pprof *pprof, size_t count) {
    struct pprof_sample *merged = &pprof->samples.items[count - 1];
    merged->stack = pprof_intern_label_stack(pprof->model, "[smaller stacks]");
    for (; pprof->samples.count > count; pprof->samples.count--)
        for (int metric = 0; metric < METRIC_COUNT; metric++)
            merged->values[metric] += pprof->samples.items[pprof->samples.count - 1].values[metric];
}

bool pyroscope_prepare(struct pyroscope *client, struct pprof *pprof, const struct process *process,
                       struct error *error) {
    rank_samples(pprof);
    if (pprof->samples.count > SAMPLE_LIMIT)
        merge_smallest_samples(pprof, SAMPLE_LIMIT);
    byte_array encoded = pprof_encode(pprof);
    while (encoded.count > PROFILE_LIMIT_BYTES && pprof->samples.count > 1) {
        array_free(&encoded);
        merge_smallest_samples(pprof, pprof->samples.count * 2 / 3);
        encoded = pprof_encode(pprof);
    }
    free(client->body);
    client->body = nullptr;
    FILE *body = open_memstream(&client->body, &client->body_length);
    bool written = body ? pprof_write_compressed(&encoded, body, error)
                        : error_set(error, "%s", strerror(errno));
    if (body)
        fclose(body);
    array_free(&encoded);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_POSTFIELDSIZE, (long)client->body_length);
    LIBCURL(curl_easy_setopt)(client->curl, CURLOPT_POSTFIELDS, client->body);
    set_query(client, pprof, process);
    return written;
}

/* Returns the response's first line, or "" if a server or proxy echoed the credentials in it. */
static const char *get_safe_response_text(struct pyroscope *client) {
    client->response[client->response_length] = 0;
    const char *colon = strchr(client->secret, ':');
    const char *password = colon && colon[1] ? colon + 1 : client->secret;
    if (*password &&
        (strstr(client->response, password) || strstr(client->response, client->encoded_secret)))
        return "";
    client->response[strcspn(client->response, "\r\n")] = client->response[MAX_QUOTED_BYTES] = 0;
    return client->response;
}

enum upload_result pyroscope_post(struct pyroscope *client, double *retry_after_seconds,
                                  struct error *error) {
    client->response_length = 0;
    CURLcode code = LIBCURL(curl_easy_perform)(client->curl);
    long status = 0;
    curl_off_t retry_after = 0, sent_bytes = 0;
    LIBCURL(curl_easy_getinfo)(client->curl, CURLINFO_RESPONSE_CODE, &status);
    LIBCURL(curl_easy_getinfo)(client->curl, CURLINFO_RETRY_AFTER, &retry_after);
    LIBCURL(curl_easy_getinfo)(client->curl, CURLINFO_SIZE_UPLOAD_T, &sent_bytes);
    *retry_after_seconds = (double)retry_after;
    if (status >= 200 && status < 300)
        return UPLOAD_CONFIRMED;
    if (status < 200) {
        error_set(error, "%s", LIBCURL(curl_easy_strerror)(code));
        return code == CURLE_PEER_FAILED_VERIFICATION         ? UPLOAD_FATAL
               : sent_bytes < (curl_off_t)client->body_length ? UPLOAD_RETRY
                                                              : UPLOAD_UNKNOWN;
    }
    if (status == 401 || status == 403) {
        error_set(error, "the server returned HTTP %ld; check the credentials and the tenant",
                  status);
        return UPLOAD_FATAL;
    }
    const char *response = get_safe_response_text(client);
    error_set(error, "the server returned HTTP %ld%s%s", status, *response ? ": " : "", response);
    if (status == 429 || status == 500)
        return UPLOAD_REFUSED;
    if (status == 408 || status == 503)
        return UPLOAD_RETRY;
    /* A gateway, or Pyroscope's distributor, stopped waiting for the component behind it. */
    if (status > 500 || (status == 422 && strstr(response, "deadline_exceeded")))
        return UPLOAD_UNKNOWN;
    if (status == 400 || status == 413 || status == 422)
        return UPLOAD_REJECTED;
    error_wrap(error, "--url is not a Pyroscope endpoint");
    return UPLOAD_FATAL;
}
