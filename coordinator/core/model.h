/* The core's state. The shell may read it, and changes it only through core.h. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/duration.h"
#include "common/each.h"

#define UNLIMITED INT32_MAX
#define HOST_CPUS_MAX 100000

/* The journal holds the values of enums, so new ones go at the end. */

/* Hosts */

enum link_state {
    LINK_UP,
    LINK_CLOSED, /* Only just; if it comes back in time, nothing restarts. */
    LINK_LOST,   /* Its ranks may be running still. */
    LINK_DIED,   /* The agent and its ranks are known to be gone. */
    LINK_LEFT,   /* The same, as planned. */
};

enum drain_mode {
    DRAIN_NONE,
    DRAIN_WHEN_IDLE,
    DRAIN_NOW,
    DRAIN_ABRUPTLY, /* Its ranks are killed unwarned, to rehearse a loss. */
};

struct host_gpu {
    const char *id, *model; /* Interned, so that a reset copies and compares no text. */
    uint64_t memory_total, memory_free;
    char *fault;
    struct allocation *owner;
};

/* Counted, since an action may outlast its place in the pool. */
struct host {
    struct session *session; /* The shell's: the link to its agent, or NULL. */
    GPtrArray *allocations;
    enum link_state link;
    int64_t heard_ms, link_changed_ms;
    GList link_node; /* In the queue for its link state. */

    char *name, *key; /* The key is the name in lower case. */
    char *address, *peer_address, *coordinator_address;
    GTreeNode *tree_node;
    uint64_t incarnation;
    uint64_t output_taken; /* The shell's: the last sequence number from this incarnation. */
    char **labels;
    int cpus;
    struct host_gpu *gpus;
    size_t gpu_count;

    int64_t joined_ms;
    char *loss;       /* How the link ended, as in "host b ...". */
    bool is_awaited;  /* It has not dialled since the coordinator restarted. */
    int64_t lease_ms; /* That its agent was last given. */

    bool checks_health;
    uint32_t health_asked, health_answered;
    int64_t health_asked_ms;
    char *health_fault;

    enum drain_mode drain;
    int64_t drain_deadline_ms;
    bool drain_is_rehearsal;
    char *departure; /* The agent's own reason to drain. */
    int64_t departure_ms;

    bool is_listed;
    int slot_cap;

    GArray *strays;   /* Keys of jobs that have processes here which no generation wants. */
    bool is_stuck;    /* They outlived SIGKILL. */
    bool is_reserved; /* For a queued job, while slots are granted. */
};

/* One line of the list that discovery gave. */
struct listing_entry {
    char *name;
    int slot_cap;
};

/* Ranks and generations */

enum rank_state { RANK_STARTING, RANK_RUNNING, RANK_EXITED, RANK_NOT_SPAWNED };

enum rank_activity { RANK_IS_ASLEEP, RANK_IS_WAITING, RANK_IS_BUSY, RANK_IS_STOPPED };

/* What the watchdog's latest survey showed of a running rank. */
struct vitals {
    enum rank_activity activity;
    bool has_beaten, is_unresponsive;
    int64_t quiet_for_ms, beating_for_ms, unpaused_for_ms;
    int64_t step, collectives; /* The latter is negative if unknown. */
};

/* Every reset of a large job makes and fills these anew, so it fits one cache line. */
struct rank {
    enum rank_state state;
    int pid;
    int exit_code, signo;
    bool after_notice;  /* It was still running when its agent told it to stop. */
    bool by_our_signal; /* `signo` is one that its agent sent. */
    bool had_raised;    /* It had begun a traceback before the notice. */
    bool out_of_memory;
    bool is_alive;  /* It has left the generation rather than exited. */
    bool lost_peer; /* By its own account, its error is only that. */
    bool has_resumed;
    struct vitals *vitals; /* NULL if unknown. */
    char *const *gpus;     /* Only in a report. */
    size_t gpu_count;
    char *message;       /* Its traceback or last lines, or NULL. */
    uint64_t exit_order; /* In which the core heard of exits. */
};

/* The weakest first. */
enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_VICTIM,      /* An error that says that a peer went away. */
    EVIDENCE_INTERRUPTED, /* It was already failing when it was told to stop. */
    EVIDENCE_OWN_ERROR,
    EVIDENCE_SIGNAL, /* One that muster did not send. */
    EVIDENCE_SPAWN,
    EVIDENCE_HANG,
    EVIDENCE_HARDWARE,
    EVIDENCE_HOST_LOST,
};

/* What a member's ranks show, so that a round of decisions need not read every rank of a job. */
struct rank_summary {
    int starting, running, finished;
    bool had_notice;
    enum evidence evidence; /* The strongest, */
    int suspect;            /* and the local rank that gives it. */
};

