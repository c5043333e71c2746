/* Usage: repeated_failures OUTPUT_DIRECTORY. Moves that away, takes two snapshots, and forks. */
#include <heaptap.h>

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argument_count, char **arguments) {
    if (argument_count != 2 || rename(arguments[1], "moved") != 0 || heaptap_snapshot() > 0 ||
        heaptap_snapshot() > 0)
        return 1;
    for (int i = 0; i < 2; i++) {
        if (fork() == 0) {
            free(malloc(100));
            exit(0);
        }
        wait(NULL);
    }
    return 0;
}
