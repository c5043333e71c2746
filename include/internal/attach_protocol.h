/* How `heaptap attach` starts tracing in a running process.
 *
 * The command makes one thread of the process call dlopen(library, ATTACH_DLOPEN_FLAGS), then dlsym
 * for ATTACH_ENTRY_POINT, then that function. Loading alone changes nothing in the process. The
 * library is never unloaded. If the process already has a copy, preloaded or from an earlier
 * attachment, the command must call that copy's entry point; a second copy refuses.
 *
 * The calling thread must hold no lock of libc, the loader or the allocator, and needs
 * ATTACH_STACK_BYTES of stack. The other threads must keep running. The entry point preserves errno
 * and the signal mask. When it returns ATTACH_STARTED, the trace file exists and every later
 * allocation is sampled.
 *
 * Detaching needs no ptrace: it is the request CONTROL_DETACH of internal/control_protocol.h. */
#pragma once
#include <dlfcn.h>
#include <stdint.h>

#define ATTACH_ENTRY_POINT "heaptap_attach"
/* The command checks this too, so that it loads nothing in vain. */
#define ATTACH_BUILTIN_ALLOCATOR_REFUSAL                                                           \
    "its allocator is linked into the executable, and cannot be hooked while it runs; restart it " \
    "with 'heaptap run'"

enum {
    ATTACH_PROTOCOL_VERSION = 1,
    /* With RTLD_GLOBAL, the library's exports would change what the program finds with dlsym. */
    ATTACH_DLOPEN_FLAGS = RTLD_NOW | RTLD_LOCAL,
    ATTACH_STACK_BYTES = 32 * 1024,
    ATTACH_SETTINGS_BYTES = 16 * 1024,
    ATTACH_MAX_SETTINGS = 32,
};

enum attach_result : uint32_t {
    ATTACH_PENDING,          /* the initial value; never returned */
    ATTACH_STARTED,          /* `text` is the trace's absolute path in the process */
    ATTACH_ALREADY_TRACED,   /* nothing changed; `text` is the current trace's path, or empty */
    ATTACH_BUSY,             /* another attach or a detach is in progress; the caller may retry */
    ATTACH_FAILED,           /* the process is not traced; `text` names the cause and the remedy */
    ATTACH_VERSION_MISMATCH, /* only `version` was read, and only `result` was written */
};

/* It contains no pointers, and the library keeps no reference to it. */
struct attach_request {
    uint32_t version; /* ATTACH_PROTOCOL_VERSION */
    enum attach_result result;
    /* At most ATTACH_MAX_SETTINGS strings like "HEAPTAP_RATE=1", each ending in a NUL, and then an
     * empty string. The process's own environment is ignored. Paths are resolved in the process's
     * mount namespace, with its credentials, and relative to its current directory. */
    char settings[ATTACH_SETTINGS_BYTES];
    char text[4352];
};

/* Returns the value that it has stored in `request->result`. */
typedef enum attach_result attach_entry_point(struct attach_request *request);
