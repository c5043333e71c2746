#include "tool/attach/process/glibc.h"

#include "shared/executable/executable.h"

#include <pthread.h>
#include <string.h>

enum { MAX_LOADER_STATE_BYTES = 16 * 1024, MAX_LOCK_DEPTH = 1000 };

bool target_glibc_find(struct target_glibc *glibc, const struct module_list *modules,
                       struct error *error) {
    if (!module_find_symbol(modules->libc, "_dl_find_object", nullptr) &&
        !module_find_symbol(modules->loader, "_dl_find_object", nullptr))
        return error_set(error, "it %s", untraced_cause_texts[UNTRACED_OLD_GLIBC].description);
    GElf_Sym errno_symbol, dlerror_symbol, loader_symbol;
    uintptr_t ignored;
    const struct {
        Dwfl_Module *module;
        const char *name;
        uintptr_t *address;
        GElf_Sym *symbol;
    } imports[] = {
        {modules->libc, "__errno_location", &glibc->errno_location},
        {modules->libc, "mmap", &glibc->mmap},
        {modules->libc, "munmap", &glibc->munmap},
        {modules->libc, "memfd_create", &glibc->memfd_create},
        {modules->libc, "close", &glibc->close},
        {modules->libc, "dlopen", &glibc->dlopen},
        {modules->libc, "dlsym", &glibc->dlsym},
        {modules->libc, "dlerror", &glibc->dlerror},
        {modules->libc, "errno", &ignored, &errno_symbol},
        {modules->libc, "__libc_dlerror_result", &ignored, &dlerror_symbol},
        {modules->loader, "_rtld_global", &glibc->loader_state, &loader_symbol},
    };
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        if (!(*imports[i].address =
                  module_find_symbol(imports[i].module, imports[i].name, imports[i].symbol)))
            return error_set(error,
                             "its glibc has no symbol %s; restart the program with 'heaptap run'",
                             imports[i].name);
    glibc->dlerror_state_offset = (intptr_t)(dlerror_symbol.st_value - errno_symbol.st_value);
    glibc->loader_state_bytes = loader_symbol.st_size;
    return true;
}

/* The locks are recursive mutexes, whose offsets differ between versions. No other field of the
 * loader's state looks like one that is locked. */
bool target_glibc_is_loader_locked(const struct target_glibc *glibc, const struct target *target) {
    unsigned char state[MAX_LOADER_STATE_BYTES];
    size_t length =
        glibc->loader_state_bytes < sizeof state ? glibc->loader_state_bytes : sizeof state;
    if (!target_read(target, glibc->loader_state, state, length))
        return true;
    for (size_t offset = 0; offset + sizeof(pthread_mutex_t) <= length; offset += sizeof(void *)) {
        struct __pthread_mutex_s mutex;
        memcpy(&mutex, state + offset, sizeof mutex);
        if (mutex.__kind == PTHREAD_MUTEX_RECURSIVE && (mutex.__lock == 1 || mutex.__lock == 2) &&
            mutex.__count > 0 && mutex.__count < MAX_LOCK_DEPTH && mutex.__owner > 0)
            return true;
    }
    return false;
}
