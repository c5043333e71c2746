/* `graph_heap SHAPE MILLIONS`: allocates MILLIONS million blocks of 100 bytes, linked as a list, a
 * tree or a random web. Prints "ready", then for each input line the longest pause in ms since the
 * previous one. It keeps allocating meanwhile, as a server would. */
#include "clock.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <unistd.h>

struct item {
    struct item *links[3];
};

struct item *first_item;

static void build_graph(const char *shape, size_t count) {
    struct item **items = calloc(count, sizeof(struct item *));
    for (size_t i = 0; i < count; i++)
        items[i] = calloc(1, 100);
    for (size_t i = 1; i < count; i++) {
        size_t parent = strcmp(shape, "list") == 0 ? i - 1 : (i - 1) / 2;
        items[parent]->links[i % 2] = items[i];
        if (strcmp(shape, "web") == 0)
            items[i]->links[2] = items[(size_t)random() % count];
    }
    first_item = items[0];
    free(items);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    build_graph(argv[1], (size_t)(strtod(argv[2], NULL) * 1e6));
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (double previous_ms = read_clock_ns(CLOCK_MONOTONIC) / 1e6, max_pause_ms = 0;;) {
        free(malloc(64));
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 1) > 0) {
            if (read(STDIN_FILENO, &(char){0}, 1) <= 0)
                return 0;
            printf("%.1f\n", max_pause_ms);
            max_pause_ms = 0;
        }
        double pause_ms = read_clock_ns(CLOCK_MONOTONIC) / 1e6 - previous_ms;
        max_pause_ms = pause_ms > max_pause_ms ? pause_ms : max_pause_ms;
        previous_ms += pause_ms;
    }
}
