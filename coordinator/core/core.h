/* Every decision of the coordinator, as a pure state machine: events and the time go in, actions
 * come out. It has no sockets, no clock and no unseeded randomness.
 *
 * An event only records a fact. core_advance then does whatever all the facts call for, so a burst
 * of events costs one round of decisions, and their order within the burst does not matter. */
#pragma once

#include "common/error.h"
#include "coordinator/core/action.h"
#include "coordinator/core/model.h"

/* What an agent says of its host: with its hello, and whenever it changes. */
struct host_report {
    const struct host_gpu *gpus; /* The same GPUs for as long as the agent lives. */
    size_t gpu_count;
    bool checks_health;
    uint32_t health_serial; /* Of the latest check that has ended; 0 before the first. */
    const char *health_fault;
    const char *departure; /* Why it is about to go, or NULL. */
    int64_t departs_in_ms; /* Or NEVER. */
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
    bool keeps_home_ranks;
    const int *home_ranks; /* Of its processes, if it keeps them. */
    size_t home_rank_count;
    int kept_size; /* That a rank of this generation has asked for, or 0. */
    uint32_t survey_serial;
    uint16_t store_port;
    const struct rank *ranks;
    size_t rank_count;
};

struct host_hello {
    const char *name;
    uint64_t incarnation;                           /* New each time the agent starts. */
    const char *address;                            /* The one that it advertises. */
    const char *peer_address, *coordinator_address; /* The two ends of its link, as seen here. */
    int cpus;
    char *const *labels; /* K=V, NULL-terminated. */
    struct host_report state;
    const struct job_report *jobs;
    size_t job_count;
};

struct listed_host {
    const char *name;
    int slots; /* Negative for no cap. */
};

struct core *core_new(const struct core_settings *settings, int64_t now_ms);
void core_free(struct core *core);

/* Precedes the events that happen at that time. The clock is monotonic. */
void core_set_time(struct core *core, int64_t now_ms);
/* Decides, and returns the time at which to be called again if nothing happens before. */
int64_t core_advance(struct core *core);
/* The oldest action not yet taken, or NULL. Release it with action_free. */
struct action *core_next_action(struct core *core);

struct host *core_find_host(const struct core *core, const char *name);
struct job *core_find_job(const struct core *core, uint64_t key);
/* Also while it is still deciding why some of its ranks have ended. */
bool job_is_stopping(const struct job *job);

/* The address at which the host reaches the head node, or NULL if that is loopback. */
const char *host_head_address(const struct host *host);
/* An agent that dialled loopback is on the head node, so other hosts reach it at `head`, which is
 * the host_head_address of any of them. */
const char *host_reachable_address(const struct host *host, const char *head);

/* From agents. A hello with another incarnation replaces the agent of that name. */
struct host *core_host_hello(struct core *core, const struct host_hello *hello);
void core_host_heard(struct core *core, struct host *host);
/* A hint that its report is about to come. */
void core_prefetch_host(const struct host *host);
void core_host_report(struct core *core, struct host *host, const struct host_report *report);
void core_job_report(struct core *core, struct host *host, const struct job_report *report);
/* One of its ranks has printed or reported something. */
void core_job_spoke(struct core *core, struct job *job);
void core_job_released(struct core *core, struct host *host, uint64_t key);
void core_link_closed(struct core *core, struct host *host);
/* The agent has exited, and every process that it started is known to be gone. */
void core_host_farewell(struct core *core, struct host *host, bool was_planned);

/* From discovery. Until the first list, restored hosts stand as they were listed. */
void core_set_listing(struct core *core, const struct listed_host *hosts, size_t count);
/* The listed names that no agent has had, or that none has now. They last as long as the list. */
GPtrArray *listing_without_agents(const struct core *core, bool lost_ones_too);

/* From operators. */
void core_drain(struct core *core, struct host *host, enum drain_mode mode, int64_t within_ms);
void core_undrain(struct core *core, struct host *host);
/* For `muster chaos`: drains or, with DRAIN_NONE, undrains, unless an operator has drained it. */
void core_rehearse(struct core *core, struct host *host, enum drain_mode mode);
int core_forget(struct core *core, struct host *host, struct muster_error *err);

int job_policy_check(const struct job_policy *policy, struct muster_error *err);
/* The policy has passed job_policy_check, and is copied. */
struct job *core_submit(struct core *core, uint64_t key, unsigned id,
                        const struct job_policy *policy);
/* Takes back a submission, before core_advance has seen it. */
void core_withdraw(struct core *core, struct job *job);
void core_cancel(struct core *core, struct job *job, bool at_once);
/* 0 keeps a bound as it is. */
int core_scale(struct core *core, struct job *job, int min, int max, struct muster_error *err);
int core_signal(struct core *core, struct job *job, int signo, struct muster_error *err);

#include "coordinator/core/explain.h"
#include "coordinator/core/nodes.h"
#include "coordinator/core/snapshot.h"
