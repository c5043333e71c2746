/* Resolves a model's frames on another thread, during a replay. Until the thread is joined, no
 * other thread may use the model's strings, frames, locations or resolver. */
#pragma once
#include "shared/core/model.h"

#include <pthread.h>

/* Initially zero. */
struct background_resolver {
    pthread_t thread;
    bool is_running;
};

static inline void *resolve_model_frames(void *model) {
    model_resolve_frames(model);
    return nullptr;
}

/* If no thread can be created, the frames stay unresolved. */
static inline void background_resolver_start(struct background_resolver *resolver,
                                             struct model *model) {
    resolver->is_running =
        pthread_create(&resolver->thread, nullptr, resolve_model_frames, model) == 0;
}

/* Does nothing if the thread is not running. */
static inline void background_resolver_join(struct background_resolver *resolver) {
    if (resolver->is_running)
        pthread_join(resolver->thread, nullptr);
    resolver->is_running = false;
}
