/* What agents tell the core. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* What an agent says of its host: with its hello, and whenever it changes. */
struct host_report {
    const struct host_gpu *gpus; /* The same GPUs for as long as the agent lives. */
    size_t gpu_count;
    bool checks_health;
    uint32_t health_serial; /* Of the latest check that has ended; 0 before the first. */
    const char *health_fault;
    const char *shutdown_reason; /* Why it is about to go, or NULL. */
    int64_t shutdown_in_ms;      /* Or NEVER. */
};

/* A job as it stood when a generation started. */
struct job_progress {
    int min, max, resets, failures;
    int64_t age_ms;
};

/* An agent's last start, for adoption. */
struct node_memory {
    int size, first_rank, node_rank, node_count, world_size;
    const char *address;
    char *const *gpus;
    size_t gpu_count;
    bool is_in_home_order;
    int64_t age_ms;
    const struct job_progress *progress; /* Or NULL. */
};

/* What a hello adds to a report, for a coordinator whose journal is behind. */
struct job_memory {
    struct job_name name;
    GBytes *spec; /* As for core_submit. NULL if the core has the job, or the agent left it out. */
    struct job_policy policy;
    const struct node_memory *node; /* Or NULL. */
};

struct job_end {
    struct job_name name;
    enum job_outcome outcome; /* OUTCOME_NONE: the agent knows only that it has started. */
    int exit_code;
    const char *detail;
    int generation; /* With OUTCOME_NONE, the last that it has started. */
};

/* All that an agent knows of one job. Each report replaces the last, so none needs an answer. */
struct job_report {
    uint64_t job;
    uint32_t prepare_serial; /* `ready` and `spawn_error` answer this ACTION_PREPARE. */
    int ready;
    struct spawn_error spawn_error;
    int generation; /* The latest that it has heard of, or -1. */
    bool has_processes;
    bool saw_write;
    bool is_in_place, awaits_rejoin, is_quiet;
    int warm;
    bool is_warming, awaits_code;
    bool keeps_home_ranks;
    const int *home_ranks; /* Of its processes, if it keeps them. */
    size_t home_rank_count;
    int kept_size; /* That a rank of this generation has asked for, or 0. */
    uint32_t query_serial;
    uint16_t store_port;
    const struct rank *ranks;
    size_t rank_count;
    const struct job_memory *memory;  /* Or NULL. */
    const struct cache_report *cache; /* Or NULL. */
};

/* The job that a dedicated agent brings, and its part in it. */
struct dedicated_hello {
    struct job_policy policy;
    GBytes *spec;        /* As for core_submit. */
    uint64_t last_job;   /* The key of the one that it was last admitted to, or 0. */
    uint64_t unused_key; /* For the job, if it has to be submitted. */
    int node_rank;
    const char *role;
};

struct host_hello {
    const char *name;
    uint64_t incarnation;                           /* New each time the agent starts. */
    const char *address;                            /* The one that it advertises. */
    const char *peer_address, *coordinator_address; /* The two ends of its link, as seen here. */
    const char *transfer_address;                   /* NULL for the usual one. */
    uint16_t transfer_port;
    int cpus;
    char *const *labels; /* K=V, NULL-terminated. */
    struct host_report state;
    const struct job_report *jobs;
    size_t job_count;
    const struct dedicated_hello *dedicated; /* NULL for an ordinary agent. */

    /* Of its state directory, whose earlier agents' ranks are gone. None if it keeps no record. */
    const uint64_t *incarnations;
    size_t incarnation_count;
    struct journal_mark mark;
    int64_t clock_lead_ms; /* Of our reading of the journal's clock over its; 0 if unknown. */
    bool clock_is_rough;   /* It goes by the host's own wall clock. */
    const struct job_end *ends;
    size_t end_count;
};
