/* A thread that is not the main one leaks and at once replaces the image, through syscall(). */
#include "hazard_support.h"

static void *replace_image(void *unused) {
    char *arguments[] = {get_executable_path(), "again", NULL};
    inject_leak();
    syscall(SYS_execve, arguments[0], arguments, environ);
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    int stop = 0;
    if (argc == 1) {
        create_thread(allocate_until_stopped, &stop);
        join_thread(create_thread(replace_image, NULL));
        return 1;
    }
    print_text("ok\n");
    return 0;
}
