/* Python's hooks open the agent's files in memory as /proc/PID/fd/N, which an account may do only
 * with a process of its own. A lender is such a process, which holds just those descriptors. */
#pragma once

#include "os/user/account.h"
#include "worker/exec/supervisor.h"

struct lender {
    pid_t pid;
    int input_fd; /* It exits when this is closed. */
};

/* The descriptors keep their numbers, and either may be -1. NULL if it cannot be started. */
struct lender *lender_start(struct supervisor *supervisor, const struct account *account,
                            int first_fd, int second_fd, struct muster_error *err);
void lender_free(struct lender *lender);
