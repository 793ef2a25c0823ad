/* A keeper's second child: an interpreter that does the rank's imports ahead, and takes over from
 * the rank's own Python when that starts. Everything here is async-signal-safe. */
#pragma once

#include "worker/exec/keeper.h"

/* All zero without one. */
struct early {
    pid_t pid;
    int line_fd; /* To it, and later to its proxy. */
    bool is_proxied;
};

void early_fork(struct early *early, const struct keeper_plan *plan);
/* Reads the line. Returns whether the interpreter is to be the child from now on, in place of one
 * that has been killed. Pass 0 as `child` if it is too late to take over. */
bool early_hear(struct early *early, pid_t child);
/* Kills it unless it is the rank. */
void early_dismiss(struct early *early);
/* For any child of the keeper's. */
void early_note_exit(struct early *early, pid_t pid, int status);
