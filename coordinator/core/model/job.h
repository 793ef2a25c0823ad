/* A job: its settings, its progress and its outcome.
 * The journal holds the values of these enums, so new ones go at the end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/cache/state.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/recovery.h"
#include "coordinator/core/model/stopwatch.h"

struct core;

#define UNLIMITED INT32_MAX
#define TOPOLOGY_LABELS_MAX 4

enum grow_mode { GROW_NOW, GROW_NEVER, GROW_AFTER_WRITE };
enum preload_mode { PRELOAD_AUTO, PRELOAD_NONE, PRELOAD_MODULES };

struct job_policy {
    int min, max, multiple_of; /* In ranks, or in hosts with `whole_hosts`. */
    bool whole_hosts;
    int cpus_per_rank;
    int gpus_per_rank; /* Negative until the pool has a host to tell by. See gpu_default.h. */
    char **required_labels, **same_labels;
    char **topology_labels; /* Keys, the widest first. See schedule/topology/domains.h. */
    int reset_limit, max_failures;
    int fatal_exit_code; /* 0 for none. */
    int64_t elastic_timeout_ms, settle_ms, grace_ms;
    bool grace_holds_after_failure;
    int notice_signal;
    enum grow_mode grow;
    int blacklist_after; /* 0 for never. */
    int64_t cooldown_min_ms, cooldown_max_ms;
    int64_t backoff_min_ms, backoff_max_ms; /* 0 for none. */
    int priority;
    bool is_preemptible;
    int64_t time_limit_ms;                                           /* 0 for none. */
    int64_t hang_timeout_ms, startup_timeout_ms, silence_timeout_ms; /* 0 for none. */
    enum preload_mode preload;
    bool replaces_stragglers;
    /* Newcomers go last, because ranks copy their state from rank 0, whether it has any or not. */
    bool ranks_by_age;
    bool needs_survivor;    /* It fails rather than start again from nothing. */
    bool needs_cross_ranks; /* As Horovod does. */
    char *rendezvous;       /* The id of a dedicated job, or NULL. See dedicated.h. */
    bool ranks_are_fixed;   /* Each of its agents names its node rank. */
};

enum job_phase {
    PHASE_WAITING, /* For slots, or for ranks to be ready. */
    PHASE_RUNNING,
    PHASE_STOPPING,
    PHASE_RELEASING, /* It has ended; its last output is on the way. */
    PHASE_DONE,
};

enum job_outcome { OUTCOME_NONE, OUTCOME_SUCCEEDED, OUTCOME_FAILED, OUTCOME_CANCELLED };

/* Why a job has fewer slots than its minimum. */
enum shortage { SHORTAGE_NONE, SHORTAGE_QUEUED, SHORTAGE_COOLDOWN, SHORTAGE_POOL };

enum job_limit_code {
    JOB_LIMIT_NONE,
    JOB_LIMIT_MAX_FAILURES,
    JOB_LIMIT_RESET_LIMIT,
    JOB_LIMIT_ELASTIC_TIMEOUT,
};

/* The limit at which a job failed, for front ends that have their own names for the flags. */
struct job_limit {
    enum job_limit_code code;
    int64_t allowed, reached; /* Failures, resets, or milliseconds of waiting. */
    char *cause;              /* The last failure, or what the job lacked. */
};

/* How far a job has come, as far as it matters to what may be done before the next commit. */
struct job_stage {
    enum job_phase phase;
    int generation;
    enum job_outcome outcome;
};

/* See health/retries.h. */
struct retry_wait {
    int streak; /* Failures in a row, with little running time between them. */
    int64_t until_ms;
    bool is_unreported;
};

/* See health/damping.h. */
struct damping {
    bool has_grown; /* At `grown_ms`, and has lost no host since. */
    int64_t grown_ms;
    int undone;      /* Growths in a row that the loss of a host soon undid. */
    int64_t hold_ms; /* For how long new slots must have been ready. */
};

/* These four are for progress/goodput.h. The journal holds the values of the enum. */
enum loss {
    LOSS_RESET,
    LOSS_STARTUP,
    LOSS_IMPORTS,
    LOSS_LOADING,
    LOSS_SAVING,
    LOSS_PAUSES,
    LOSS_REPEATED,
    LOSS_SHUTDOWN,
    LOSS_COUNT,
};

struct time_split {
    int64_t kept_ms, lost_ms[LOSS_COUNT];
    /* Of the last generation that had steps. */
    int64_t reached; /* In thousandths of a step. */
    int64_t step_us;
    int64_t rest_ms; /* After its last step. */
    enum loss rest_loss;
};

/* The steps of the present generation, as in struct pace. Moments are 0 until they have come. */
struct step_run {
    int64_t heard_ms, first_ms, last_ms;
    int64_t exit_ms; /* When a rank began to exit, after the last step. */
    int64_t steps, usual_us;
    bool is_numbered;
    bool counts_anew;         /* Its numbers do not tell how much of the run before was kept. */
    int64_t from, to, fallen; /* In thousandths of a step. */
    int64_t imports_ms, loading_ms, saving_ms, final_saving_ms;
    int64_t idle_ms; /* Saves and pauses together. */
};

struct goodput {
    bool has_steps, is_upper_bound;
    bool has_counted_anew; /* In an earlier generation. */
    int64_t step;
    double steps_per_second;
    struct time_split past; /* Earlier generations. */
    struct step_run run;
    int64_t fault_ms;     /* When the reset began, if no step has followed yet; or 0. */
    int fault_generation; /* The last that has stopped. */
};

