/* A small model server: a long-lived catalog, a growing audit log, short-lived replies, and a
 * temporary buffer that causes the peak.
 *
 *     shop            serves until it is killed, and creates the file "ready" once it does
 *     app             (under that name) serves 500 requests at once, and exits
 *     shop N          serves N requests at once, and exits
 *     shop idle       creates "ready" and waits; prints a line if poll is interrupted
 *     shop jail DIR   like idle, after a chroot to DIR
 */
/* flags: -O0 -Wl,--build-id */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KIB = 1024, CATALOG_PAGES = 64, PAGE_BYTES = 256 * KIB, ENTRY_BYTES = 4 * KIB };

struct entry {
    struct entry *older;
};

void *catalog[CATALOG_PAGES];
struct entry *audit_log;

static void load_catalog(void) {
    for (int i = 0; i < CATALOG_PAGES; i++)
        catalog[i] = calloc(1, PAGE_BYTES);
}

static void import_prices(void) {
    free(calloc(32, KIB * KIB));
}

static void log_event(void) {
    struct entry *entry = calloc(1, ENTRY_BYTES);
    entry->older = audit_log;
    audit_log = entry;
}

static void format_reply(void) {
    for (int i = 0; i < 8; i++)
        free(malloc(16 * KIB));
}

static void handle_order(void) {
    for (int i = 0; i < 3; i++)
        log_event();
    format_reply();
}

static void handle_login(void) {
    log_event();
}

int main(int argc, char **argv) {
    load_catalog();
    import_prices();
    long requests = strcmp(basename(argv[0]), "app") == 0 ? 500 : 0;
    if (argc > 1)
        requests = strtol(argv[1], NULL, 10);
    int directory_fd = open(".", O_PATH);
    if (directory_fd < 0 || (argc > 2 && (chroot(argv[2]) != 0 || chdir("/") != 0)))
        return 1;
    if (requests == 0)
        close(openat(directory_fd, "ready", O_WRONLY | O_CREAT, 0644));
    if (argc > 1 && requests == 0) {
        poll(NULL, 0, -1);
        puts("interrupted");
        return 1;
    }
    for (long served = 0; requests == 0 || served < requests; served++) {
        handle_order();
        handle_login();
        if (requests == 0)
            poll(NULL, 0, 10);
    }
    return 0;
}
