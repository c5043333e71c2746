/* cgroup limits and usage, from files in a temporary directory that stands for the root. */
#include "shared/cgroup/cgroup.h"
#include "tool/support/paths.h"

#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static char root[64];
static struct cgroup cgroup;

static size_t read_file(const char *path, uint64_t offset, char *bytes, size_t capacity) {
    char full_path[2 * PATH_MAX];
    snprintf(full_path, sizeof full_path, "%s%s", root, path);
    int descriptor = open(full_path, O_RDONLY);
    if (descriptor < 0)
        return 0;
    ssize_t length = pread(descriptor, bytes, capacity, (off_t)offset);
    close(descriptor);
    return length > 0 ? (size_t)length : 0;
}

static void write_file(const char *directory, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, directory);
    assert_true(path_make_directories(path));
    snprintf(path, sizeof path, "%s%s/%s", root, directory, name);
    int descriptor = creat(path, 0600);
    assert_int_equal(dprintf(descriptor, "%s", text), strlen(text));
    close(descriptor);
}

static int create_root(void **) {
    cgroup = (struct cgroup){read_file};
    strcpy(root, "/tmp/heaptap-cgroup.XXXXXX");
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static int remove_root(void **) {
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_limit_and_usage(uint64_t limit_bytes, uint64_t usage_bytes) {
    cgroup_find_limit(&cgroup);
    assert_int_equal(cgroup.limit_bytes, limit_bytes);
    assert_int_equal(cgroup_read_usage(&cgroup), usage_bytes);
}

#define VERSION_2_MOUNT "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static void version_2_uses_the_lowest_limit_among_the_ancestors(void **) {
    write_file("/proc/self", "cgroup", "0::/system.slice/a:b.service\n");
    write_file("/proc/self", "mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n" VERSION_2_MOUNT);
    const char *slice = "/sys/fs/cgroup/system.slice";
    const char *service = "/sys/fs/cgroup/system.slice/a:b.service";
    write_file(slice, "memory.max", "max\n");
    write_file(service, "memory.max", "max\n");
    write_file(service, "memory.current", "700\n");
    assert_limit_and_usage(0, 0);
    write_file(service, "memory.max", "2000\n");
    assert_limit_and_usage(2000, 700);
    write_file(slice, "memory.max", "1000\n");
    write_file(slice, "memory.current", "900\n");
    write_file(slice, "memory.stat", "anon 500\nfile 350\ninactive_file 200\nactive_file 100\n");
    assert_limit_and_usage(1000, 600);
    /* As after a chroot. */
    write_file("/proc/self", "mountinfo", "");
    assert_limit_and_usage(1000, 600);
}

static void a_cgroup_namespace_has_its_limit_at_the_mount_point(void **) {
    static char mounts[30000];
    snprintf(mounts, sizeof mounts, "1 0 0:1 / / rw - overlay overlay lowerdir=%020000d\n%s", 0,
             VERSION_2_MOUNT);
    write_file("/proc/self", "cgroup", "0::/\n");
    write_file("/proc/self", "mountinfo", mounts);
    write_file("/sys/fs/cgroup", "memory.max", "8589934592\n");
    write_file("/sys/fs/cgroup", "memory.current", "5000000000\n");
    assert_limit_and_usage(8589934592, 5000000000);
}

static void version_1_takes_precedence_and_may_be_mounted_from_a_subtree(void **) {
    write_file("/proc/self", "cgroup", "5:cpu:/\n4:blkio,memory:/docker/ab/job\n0::/\n");
    write_file("/proc/self", "mountinfo",
               VERSION_2_MOUNT "31 30 0:27 /docker/ab /my\\040memory rw - cgroup none rw,memory\n"
                               "32 30 0:27 /docker/a /other rw - cgroup none rw,memory\n"
                               "33 30 0:28 / /cpu rw - cgroup none rw,cpu\n");
    write_file("/sys/fs/cgroup", "memory.max", "1\n");
    write_file("/my memory/job", "memory.limit_in_bytes", "9223372036854771712\n");
    assert_limit_and_usage(0, 0);
    write_file("/my memory", "memory.limit_in_bytes", "4096\n");
    write_file("/my memory", "memory.usage_in_bytes", "4000\n");
    write_file("/my memory", "memory.stat",
               "inactive_file 1\nactive_file 2\ntotal_inactive_file 700\ntotal_active_file 300\n");
    assert_limit_and_usage(4096, 3000);
}

static void missing_and_malformed_files_give_no_limit(void **) {
    assert_limit_and_usage(0, 0);
    write_file("/proc/self", "cgroup", "\n:\nnonsense\n0::/a\n");
    write_file("/proc/self", "mountinfo", " - \n - cgroup2\n1 2 - cgroup2 x\n1 2 3 \\04 - cgroup2");
    assert_limit_and_usage(0, 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, create_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(version_2_uses_the_lowest_limit_among_the_ancestors),
        TEST(a_cgroup_namespace_has_its_limit_at_the_mount_point),
        TEST(version_1_takes_precedence_and_may_be_mounted_from_a_subtree),
        TEST(missing_and_malformed_files_give_no_limit)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