/* Why links are tested, the least urgent first. */
enum link_cause { LINK_CAUSE_NONE, LINK_CAUSE_RETEST, LINK_CAUSE_SUSPICION, LINK_CAUSE_FAILURE };

/* See links/symptoms.h. */
struct link_symptoms {
    int64_t started_ms; /* Of the generation that this is about. */
    int64_t look_ms, stall_ms;
    double best_rate;
    bool has_waited;
};

/* See links/bad_links.h. */
struct link_watch {
    struct link_test *test; /* Under way, for `cause`; or NULL. */
    enum link_cause cause, wanted;
    int failures; /* Of the job's count, those that a test may yet explain. */
    int64_t tested_ms;
    int64_t measure_ms; /* When rates are to be measured, or 0. */
    int64_t next_measure_ms;
    struct link_symptoms symptoms;
};

struct job {
    uint64_t key; /* Names it on the wire, and is never used again. */
    unsigned id;  /* Names it for people. */
    struct job_policy policy;
    enum job_phase phase;
    GPtrArray *allocations;
    struct generation generation;

    bool is_pending; /* Until the journal has it, nothing is done for it and nobody sees it. */
    bool is_unsaved, is_being_saved, has_unsaved_spec;
    struct job_stage saved, saving; /* By the last commit, and by the one under way. */
    int64_t release_sent_ms;        /* If that had to wait for a commit. NEVER while it does. */

    struct job_recovery recovery;
    struct job_cache cache;

    /* Of a dedicated job. */
    int submitted_min, submitted_max; /* Its agents must agree on these, even if it is scaled. */
    bool has_roles;                   /* Some agent has named one. */
    bool has_new_arrivals;
    GHashTable *comers; /* Keys of its first `submitted_max` hosts, or NULL. */

    enum shortage shortage;
    int pool_offers; /* What it could have, in its own unit, while it is short. */
    bool shortage_is_reported;
    struct stopwatch below_minimum; /* Against --elastic-timeout. */
    int64_t settling_since_ms;
    bool has_run;
    bool is_in_place;           /* Its ranks use muster_join. */
    bool starts_cold;           /* Even so, the next generation will have new processes. */
    bool keeps_home_ranks;      /* Its ranks are to be in that order, and rank 0 may be new. */
    int kept_ranks, kept_units; /* The one size that its state allows, or 0. */

    GBytes *import_plan; /* What its ranks import, for agents to read; or NULL. Never stored. */
    uint32_t plan_serial;
    bool may_lack_spares; /* Slots have been granted anew since they were chosen. */

    /* The reset under way. */
    char *reset_reason;
    int64_t reset_began_ms;
    int previous_size;
    int least_generation; /* Agents have seen those below it. */
    bool is_owed_growth;  /* It has shrunk for another job. */
    int owed_size;        /* From which it shrank, unless it has had a reset of its own since. */

    int resets, failures;
    int64_t last_reset_ms;   /* The latest `reset_ms` of a generation. */
    struct stopwatch steady; /* Running time since the last failure. */
    struct goodput goodput;
    struct step_history *step_history; /* NULL before its first step. Never stored. */
    struct failure last_failure;
    int64_t failed_after_ms; /* The age of the generation whose failure was last counted, */
    int failed_size;         /* and its world size. */
    int forgiven;            /* Failures that steady running has taken off the count since. */
    struct retry_wait backoff;
    struct damping damping;
    int64_t longest_pause_ms; /* In its progress, that it got over. Never stored. */
    GArray *slow_ranks;       /* That have been stragglers on two hosts; or NULL. */
    bool has_default_gpus;    /* It was given no --gpus-per-rank. */
    struct link_watch links;

    enum job_outcome outcome;
    int exit_code;
    char *outcome_detail;
    char *commander; /* Who submitted it, while it is pending; then who cancelled it. Or NULL. */
    struct job_limit limit;
    bool end_is_reported; /* By a coordinator that died before it could record that. */
    int64_t submitted_ms, started_ms, ended_ms;
};

int job_policy_check(const struct job_policy *policy, struct muster_error *err);
bool policy_allows_size(const struct job_policy *policy, int units);

void job_free(void *self);
struct job_stage job_stage(const struct job *job);
/* What `dedicated.job` must be on a host that the job may use. */
uint64_t job_dedication(const struct job *job);
/* Also while it is still deciding why some of its ranks have ended. */
bool job_is_stopping(const struct job *job);
/* Whether a host can import ahead for it without having run a rank. */
bool job_has_imports(const struct job *job);
/* Whether only slots that have a process already count as ready. */
bool job_counts_warm_only(const struct job *job);

/* The first outcome stands. The job ends once its ranks have stopped, so if it may be in
 * PHASE_RUNNING, call stop_for_outcome next. */
void job_conclude(struct core *core, struct job *job, enum job_outcome outcome, int exit_code,
                  const char *format, ...) MUSTER_PRINTF(5);
/* The same, with the text for that limit. The cause is copied. */
void job_fail_at_limit(struct core *core, struct job *job, int exit_code, struct job_limit limit);
void job_succeed(struct core *core, struct job *job);

void job_add_comer(struct job *job, const char *host_key);
/* Whether it is a dedicated job that has succeeded while more agents could have come. */
bool job_had_room(const struct job *job);
