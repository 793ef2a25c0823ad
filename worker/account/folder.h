/* The files of jobs that run as their users' accounts. Those cannot reach into the state directory,
 * so the files are in the folder to which its entry `accounts` leads. Root writes only in folders
 * that are root's. */
#pragma once

#include "common/error.h"
#include "os/user/account.h"

/* In a job's folder: the one in which its ranks may write. */
#define ACCOUNT_OWN_FOLDER "own"

struct accounts_folder {
    char *path;                  /* All may pass through it. */
    char *jobs_dir, *copies_dir; /* In it, and not to be listed. The second is for shipped files. */
    char *entry;
    int lock_fd;
};

/* Makes it if need be, and removes what an earlier agent's jobs have left. */
struct accounts_folder *accounts_folder_open(const char *state_dir, struct muster_error *err);
/* The same if an earlier agent has made one, and otherwise NULL. */
struct accounts_folder *accounts_folder_reopen(const char *state_dir);
/* It is removed if it is empty. Accepts NULL. */
void accounts_folder_close(struct accounts_folder *folder);

/* Once root has filled a job's folder: gives the account the folders in it, and lets it pass. */
int account_open_job_folder(const struct account *account, const char *dir);
/* A file that a rank has written, in a folder of its own. NULL if it is anything else. */
char *account_read_file(const struct account *account, const char *path);
