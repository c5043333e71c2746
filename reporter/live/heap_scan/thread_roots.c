#include "live/heap_scan/thread_roots.h"

#include "live/heap_scan/memory_regions.h"
#include "runtime/elf/elf_image.h"
#include "runtime/glibc/thread_layout.h"

#include <dlfcn.h>

enum { EXIT_SEARCH_BYTES = 16 * 1024 };

static uintptr_t main_thread_pointer, exit_start, exit_bytes;
static struct elf_image libc_image;

struct root_traversal {
    struct process_snapshot *snapshot;
    thread_range_visitor *visit;
    const struct memory_region *main_stack; /* may be NULL */
};

void thread_roots_start(void) {
    main_thread_pointer = (uintptr_t)__builtin_thread_pointer();
    glibc_load_thread_layout();
    Dl_info info;
    const Elf64_Sym *symbol = nullptr;
    exit_start = (uintptr_t)dlsym(RTLD_NEXT, "exit");
    if (dladdr1((void *)exit_start, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        exit_bytes = symbol->st_size;
    elf_image_find(exit_start, &libc_image);
}

bool thread_is_in_libc_syscall(const struct thread_snapshot *thread) {
    return arch_get_syscall_number(&thread->registers) >= 0 &&
           elf_image_contains(&libc_image, arch_get_instruction_pointer(&thread->registers));
}

/* The frames below exit() have unwritten slots with stale pointers from the application's calls. */
static void skip_exit_frames(struct thread_registers *registers, uintptr_t stack_end) {
    uintptr_t start = arch_get_stack_pointer(registers);
    for (uintptr_t slot = start; slot < start + EXIT_SEARCH_BYTES && slot < stack_end;
         slot += sizeof slot) {
        if (arch_strip_return_address(*(const uintptr_t *)slot) - exit_start - 1 < exit_bytes) {
            arch_unwind_to_call(registers, slot);
            return;
        }
    }
}

/* If the thread runs on a coroutine's stack or an alternate signal stack, the depth of its own
 * stack is unknown and all of it is a root. The other stack is scanned as a block, global or
 * mapping. */
static void visit_live_thread(const struct root_traversal *traversal,
                              struct thread_snapshot *thread) {
    uintptr_t thread_pointer = arch_get_thread_pointer(&thread->registers), start = 0, end = 0;
    const struct memory_region *region = regions_find(traversal->snapshot, thread_pointer);
    struct glibc_thread layout;
    if (region && glibc_read_thread(thread_pointer, &layout)) {
        start = layout.stack_start;
        end = glibc_find_static_tls(&layout, start ? start : region->start);
        traversal->visit(&(struct thread_range){end, layout.end, true, ROOT_THREAD_LOCAL, thread});
    }
    if (traversal->main_stack && thread_pointer == main_thread_pointer) {
        start = traversal->main_stack->start;
        end = traversal->main_stack->end;
    }
    if (!start)
        return;
    uintptr_t top = start, stack_pointer = arch_get_stack_pointer(&thread->registers);
    if (stack_pointer > start && stack_pointer < end) {
        if (thread->inside_exit)
            skip_exit_frames(&thread->registers, end);
        bool has_red_zone = thread->state == THREAD_STOPPED && !thread_is_in_libc_syscall(thread);
        top = arch_get_stack_pointer(&thread->registers) - (has_red_zone ? ARCH_RED_ZONE_BYTES : 0);
    }
    traversal->visit(&(struct thread_range){start, top});
    traversal->visit(&(struct thread_range){top, end, true, ROOT_STACK, thread});
}

/* Until an exited thread is joined, its descriptor holds its result. After that only its DTV is
 * live, which glibc keeps for the next thread on that stack. */
static void visit_thread_if_exited(void *context, const struct glibc_thread *thread) {
    const struct root_traversal *traversal = context;
    if (thread->tid > 0 || !thread->stack_start)
        return;
    traversal->visit(&(struct thread_range){thread->stack_start, thread->end});
    traversal->visit(&(struct thread_range){thread->dtv_slot, thread->dtv_slot + sizeof(uintptr_t),
                                            true, ROOT_RUNTIME});
    if (!thread->is_released)
        traversal->visit(
            &(struct thread_range){thread->descriptor, thread->descriptor_end, true, ROOT_RUNTIME});
}

static bool has_main_thread_exited(const struct process_snapshot *snapshot) {
    struct glibc_thread thread;
    if (!glibc_read_thread(main_thread_pointer, &thread))
        return false;
    for (size_t i = 0; i < snapshot->thread_count; i++)
        if (snapshot->threads[i].tid == thread.tid)
            return thread.is_exiting && snapshot->threads[i].state == THREAD_EXITED;
    return thread.tid <= 0;
}

void thread_roots_visit(struct process_snapshot *snapshot, thread_range_visitor *visit) {
    uintptr_t main_stack_end = glibc_get_main_stack_end();
    struct root_traversal traversal = {snapshot, visit, regions_find(snapshot, main_stack_end)};
    for (size_t i = 0; i < snapshot->thread_count; i++)
        if (snapshot->threads[i].state == THREAD_STOPPED ||
            snapshot->threads[i].state == THREAD_EXITING)
            visit_live_thread(&traversal, &snapshot->threads[i]);
    glibc_visit_threads(visit_thread_if_exited, &traversal);
    if (traversal.main_stack && has_main_thread_exited(snapshot))
        visit(&(struct thread_range){traversal.main_stack->start, main_stack_end});
}
