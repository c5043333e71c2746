#include "tool/support/shared_library.h"

#include "tool/support/terminal.h"

#include <dlfcn.h>
#include <stdlib.h>

void *shared_library_get_function(const char *soname, const char *function) {
    void *library = dlopen(soname, RTLD_LAZY);
    void *address = library ? dlsym(library, function) : nullptr;
    if (address)
        return address;
    print_notice("this command needs %s: %s; install or update its package", soname, dlerror());
    exit(2);
}
