/* Prints each argument, and the base name of the module that contains the symbol's address. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        Dl_info module;
        void *address = dlsym(RTLD_DEFAULT, names[i]);
        printf("%s %s\n", names[i],
               address && dladdr(address, &module) ? basename(module.dli_fname) : "undefined");
    }
}
