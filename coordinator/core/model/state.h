/* All that the core knows, and when it must next decide. The shell may read the model, and changes
 * it only through the inputs that core.h describes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/recovery.h"

struct core_settings {
    int64_t host_timeout_ms, lease_ms;
    uint32_t seed;
    bool has_discovery;      /* No new host works before it has been listed. */
    bool matches_names_only; /* Each entry of the list has an agent of exactly that name. */
    uint64_t term;           /* See struct journal_mark. */
};

struct host;
struct job;

struct job_name {
    uint64_t key;
    unsigned id;
};

/* What differs from the journal. Any of it may have left the core since. */
struct changes {
    GHashTable *hosts; /* Their keys. */
    GArray *jobs;      /* struct job_name */
};

struct core {
    struct core_settings settings;
    GRand *random;
    GQueue actions;
    uint32_t serial;
    uint64_t exits_heard;
    const char *commander; /* See core_set_commander. */

    int64_t now_ms, wake_ms, jobs_wake_ms;
    int64_t timeouts_resume_ms; /* After a stall or a restart of ours, none expires before this. */
    bool jobs_are_stale, grants_are_stale;

    GTree *hosts;                    /* By key, in natural order. */
    GQueue up, closed, disconnected; /* Hosts, the longest silent first. */
    GTree *listing;                  /* By name; NULL without discovery. */
    GTree *listing_by_short_name;

    GPtrArray *link_tests;

    GQueue awaiting_jobs;  /* Connections whose dedicated job is pending. */
    bool has_new_arrivals; /* Some job has. */

    GHashTable *jobs;   /* All of them, by key. */
    GPtrArray *pending; /* Submitted, and not in the journal yet. */
    GPtrArray *active;  /* By priority, and then in order of submission. */
    GQueue history;     /* Done jobs, the oldest first. */
    unsigned last_job_id;
    struct recovery recovery;

    /* See durability.h. Commits are numbered from 1. */
    struct changes unsaved, saving;
    uint64_t commits_wanted, commits_begun, commits_ended;
    char *commit_failure;  /* Why the last one failed, or NULL. */
    GQueue held, released; /* Actions that wait for a commit, and those that no longer do. */
    GHashTable *last_held; /* For each job and receiver. */
};

/* For trees of names: "gpu2" comes before "gpu10". */
int compare_naturally(const void *a, const void *b, void *unused);
struct host *core_find_host(const struct core *core, const char *name);
/* Not one that is pending. */
struct job *core_find_job(const struct core *core, uint64_t key);
struct job *core_find_pending_job(const struct core *core, uint64_t key);

/* The next commit will write it, or delete it if it is gone by then. */
void core_mark_host_unsaved(struct core *core, const struct host *host);
void core_mark_job_unsaved(struct core *core, struct job *job);

/* Whether the moment has come. If not, the jobs are looked at again when it does. */
bool core_due(struct core *core, int64_t moment_ms);
/* Has core_advance look at every job again. */
void core_request_round(struct core *core);
/* The same, after it has granted slots anew. */
void core_reallocate(struct core *core);
/* As of the last commit that has ended. */
struct journal_mark core_mark(const struct core *core);
/* Whether hosts are still dialling again, after we were stopped or restarted. */
bool core_awaits_reconnects(const struct core *core);
