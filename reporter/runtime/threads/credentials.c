#include "runtime/threads/credentials.h"

#include "runtime/base/raw_syscall.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>

void credentials_read(struct credentials *credentials) {
    RAW_SYSCALL(getresuid, &credentials->users[0], &credentials->users[1], &credentials->users[2]);
    RAW_SYSCALL(getresgid, &credentials->groups[0], &credentials->groups[1],
                &credentials->groups[2]);
    long count =
        RAW_SYSCALL(getgroups, SUPPLEMENTARY_GROUP_LIMIT, credentials->supplementary_groups);
    if (count != -EPERM)
        credentials->supplementary_count = count > 0 ? (uint32_t)count : 0;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2];
    if (RAW_SYSCALL(capget, &header, halves) != 0)
        return;
    credentials->effective = halves[0].effective | (uint64_t)halves[1].effective << 32;
    credentials->permitted = halves[0].permitted | (uint64_t)halves[1].permitted << 32;
    credentials->inheritable = halves[0].inheritable | (uint64_t)halves[1].inheritable << 32;
}

static void set_capabilities(struct credentials *current, uint64_t effective, uint64_t permitted,
                             uint64_t inheritable) {
    if (effective == current->effective && permitted == current->permitted &&
        inheritable == current->inheritable)
        return;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2] = {
        {(uint32_t)effective, (uint32_t)permitted, (uint32_t)inheritable},
        {effective >> 32, permitted >> 32, inheritable >> 32}};
    RAW_SYSCALL(capset, &header, halves);
    credentials_read(current);
}

static bool have_equal_groups(const struct credentials *left, const struct credentials *right) {
    return left->supplementary_count == right->supplementary_count &&
           memcmp(left->supplementary_groups, right->supplementary_groups,
                  left->supplementary_count * sizeof left->supplementary_groups[0]) == 0;
}

static bool are_equal_id_triples(const uint32_t left[3], const uint32_t right[3]) {
    return memcmp(left, right, 3 * sizeof *left) == 0;
}

static bool have_equal_ids(const struct credentials *left, const struct credentials *right) {
    return are_equal_id_triples(left->users, right->users) &&
           are_equal_id_triples(left->groups, right->groups) && have_equal_groups(left, right);
}

bool credentials_are_equal(const struct credentials *left, const struct credentials *right) {
    return have_equal_ids(left, right) && left->effective == right->effective &&
           left->permitted == right->permitted && left->inheritable == right->inheritable;
}

/* Each call is made only after the application has made the same one, so any filter allows it. */
bool credentials_apply(const struct credentials *credentials) {
    struct credentials current = *credentials;
    credentials_read(&current);
    if (!have_equal_ids(&current, credentials)) {
        /* The kernel makes the process undumpable when any thread's ids change. The application's
         * own change has done so already, and it may have reverted that since. */
        long dumpable = RAW_SYSCALL(prctl, PR_GET_DUMPABLE);
        set_capabilities(&current, current.permitted, current.permitted, current.inheritable);
        if (credentials->permitted && credentials->users[0] && credentials->users[1] &&
            credentials->users[2])
            RAW_SYSCALL(prctl, PR_SET_KEEPCAPS, 1);
        if (!have_equal_groups(&current, credentials))
            RAW_SYSCALL(setgroups, credentials->supplementary_count,
                        credentials->supplementary_groups);
        if (!are_equal_id_triples(current.groups, credentials->groups))
            RAW_SYSCALL(setresgid, credentials->groups[0], credentials->groups[1],
                        credentials->groups[2]);
        if (!are_equal_id_triples(current.users, credentials->users))
            RAW_SYSCALL(setresuid, credentials->users[0], credentials->users[1],
                        credentials->users[2]);
        if (dumpable == 1)
            RAW_SYSCALL(prctl, PR_SET_DUMPABLE, 1);
        credentials_read(&current);
    }
    set_capabilities(&current, credentials->effective & current.permitted,
                     credentials->permitted & current.permitted,
                     credentials->inheritable & current.inheritable);
    return have_equal_ids(&current, credentials) && !(current.permitted & ~credentials->permitted);
}
