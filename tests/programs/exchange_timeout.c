/* An exchange of API reporters times out, in the debug build of the library. The old reporter must
 * get no more events, and one that is installed later must get its own. */
#include <heaptap.h>

#include <dlfcn.h>

static void count_marks(const struct heaptap_event *event, void *count) {
    *(int *)count += event->kind == HEAPTAP_MARK;
}

static void mark_and_flush(void) {
    heaptap_mark("mark");
    heaptap_reporter_flush();
}

int main(void) {
    static int first_count, second_count;
    _Atomic bool *times_out = dlsym(RTLD_DEFAULT, "heaptap_debug_session_times_out");
    heaptap_reporter_set(heaptap_reporter_new(count_marks, &first_count));
    mark_and_flush();
    *times_out = true;
    heaptap_reporter_set(NULL);
    *times_out = false;
    mark_and_flush();
    heaptap_reporter_set(heaptap_reporter_new(count_marks, &second_count));
    mark_and_flush();
    mark_and_flush();
    printf("%d %d\n", first_count, second_count);
    return 0;
}
