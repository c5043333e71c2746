/* Changes its own mappings in every way. Each function's comment gives the MiB that it leaves. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define USER __attribute__((noinline, noipa)) static
#define MAP(mib, protection) (char *)mmap(NULL, (mib) * MIB, protection, ANONYMOUS, -1, 0)
enum { MIB = 1 << 20, OPEN = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

USER int whole(void) { /* 32, all resident */
    return *(char *)memset(MAP(32, OPEN), 1, 32 * MIB) != 1;
}

USER int holed(void) { /* 5 */
    char *start = MAP(8, OPEN);
    return munmap(start + MIB, 2 * MIB) | munmap(start + 7 * MIB, MIB);
}

USER int grown(void) { /* 6 */
    return mremap(MAP(2, OPEN), 2 * MIB, 6 * MIB, MREMAP_MAYMOVE) == MAP_FAILED;
}

USER int opened(void) { /* 3 */
    char *start = MAP(64, PROT_NONE);
    return mprotect(start + MIB, 4 * MIB, OPEN) | mprotect(start + MIB, MIB, PROT_NONE);
}

USER int raw(void) { /* 1 */
    long start = syscall(SYS_mmap, NULL, 2 * MIB, OPEN, ANONYMOUS, -1, 0);
    return syscall(SYS_munmap, start, MIB) != 0;
}

USER int
covered(void) { /* 0: a file takes its place, and malloc's mappings are not the program's */
    int file = open("/proc/self/exe", O_RDONLY);
    void *volatile block = malloc(16 * MIB);
    return mmap(MAP(1, OPEN), MIB, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == MAP_FAILED ||
           !block;
}

int main(void) {
    free(malloc(1));
    return whole() | holed() | grown() | opened() | raw() | covered();
}
