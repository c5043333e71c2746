/* Nested spans with a mark between them, and a task whose span ends on another thread. */
#include <heaptap.h>
#include <pthread.h>

static void *finish_request(void *task) {
    heaptap_task_resume(*(heaptap_task *)task);
    heaptap_span_end();
    heaptap_task_finish(*(heaptap_task *)task);
    return NULL;
}

int main(void) {
    heaptap_span_begin("outer");
    heaptap_mark("\"quoted\"\n\xff");
    heaptap_span_begin("inner");
    heaptap_span_end();
    heaptap_span_end();

    heaptap_task task = heaptap_task_create("client", 0);
    heaptap_task_resume(task);
    heaptap_span_begin("request");
    heaptap_task_yield();
    pthread_t thread;
    return pthread_create(&thread, NULL, finish_request, &task) || pthread_join(thread, NULL);
}
