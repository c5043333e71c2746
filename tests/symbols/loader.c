/* Usage: loader MODE LIBRARY... Loads each library as MODE says, leaves the working directory, and
 * calls the library's plugin_start. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static int run_plugin(const char *mode, const char *path) {
    char descriptor_path[64];
    int descriptor = strstr(mode, "fd") ? open(path, O_RDONLY) : -1;
    if (strcmp(mode, "memfd") == 0) {
        int copy = memfd_create("plugin", 0);
        if (sendfile(copy, descriptor, NULL, 1 << 24) <= 0)
            return 1;
        descriptor = copy;
    }
    snprintf(descriptor_path, sizeof descriptor_path, "/proc/self/fd/%d", descriptor);
    void *library = dlopen(descriptor < 0 ? path : descriptor_path, RTLD_NOW);
    if (!library || (strcmp(mode, "unlink-before") == 0 && unlink(path) != 0) || chdir("/") != 0)
        return 1;
    ((void (*)(void))dlsym(library, "plugin_start"))();
    return strcmp(mode, "unlink-after") == 0 && (dlclose(library) != 0 || unlink(path) != 0);
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++)
        if (run_plugin(argv[1], argv[i]) != 0)
            return 1;
    return 0;
}
