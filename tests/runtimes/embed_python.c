/* Loads libpython with dlopen, and initializes it twice. Each run keeps blocks of a distinct size.
 */
#include <dlfcn.h>
#include <unistd.h>

int main(int, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return 1;
    void (*initialize)(void) = dlsym(library, "Py_Initialize");
    void (*finalize)(void) = dlsym(library, "Py_Finalize");
    int (*run)(const char *) = dlsym(library, "PyRun_SimpleString");
    initialize();
    int status = run("kept = [bytes(300) for _ in range(5000)]");
    finalize();
    initialize();
    _exit(status | run("kept = [bytes(400) for _ in range(5000)]"));
}
