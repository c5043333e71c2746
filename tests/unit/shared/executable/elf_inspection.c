/* The exec hooks inspect any file that a program tries to run, so no content may crash them. */
#include "shared/executable/elf_inspection.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* Debian's /bin/true and its loader are smaller than this. */
static unsigned char contents[512 * 1024];
static size_t content_bytes, read_count;

static long read_contents(long, long, long buffer, long capacity, long offset, long, long) {
    size_t length = (size_t)offset < content_bytes ? content_bytes - (size_t)offset : 0;
    length = length < (size_t)capacity ? length : (size_t)capacity;
    memcpy((void *)buffer, contents + (length ? offset : 0), length);
    read_count++;
    return (long)length;
}

static struct elf_info inspect_contents(void) {
    struct elf_info info;
    read_count = 0;
    elf_inspect(&(struct file_window){read_contents}, &info);
    assert_non_null(memchr(info.loader_path, '\0', sizeof info.loader_path));
    return info;
}

static void load_contents(const char *path) {
    int fd = open(path, O_RDONLY);
    assert_true(fd >= 0);
    content_bytes = (size_t)read(fd, contents, sizeof contents);
    assert_in_range(content_bytes, 4096, sizeof contents - 1);
    close(fd);
}

static void a_program_and_its_loader_need_few_reads(void **) {
    load_contents("/bin/true");
    struct elf_info program = inspect_contents();
    assert_true(program.cause == UNTRACED_NONE && !program.is_loader && read_count <= 6);
    load_contents(program.loader_path);
    struct elf_info loader = inspect_contents();
    assert_true(loader.cause == UNTRACED_NONE && loader.is_loader && read_count <= 6);
}

static void corrupt_and_truncated_files_need_bounded_work(void **) {
    load_contents("/bin/true");
    for (size_t offset = 0; offset < content_bytes; offset++) {
        contents[offset] ^= 0xff;
        inspect_contents();
        assert_in_range(read_count, 1, 300);
        contents[offset] ^= 0xff;
    }
    while (content_bytes-- > 0)
        assert_int_not_equal(inspect_contents().cause, UNTRACED_SANITIZER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_and_its_loader_need_few_reads),
        cmocka_unit_test(corrupt_and_truncated_files_need_bounded_work)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
