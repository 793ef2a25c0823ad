/* A coordinator that lives as long as one command, with this machine's agent if that is wanted.
 * They run in a child process, so that a console that is slow to read holds up neither. */
#pragma once

#include <sys/types.h>

#include "coordinator/standby/candidate.h"

struct embedded_options {
    /* Its state_dir is a temporary folder, and its token is a random one unless one is given.
     * Callbacks run in the child. With an agent, on_host_joined and context are taken. */
    struct coordinator_options coordinator;
    bool has_agent;
    /* It is no child of the command's, and outlives it for as long as anyone is connected. */
    bool may_linger;
    /* If set, with may_linger, it stands for election on etcd, and hands over once the command is
     * done. It fails if there is no leader within `patience_ms`. */
    const struct candidate_options *standbys;
    int64_t patience_ms;
    int slots; /* These three are the agent's options. */
    const char *gpus;
    const struct adapter *adapter;
};

struct embedded {
    pid_t pid;
    bool has_failed; /* After embedded_stop: the coordinator had given up, and has said why. */
    int linger_fd;   /* If it may linger, it learns from this socket that the command is done. */
    char *token, *dir;
    struct endpoint coordinator; /* With the port that was chosen. */
    int cpus, gpus;              /* Of the agent. */
};

/* Forks, so call it before the process has threads. Call embedded_stop even if it fails. */
int embedded_open(struct embedded *pool, const struct embedded_options *options,
                  struct muster_error *err);
/* The same, for a pool of this machine alone, on loopback. */
int embedded_start(struct embedded *pool, int slots, const char *gpus,
                   const struct adapter *adapter, struct muster_error *err);
/* Kills whatever still runs, and removes the pool's files. */
void embedded_stop(struct embedded *pool);
