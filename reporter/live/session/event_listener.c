#include "live/session/event_listener.h"

#include "live/session/session.h"

void event_listener_attach(struct event_listener *listener) {
    listener->next = session.listeners;
    session.listeners = listener;
    session.decoder.callbacks.intercept_event = event_listeners_emit;
}

void event_listener_detach(struct event_listener *listener) {
    struct event_listener **link = &session.listeners;
    while (*link != listener)
        link = &(*link)->next;
    *link = listener->next;
    session.decoder.callbacks.intercept_event = session.listeners ? event_listeners_emit : nullptr;
    event_listener_set_model(listener, nullptr);
}

void event_listener_set_model(struct event_listener *listener, struct model *model) {
    remapper_free(&listener->remapper);
    listener->remapper = (struct id_remapper){session.decoder.model, model};
}

bool event_listeners_emit(const struct event *event) {
    struct event complete_event = *event;
    if (event->kind == EVENT_FREE)
        recorder_find_block(session.decoder.recorder, event->block.id, &complete_event.block);
    if (!recorder_record_event(session.decoder.recorder, event))
        return false;
    for (struct event_listener *listener = session.listeners; listener; listener = listener->next)
        sink_accept(&listener->sink, &complete_event);
    return true;
}

void event_listeners_end_batch(void) {
    for (struct event_listener *listener = session.listeners; listener; listener = listener->next)
        if (listener->on_batch_end)
            listener->on_batch_end(listener);
}

void event_listeners_reset_remappers(void) {
    for (struct event_listener *listener = session.listeners; listener; listener = listener->next)
        event_listener_set_model(listener, listener->remapper.to);
}
