/* horovodrun's command line. */
#pragma once

#include "launch/flags/flags.h"
#include "proto/message.h"

struct horovodrun_args {
    char **program;
    char **env; /* The caller's, with what the flags add. */
    int num_proc, min_proc, max_proc, slots_per_host, reset_limit;
    bool is_elastic;
    int64_t start_timeout_ms, elastic_timeout_ms;
    int64_t cooldown_min_ms, cooldown_max_ms; /* NEVER if a host is blacklisted for good. */
    int64_t backoff_min_ms, backoff_max_ms;
    const char *hosts, *hostfile, *discovery_script;
    char *interface; /* The first that is named, or NULL. */
    int ssh_port;    /* 0 for ssh's own choice. */
    const char *ssh_identity_file, *output_dir, *preload;
    protobuf_c_boolean no_python_hooks, replaces_stragglers;
    bool stamps_output;
};

/* Exits after --help and --version, and on wrong usage. */
void horovodrun_args_parse(const struct command *command, char **argv, struct horovodrun_args *ret);
void horovodrun_args_clear(struct horovodrun_args *args);
Wire__JobSpec *horovodrun_args_job(const struct horovodrun_args *args);
