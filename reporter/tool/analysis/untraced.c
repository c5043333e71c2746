#include "tool/analysis/untraced.h"

#include <stdlib.h>
#include <string.h>

enum untraced_cause untraced_get_cause(const struct process *process) {
    uint8_t cause = (uint8_t)((process->flags & ~(uint32_t)PROCESS_BUILTIN_STATUS_MASK) >>
                              PROCESS_UNTRACED_CAUSE_SHIFT);
    return cause < UNTRACED_CAUSE_COUNT ? cause : UNTRACED_NONE;
}

static void parse_mark(untraced_list *list, const char *text) {
    if (strncmp(text, UNTRACED_MARK_PREFIX, strlen(UNTRACED_MARK_PREFIX)) != 0)
        return;
    text += strlen(UNTRACED_MARK_PREFIX);
    for (enum untraced_cause cause = 1; cause < UNTRACED_CAUSE_COUNT; cause++) {
        const char *key = untraced_cause_texts[cause].key;
        if (strncmp(text, key, strlen(key)) == 0 && text[strlen(key)] == ' ')
            array_push(list, (struct untraced_entry){cause, text + strlen(key) + 1, 1});
    }
}

static int compare_entries(const void *left, const void *right) {
    const struct untraced_entry *a = left, *b = right;
    return a->cause != b->cause ? (int)a->cause - (int)b->cause : strcmp(a->program, b->program);
}

untraced_list untraced_list_programs(const struct profile *profile) {
    const struct model *model = profile->model;
    untraced_list list = {};
    for (size_t i = 1; i < model->processes.count; i++) {
        const struct process *process = &model->processes.items[i];
        if (untraced_get_cause(process))
            array_push(&list,
                       (struct untraced_entry){untraced_get_cause(process),
                                               model_get_string(model, process->program), 1});
    }
    for (size_t i = 0; i < profile->annotations.count; i++)
        parse_mark(&list, model_get_string(model, profile->annotations.items[i].text));
    if (list.count == 0)
        return list;
    qsort(list.items, list.count, sizeof *list.items, compare_entries);
    struct untraced_entry *last = list.items;
    for (size_t i = 1; i < list.count; i++)
        if (compare_entries(last, &list.items[i]) == 0)
            last->run_count++;
        else
            *++last = list.items[i];
    list.count = (size_t)(last - list.items) + 1;
    return list;
}
