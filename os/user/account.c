#include "os/user/account.h"

#include <errno.h>
#include <glib.h>
#include <grp.h>
#include <linux/keyctl.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ENTRY_MAX_BYTES (64 << 10)

int account_look_up(const char *name, struct account **ret, struct muster_error *err) {
    g_autofree char *room = g_malloc(ENTRY_MAX_BYTES);
    struct passwd entry, *found = NULL;
    int cause = getpwnam_r(name, &entry, room, ENTRY_MAX_BYTES, &found);
    if (cause && cause != ENOENT)
        return muster_error_set(err, -EAGAIN, "cannot look up the account '%s': %s", name,
                                g_strerror(cause));
    if (!found)
        return muster_error_set(err, -ENOENT,
                                "there is no account '%s', as which an agent that is root runs "
                                "that user's jobs; ask an admin to add it",
                                name);
    if (entry.pw_uid == 0 || entry.pw_uid == (uid_t)-1 || entry.pw_gid == (gid_t)-1)
        return muster_error_set(err, -EPERM,
                                "the account '%s' has root's id, and a user's job never runs with "
                                "that; use a token with another name",
                                name);
    int count = NGROUPS_MAX;
    g_autofree gid_t *groups = g_new(gid_t, count);
    getgrouplist(name, entry.pw_gid, groups, &count);
    *ret = account_copy(&(struct account){entry.pw_name, entry.pw_dir, entry.pw_shell, entry.pw_uid,
                                          entry.pw_gid, groups, MIN(count, NGROUPS_MAX)});
    return 0;
}

struct account *account_copy(const struct account *account) {
    if (!account)
        return NULL;
    struct account *copy = g_memdup2(account, sizeof *account);
    copy->name = g_strdup(account->name);
    copy->home = g_strdup(account->home);
    copy->shell = g_strdup(account->shell);
    copy->groups = g_memdup2(account->groups, account->group_count * sizeof(gid_t));
    return copy;
}

void account_free(struct account *account) {
    if (!account)
        return;
    g_free(account->name);
    g_free(account->home);
    g_free(account->shell);
    g_free(account->groups);
    g_free(account);
}

int account_become(const struct account *account) {
    uid_t uid = account->uid;
    gid_t gid = account->gid;
    if (setgroups(account->group_count, account->groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return -1;
    /* Root's keyring may hold its tickets. Containers forbid the call, and keyrings with it. */
    syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL);
    /* Until the exec, the memory is a copy of the parent's, with its token. */
    return prctl(PR_SET_DUMPABLE, 0);
}

/* The C library's setgroups would change every thread. The other two report no failure. */
int account_become_for_files(const struct account *account) {
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0)
        return -1;
    setfsgid(account->gid);
    setfsuid(account->uid);
    errno = EPERM;
    return (uid_t)setfsuid(-1) == account->uid ? 0 : -1;
}

/* Root's rights need no groups. */
void account_leave_for_files(void) {
    setfsuid(geteuid());
    setfsgid(getegid());
}
