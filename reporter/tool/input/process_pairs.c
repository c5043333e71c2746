/* Numbers the images that share a pid, and pairs the processes and threads of two runs by name. */
#include "tool/input/process_inputs.h"

#include <stdlib.h>
#include <string.h>

/* A process or thread. Entries with equal `name` and `group` are ordered by `order`. */
struct task_entry {
    const char *name;
    uint64_t group, order;
    uint32_t id;
};
typedef ARRAY(struct task_entry) task_list;

static int compare_groups(const struct task_entry *first, const struct task_entry *second) {
    return first->group != second->group ? (first->group > second->group ? 1 : -1)
                                         : strcmp(first->name, second->name);
}

static int compare_tasks(const void *left, const void *right) {
    const struct task_entry *first = left, *second = right;
    int order = compare_groups(first, second);
    return order ? order : (first->order > second->order) - (first->order < second->order);
}

static task_list sort_tasks(task_list list) {
    if (list.count > 1)
        qsort(list.items, list.count, sizeof *list.items, compare_tasks);
    return list;
}

static task_list list_processes(const struct inputs *inputs, bool groups_by_pid) {
    task_list list = {};
    for (size_t i = 0; i < inputs->processes.count; i++) {
        uint32_t id = inputs->processes.items[i].process;
        const struct process *process = &inputs->model->processes.items[id];
        array_push(&list, (struct task_entry){model_get_string(inputs->model, process->program),
                                              groups_by_pid ? process->pid : 0, i, id});
    }
    return sort_tasks(list);
}

void inputs_number_images(struct inputs *inputs) {
    task_list list = list_processes(inputs, true);
    struct process *processes = inputs->model->processes.items;
    for (size_t i = 1; i < list.count; i++) {
        if (compare_groups(&list.items[i - 1], &list.items[i]) != 0)
            continue;
        uint32_t *previous = &processes[list.items[i - 1].id].image_number;
        *previous = *previous ? *previous : 1;
        processes[list.items[i].id].image_number = *previous + 1;
    }
    array_free(&list);
}

/* Stores in `peer_ids`, by id in `own`, the id of the entry of `other` that has the same name,
 * group and rank. Frees both lists. */
static void pair_tasks(task_list own, task_list other, uint32_t *peer_ids) {
    for (size_t i = 0, k = 0; i < own.count && k < other.count;) {
        int order = compare_groups(&own.items[i], &other.items[k]);
        if (order == 0)
            peer_ids[own.items[i].id] = other.items[k].id;
        i += order <= 0;
        k += order >= 0;
    }
    array_free(&own);
    array_free(&other);
}

/* `groups` maps a process to its group, or to 0 to omit its threads. NULL is the identity. */
static task_list list_threads(const struct model *model, const uint32_t *groups) {
    task_list list = {};
    for (uint32_t id = 1; id < model->threads.count; id++) {
        const struct thread *thread = &model->threads.items[id];
        uint32_t group = groups ? groups[thread->process] : thread->process;
        /* A main thread comes first, even if ids have wrapped around. */
        uint32_t order = thread->tid - model->processes.items[thread->process].pid;
        if (group && thread->tid)
            array_push(&list, (struct task_entry){model_get_string(model, thread->name), group,
                                                  order, id});
    }
    return sort_tasks(list);
}

/* Within one run, ids already identify the same process or thread on both sides. */
static bool has_common_process(const struct model *first, const struct model *second) {
    struct hash_index index = {};
    for (uint32_t id = 1; id < first->processes.count; id++)
        if (first->processes.items[id].uid)
            hash_index_insert(&index, hash_integer(first->processes.items[id].uid), id);
    bool found = false;
    for (size_t i = 1; !found && i < second->processes.count; i++) {
        uint64_t uid = second->processes.items[i].uid;
        struct hash_probe probe = hash_index_probe(&index, hash_integer(uid));
        for (uint32_t id; (id = hash_index_find_next(&index, &probe));)
            found |= first->processes.items[id].uid == uid;
    }
    hash_index_free(&index);
    return found;
}

bool inputs_set_peer(struct inputs *inputs, const struct inputs *peer) {
    if (inputs->peer == peer)
        return false;
    inputs->peer = peer;
    inputs->cached_results.filter = 0;
    struct model *model = inputs->model;
    const struct model *other = peer ? peer->model : model;
    uint32_t *peer_processes = memory_allocate(model->processes.count * sizeof(uint32_t));
    uint32_t *peer_threads = memory_allocate(model->threads.count * sizeof(uint32_t));
    if (peer && !has_common_process(model, other)) {
        pair_tasks(list_processes(inputs, false), list_processes(peer, false), peer_processes);
        pair_tasks(list_threads(model, peer_processes), list_threads(other, nullptr), peer_threads);
    }
    for (size_t id = 1; id < model->processes.count; id++) {
        const struct process *counterpart = &other->processes.items[peer_processes[id]];
        model->processes.items[id].peer_pid = counterpart->pid;
        model->processes.items[id].peer_image_number = counterpart->image_number;
    }
    for (size_t id = 1; id < model->threads.count; id++)
        model->threads.items[id].peer_tid = other->threads.items[peer_threads[id]].tid;
    memory_free(peer_processes);
    memory_free(peer_threads);
    return true;
}