enum member_state {
    MEMBER_PLACED, /* Waits for the store's port. */
    MEMBER_RUNNING,
    MEMBER_STOPPED,
};

/* One host's part in a generation. */
struct member {
    struct allocation *allocation; /* NULL once the host or the job's claim on it is gone. */
    char *host, *address;
    uint64_t incarnation;
    int node_rank, first_rank, size;
    char **gpus; /* Interned. */
    struct rank *ranks;
    struct rank_summary summary;
    enum member_state state;
    bool is_survivor; /* The agent that was given this place is still there. */
    char *loss;       /* How the host was lost in this generation, or NULL. */
    bool is_excused;  /* Its loss was announced or asked for, or its hang is a guess. */
    char *hardware_fault;
    char *hang; /* Why `hung_rank`, a local one, is held to be hung; or NULL. */
    int hung_rank;
    bool is_quiet;
    uint32_t survey_serial; /* That it has answered. */
    int64_t rejoining_ms;   /* When it last said that its reset sequence was within its time. */
    uint32_t kill_serial;   /* Of the survey that follows an overdue kill; or 0. */
    int64_t kill_confirmed_ms;
};

enum failure_kind {
    FAILURE_NONE,
    FAILURE_EXIT,
    FAILURE_SIGNAL,
    FAILURE_OOM,
    FAILURE_HANG,
    FAILURE_HARDWARE,
    FAILURE_HOST_LOST,
    FAILURE_SPAWN,
};

/* The one root cause of a generation's end. */
struct failure {
    enum failure_kind kind;
    int generation;
    int64_t at_ms;
    int rank; /* -1 if it was the host as a whole. */
    char *host;
    int exit_code, signo; /* 0 where there is none. */
    bool blames_host;
    char *summary, *message;
    GArray *victims; /* Ranks that failed because of it. */
};

/* Jobs */

struct spawn_error {
    char *message; /* NULL for none. */
    int exit_code;
    bool is_transient;
};

/* What one job has, and has been through, on one host. */
struct allocation {
    struct job *job;
    struct host *host;
    struct member *member; /* In the latest generation, or NULL. */

    int granted;  /* Slots, by the allocator. */
    GArray *gpus; /* For those slots: indices into the host's. */
    int kept;     /* Of its earlier grant, while slots are granted. */
    /* Home ranks, in order: those that it is granted, and those that its processes have. */
    GArray *homes, *homes_in_use;
    bool has_taken_home; /* One of those is another's by now, so its processes must go. */
    bool may_be_warming; /* It may have begun a process that it has not reported. */

    bool has_served; /* In some generation. */
    bool is_engaged; /* The agent knows of the job, so it must be told to release it. */
    bool must_ask;
    int asked, ready; /* Slots, in the latest ACTION_PREPARE and the answer. */
    int warm;         /* Processes that could take a place without starting afresh. */
    bool warms;       /* It was asked to start the missing ones ahead of their places. */
    uint32_t serial;
    int64_t asked_ms; /* From when its answer is waited for. */
    struct spawn_error unfit;
    int64_t unfit_until_ms;
    int unfit_streak; /* Times that it has been unfit since it was last ready. */

    int blames, cooldowns;
    int64_t cooldown_until_ms; /* 0 when it is not blacklisted. */
    int failures;              /* Of the job's count, those that it caused. */
    bool is_refundable;
    int refunded; /* Last time. It is taken back if the job then fails elsewhere. */
};

enum grow_mode { GROW_NOW, GROW_NEVER, GROW_AFTER_WRITE };

struct job_policy {
    int min, max, multiple_of; /* In ranks, or in hosts with `whole_hosts`. */
    bool whole_hosts;
    int cpus_per_rank;
    int gpus_per_rank; /* Negative until the pool has a host to tell by. */
    char **required_labels, **same_labels;
    int reset_limit, max_failures;
    int fatal_exit_code; /* 0 for none. */
    int64_t elastic_timeout_ms, settle_ms, grace_ms;
    int notice_signal;
    enum grow_mode grow;
    int blacklist_after; /* 0 for never. */
    int64_t cooldown_min_ms, cooldown_max_ms;
    int priority;
    bool is_preemptible;
    int64_t time_limit_ms;                                           /* 0 for none. */
    int64_t hang_timeout_ms, startup_timeout_ms, silence_timeout_ms; /* 0 for none. */
    bool preloads; /* A host does the job's imports before its slots are ready. */
    /* Newcomers go last, because ranks copy their state from rank 0, whether it has any or not. */
    bool ranks_by_age;
    bool needs_survivor; /* It fails rather than start again from nothing. */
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

enum write_watch_state { WRITE_UNWATCHED, WRITE_WATCHED, WRITE_SEEN };

/* Moments are NEVER until they have come. */
struct generation {
    int number;         /* -1 before the first. */
    GPtrArray *members; /* By node rank. */
    int world_size;
    uint16_t store_port;
    bool is_announced;
    bool is_in_home_order;
    bool is_wrong_size; /* For its ranks' state. They are all to be started again. */
    enum write_watch_state write_watch;
    int64_t started_ms, spoke_ms;
    int64_t announced_ms;   /* 0 before that. */
    int64_t first_error_ms; /* Or when the first rank accepted an invitation. */
    bool is_cut_off;        /* No member is in touch. */
    int64_t in_touch_ms;    /* When the first came back after that. */

