/* A job's own copy of its shipped files. A list beside the folder says what was unpacked, so that
 * the job's own files can be told from those, also by a later agent. All calls block, and none
 * follows a symbolic link within the folder. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/error.h"
#include "os/user/account.h"

#define JOB_COPY_LIST_SUFFIX ".shipped"

struct job_copy {
    char *dir;
    struct account *account; /* Whose it is to be, or NULL. */
    atomic_bool is_unwanted; /* Any thread may set this, to end the unpacking. */
};

/* What an earlier run of the job has left in the folder stays as it is. */
int job_copy_unpack(const struct job_copy *copy, int archive_fd, struct muster_error *err);
/* Removes what was unpacked and has not changed. Returns a sentence that names what is left, or
 * NULL if nothing is, not even the folder. */
char *job_copy_put_away(const char *dir);
