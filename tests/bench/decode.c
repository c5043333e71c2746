/* Runs an importer on a file, without the pipeline, and counts its events. */
#include "tool/input/input.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t event_count;

static void count_event(struct sink *, const struct event *event) {
    event_count += event->kind != EVENT_END;
}

int main(int argc, char **argv) {
    int descriptor = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    if (descriptor < 0)
        return 2;
    struct input_file file = {.name = argv[1], .length = (size_t)lseek(descriptor, 0, SEEK_END)};
    file.bytes = mmap(nullptr, file.length, PROT_READ, MAP_PRIVATE, descriptor, 0);
    struct model *model = model_new();
    FOR_REGISTERED (importer, entry) {
        if (file.bytes != MAP_FAILED && event_count == 0 &&
            (*entry)->recognize(file.bytes, file.length))
            (*entry)->read(&file, model, model_add_process(model, &(struct process){}),
                           &(struct sink){count_event}, &file.corruption);
    }
    printf("%zu events\n", event_count);
    model_free(model);
    return event_count == 0 || file.corruption.text[0];
}
