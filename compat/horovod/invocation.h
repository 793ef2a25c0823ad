/* horovodrun's command line. */
#pragma once

#include "launch/flags.h"
#include "proto/message.h"

struct invocation {
    char **program;
    char **env; /* The caller's, with what the flags add. */
    int num_proc, min_proc, max_proc, slots_per_host, reset_limit;
    bool is_elastic;
    int64_t start_timeout_ms, elastic_timeout_ms;
    int64_t cooldown_min_ms, cooldown_max_ms; /* NEVER if a host is blacklisted for good. */
    const char *hosts, *hostfile, *discovery_script;
    char *interface; /* The first that is named, or NULL. */
    int ssh_port;    /* 0 for ssh's own choice. */
    const char *ssh_identity_file, *output_dir;
    bool stamps_output;
};

/* Exits after --help and --version, and on wrong usage. */
void invocation_parse(const struct command *command, char **argv, struct invocation *ret);
void invocation_clear(struct invocation *invocation);
Wire__JobSpec *invocation_job(const struct invocation *invocation);
