/* Usage: exhaust_memory COUNT_FILE. Allocates and touches blocks of 1000 bytes until it is killed,
 * and keeps their count in a mapping of COUNT_FILE. Only for the guest of scripts/test-oom. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argument_count, char **arguments) {
    int descriptor = argument_count == 2 ? open(arguments[1], O_RDWR | O_CREAT, 0600) : -1;
    if (descriptor < 0 || ftruncate(descriptor, sizeof(uint64_t)) != 0)
        return 2;
    volatile uint64_t *count =
        mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    /* Locked, so that updating it never waits for the disk. */
    if (count == MAP_FAILED || mlock((void *)count, sizeof *count) != 0)
        return 2;
    for (char *block; (block = malloc(1000));) {
        ++*count;
        memset(block, 1, 1000);
    }
    return 1;
}
