/* `leak_suite [regress] [abort]`: vendor_init loses a table of 800 bytes, and the 100 entries of
 * 300 bytes that create_entry allocated for it. With "regress", parse_header loses 200 bytes. With
 * "abort", the process then dies without a graph. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define NOINLINE __attribute__((noinline, noclone))

void **volatile table;
void *volatile header;

NOINLINE static void vendor_init(void) {
    table = calloc(100, sizeof *table);
}

NOINLINE static void create_entry(int index) {
    table[index] = malloc(300);
}

NOINLINE static void parse_header(void) {
    header = malloc(200);
    header = NULL;
}

NOINLINE static void clear_stack(void) {
    char buffer[32768];
    explicit_bzero(buffer, sizeof buffer);
}

int main(int count, char **arguments) {
    vendor_init();
    for (int i = 0; i < 100; i++)
        create_entry(i);
    table = NULL;
    if (count > 1)
        parse_header();
    if (strcmp(arguments[count - 1], "abort") == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){});
        abort();
    }
    clear_stack();
}
