/* A rank's environment: the part that is known when it is spawned, and the part that its rank in
 * a generation gives. Release each with g_strfreev. */
#pragma once

#include <stdbool.h>

#include "os/user/account.h"
#include "proto/message.h"

/* The agent's own, without the way to the token. */
char **environment_inherit(void);
/* With an account, it has little of the agent's. */
char **environment_for_job(const Wire__Prepare *prepare, const struct account *account,
                           const char *host, const char *notice_file);

struct rank_setting {
    const Wire__JobSpec *spec;
    char **job_environment;
    const Wire__Start *start;
    uint16_t store_port;
    const char *interface; /* That has this host's address, or NULL. */
    int local_rank;
};

char **environment_for_rank(const struct rank_setting *setting);
/* For a process that begins before it has a local rank, in a job that is expected to have that
 * size. */
char **environment_for_newcomer(const struct rank_setting *setting, int rank, int world_size,
                                int local_size);

/* Whether muster always sets this variable, so that a user's value would be lost. */
bool environment_is_reserved(const char *name);
