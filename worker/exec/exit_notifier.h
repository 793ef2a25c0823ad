/* A sleeping fork of the agent. Should the agent be killed, it waits until the
 * keepers have ended every rank, and then tells the coordinator, which need not wait for a
 * time-out. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/address.h"

struct exit_notifier {
    pid_t pid;
    int presence_fd; /* It speaks when the last copy of this has been closed. */
};

/* Before the process has threads. */
struct exit_notifier *exit_notifier_start(const struct endpoint_list *coordinators,
                                          const char *token, const char *name, uint64_t incarnation,
                                          struct muster_error *err);
/* Ends it unheard. Accepts NULL. */
void exit_notifier_dismiss(struct exit_notifier *exit_notifier);
/* The agent is leaving as planned but could not say so, and jobs wait to hear it. Accepts NULL. */
void exit_notifier_leave_behind(struct exit_notifier *exit_notifier);