    uint32_t survey_serial; /* 0 unless the watchdog is waiting for answers. */
    int64_t next_survey_ms;
    char *invitation; /* Why ranks in place have been asked to leave, or NULL. */
    int64_t invitation_ends_ms;

    uint64_t signals_sent; /* By `muster signal`: bit signo - 1. */
    unsigned yields_to;    /* The id of a queued job that needs some of its slots, or 0. */
    int64_t unbound_ms;    /* When `muster scale` raised the --max that it had reached, or 0. */

    int64_t stop_began_ms, kill_ms;
    bool stops_survivors; /* The job has ended while they waited. They have until `kill_ms`. */
    bool stop_is_planned;
    bool stop_is_free; /* It is for another job's sake, so --reset-limit does not count it. */
    char *stop_reason; /* Once it has been judged, the root cause. */
};

/* Counts only while it runs. */
struct stopwatch {
    int64_t elapsed_ms, since_ms;
    bool is_running;
};

struct job {
    uint64_t key; /* Names it on the wire, and is never used again. */
    unsigned id;  /* Names it for people. */
    struct job_policy policy;
    enum job_phase phase;
    GPtrArray *allocations;
    struct generation generation;

    enum shortage shortage;
    int pool_offers; /* What it could have, in its own unit, while it is short. */
    bool shortage_is_told;
    struct stopwatch starved; /* Against --elastic-timeout. */
    int64_t settling_since_ms;
    bool has_run;
    bool is_in_place;           /* Its ranks use muster_join. */
    bool starts_cold;           /* Even so, the next generation will have new processes. */
    bool keeps_home_ranks;      /* Its ranks are to be in that order, and rank 0 may be new. */
    int kept_ranks, kept_units; /* The one size that its state allows, or 0. */

    /* The reset under way. */
    char *reset_reason;
    int64_t reset_began_ms;
    int previous_size;
    int least_generation; /* Agents have seen those below it. */
    bool is_owed_growth;  /* It has shrunk for another job. */

    int resets, failures;
    struct stopwatch steady;     /* Running time since the last failure. */
    struct stopwatch productive; /* All of its running time. */
    struct failure last_failure;

    enum job_outcome outcome;
    int exit_code;
    char *outcome_detail;
    bool end_is_told; /* By a coordinator that died before it could record that. */
    int64_t submitted_ms, started_ms, ended_ms;
};

struct core_settings {
    int64_t host_timeout_ms, lease_ms;
    uint32_t seed;
    bool has_discovery;      /* No new host works before it has been listed. */
    bool matches_names_only; /* Each entry of the list has an agent of exactly that name. */
};

struct core {
    struct core_settings settings;
    GRand *random;
    GQueue actions;
    uint32_t serial;
    uint64_t exits_heard;

    int64_t now_ms, wake_ms, jobs_wake_ms;
    int64_t patient_until_ms; /* After a stall of our own, nobody is given up before this. */
    bool jobs_are_stale, grants_are_stale;

    GTree *hosts;                    /* By key, in natural order. */
    GQueue up, closed, disconnected; /* Hosts, the longest silent first. */
    GTree *listing;                  /* By name; NULL without discovery. */
    GTree *listing_by_short_name;

    GHashTable *jobs;  /* By key. */
    GPtrArray *active; /* By priority, and then in order of submission. */
    GQueue history;    /* Done jobs, the oldest first. */
};

static inline struct host *host_at(GTreeNode *node) {
    return node ? g_tree_node_value(node) : NULL;
}

static inline struct host *host_after(const struct host *host) {
    return host_at(g_tree_node_next(host->tree_node));
}

/* In the order of their names. */
#define FOR_EACH_HOST(item, core)                                                                  \
    for (struct host * (item) = host_at(g_tree_node_first((core)->hosts)); (item);                 \
         (item) = host_after(item))
