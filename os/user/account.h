/* An account of this machine, as which root runs a user's job. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

struct account {
    char *name, *home, *shell;
    uid_t uid; /* Never 0. */
    gid_t gid;
    gid_t *groups;
    size_t group_count;
};

/* It may wait for a directory server. -ENOENT if there is none, and -EPERM if it is root's. */
int account_look_up(const char *name, struct account **ret, struct muster_error *err);
/* These three accept NULL, which stands for the account that this process has. */
struct account *account_copy(const struct account *account);
void account_free(struct account *account);
/* 0 for NULL. */
static inline uid_t account_uid(const struct account *account) {
    return account ? account->uid : 0;
}

/* For good, in the child of a fork. Async-signal-safe. Returns 0, or -1 with errno set. */
int account_become(const struct account *account);
/* The calling thread alone uses files with the account's rights until the second. */
int account_become_for_files(const struct account *account);
void account_leave_for_files(void);
