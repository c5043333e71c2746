/* As root, drops its credentials one by one. No thread of the process may keep any of them, and it
 * must still be able to enter a user namespace afterwards. */
#include "sandbox_support.h"
#include <grp.h>
#include <linux/capability.h>

static void drop_credentials(void) {
    CHECK(setgroups(2, (gid_t[]){7, 8}) == 0);
    CHECK(do_threads_share_status("Groups"));
    CHECK(seteuid(1) == 0 && seteuid(0) == 0 && syscall(SYS_setresgid, 9, 9, 9) == 0);
    CHECK(do_threads_share_status("Uid"));
    CHECK(do_threads_share_status("Gid"));
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct capabilities[2] = {{1 << CAP_SETUID, 1 << CAP_SETUID, 0}};
    CHECK(syscall(SYS_capset, &header, capabilities) == 0);
    CHECK(do_threads_share_status("CapPrm"));
    CHECK(MAKE_RAW_SYSCALL(SYS_setresuid, 65534, 65534, 65534) == 0);
    /* No hook sees a raw call, so a tracer's thread follows only when it next polls. */
    while (!do_threads_share_status("Uid"))
        sleep_ms(50);
    CHECK(do_threads_share_status("CapPrm"));
}

int main(void) {
    allocate_and_free(300);
    skip_unless(geteuid() == 0, "needs root");
    drop_credentials();
    skip_unless(syscall(SYS_unshare, CLONE_NEWUSER) == 0, "needs user namespaces");
    inject_leak();
    print_text("ok\n");
    return 0;
}
