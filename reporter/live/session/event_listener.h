/* A listener receives each event that the recorder has accepted, before any filter, and may copy it
 * into a model of its own. Under the session lock and run_with_oom_handler. */
#pragma once
#include "shared/pipeline/id_remapper.h"

struct event_listener {
    struct sink sink; /* the `block` of a free is complete */
    /* Called after each drain. May be NULL. */
    void (*on_batch_end)(struct event_listener *);
    struct id_remapper remapper; /* see event_listener_set_model */
    struct event_listener *next;
};

void event_listener_attach(struct event_listener *listener);
void event_listener_detach(struct event_listener *listener);
/* Sets the destination of `remapper`: a model with one process, or NULL. */
void event_listener_set_model(struct event_listener *listener, struct model *model);

/* For the session. The first replaces recorder_record_event; `event` is passed by value so that the
 * caller's copy can stay in registers. */
bool event_listeners_emit(const struct event *event);
void event_listeners_end_batch(void);
void event_listeners_reset_remappers(void);
