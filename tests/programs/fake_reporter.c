/* Simulates the control page of a traced process, and sends the response that a test specifies.
 *
 *     fake_reporter RESULT LENGTH TEXT               TEXT "unterminated" has no NUL byte
 *     fake_reporter die | stop | silent | truncate   does that instead of responding
 */
#include "internal/control_protocol.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void write_response(struct control_page *page, char **argv) {
    page->result = (uint32_t)strtoul(argv[1], NULL, 10);
    page->length = strtoull(argv[2], NULL, 10);
    if (strcmp(argv[3], "unterminated") == 0)
        memset(page->text, 'x', CONTROL_BYTES - sizeof *page + sizeof page->text);
    else
        snprintf(page->text, sizeof page->text, "%s", argv[3]);
    page->response_sequence = page->request_sequence;
}

int main(int argc, char **argv) {
    static const char payload[] = "payload";
    int memfd = memfd_create("control", 0);
    if (argc < 2 || dup2(memfd, CONTROL_DESCRIPTOR) < 0 ||
        pwrite(memfd, payload, strlen(payload), CONTROL_BYTES) < 0)
        return 1;
    struct control_page *page =
        mmap(NULL, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    page->magic = CONTROL_MAGIC;
    prctl(PR_SET_NAME, CONTROL_THREAD_NAME);
    close(open("ready", O_WRONLY | O_CREAT, 0644));

    while (page->request_sequence == 0)
        usleep(1000);
    if (argc > 3)
        write_response(page, argv);
    else if (strcmp(argv[1], "die") == 0)
        return 0;
    else if (strcmp(argv[1], "stop") == 0)
        raise(SIGSTOP);
    else if (strcmp(argv[1], "truncate") == 0 && ftruncate(memfd, 0) != 0)
        return 1;
    pause();
    return 0;
}
