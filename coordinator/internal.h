/* What the files of the coordinator's shell share, by the file that defines it. */
#pragma once

#include <jansson.h>

#include "coordinator/coordinator.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_log.h"
#include "os/clock.h"
#include "os/log.h"
#include "proto/link.h"
#include "proto/version.h"

struct coordinator {
    const struct coordinator_options *options;
    struct event_base *base;
    struct core *core;
    struct event *round;
    int64_t round_cost_us, rests_until_ms;
    bool awaits_end_of_rest; /* `round` is set for then, or is on its way. */
    unsigned reports_due;    /* Agents that have yet to answer a start or a stop. */
    int lock_fd;
    char *failure;

    struct link_key *key;
    struct listener *listener;
    GQueue sessions;
    struct capacity *capacity;
    struct log_throttle strangers, namesakes;
    GSList *running_diagnostics;

    char *jobs_dir;
    GHashTable *records; /* By job key. */
    unsigned last_job_id;
    struct journal *journal;
    struct stream *timeline; /* Of the whole pool. */

    struct discovery_sync *discovery_sync; /* NULL without discovery. */
};

/* One link, to an agent or to a command. */
struct session {
    struct coordinator *coordinator;
    struct link *link;
    GList node;
    GList *handshake; /* Until it has proven the token. */
    int64_t accepted_ms;
    bool is_lasting, is_closing, owes_report, recalls_gpus;

    struct host *host;           /* Once an agent has been admitted. */
    char **started_gpus;         /* Interned: those of its last start, if it recalls them. */
    struct known_settings known; /* To that agent. */
    Wire__Hello *hello;          /* While it waits to learn whether its name is free. */
    struct event *receipt;       /* Tells it what output has been taken. */
    struct session *incumbent;   /* Who has that name. */
    GSList *challengers;
    uint64_t dedicated_job; /* The key of the job that it brought along, or 0. */

    struct follower *follower;
    struct diagnostics *diagnostics;
};

#define STREAM_COUNT (WIRE__FOLLOW__STREAM__RESULTS + 1)

/* How a job stood when the journal last took it. */
struct written {
    bool is_known;
    enum job_phase phase;
    int generation;
    enum job_outcome outcome;
};

/* What the shell keeps of a job. */
struct record {
    struct coordinator *coordinator;
    struct job *job;
    uint64_t key;
    unsigned id;
    Wire__JobSpec *spec;
    char *dir;
    struct stream *streams[STREAM_COUNT]; /* By Wire__Follow__Stream. */
    json_t *datasets;
    struct written written;
    bool has_roles;     /* Some node has named one. */
    GHashTable *logged; /* From before a restart: the last sequence number, by incarnation. */
};

/* coordinator.c */

/* The core, for an event that happens now. A round of decisions follows soon. */
struct core *coordinator_core(struct coordinator *coordinator);
/* Ends the rest between rounds. */
void coordinator_wake(struct coordinator *coordinator);
/* Has a round at once. */
void coordinator_decide(struct coordinator *coordinator);

/* session.c */

void session_accept(int fd, const struct sockaddr *peer, void *coordinator);
void session_free(struct session *session);
/* Keeps count of reports_due. The last one that comes ends the rest between rounds. */
void session_expect_report(struct session *session, bool is_expected);
/* Says why, and hangs up. */
void session_refuse(struct session *session, const char *reason);

/* capacity.c */

struct capacity *capacity_new(struct coordinator *coordinator);
void capacity_free(struct capacity *capacity);
void capacity_note_caller(struct session *session);
void capacity_end_handshake(struct session *session);
/* Whether there is room for what a caller asks. If not, it has been told, and is hung up on. */
bool capacity_admits(struct session *session, const Wire__Message *message);
/* The session is about to end. */
void capacity_release(struct session *session);

/* admission.c */

void admission_take_hello(struct session *session, const Wire__Hello *hello);
/* The agent has shown that it is alive, so those who wait for its name cannot have it. */
void admission_confirm(struct session *session);
/* The session is about to end. */
void admission_withdraw(struct session *session);

/* reports.c */

struct host *reports_take_hello(struct session *session, const Wire__Hello *hello);
void reports_take(struct session *session, const Wire__Message *message);
void reports_take_farewell(struct session *session, const Wire__Farewell *farewell);

/* orders.c */

void orders_carry_out(struct coordinator *coordinator);

/* requests.c */

/* False if the message is no request. */
bool requests_answer(struct session *session, const Wire__Message *message);

/* rendezvous.c */

/* Finds or makes the job that a node brings. Returns the node's labels, or NULL to refuse it. */
char **rendezvous_enrol(struct session *session, const Wire__Hello *hello,
                        struct muster_error *err);
/* Tells a node that has just been admitted how its job stands. */
void rendezvous_greet(struct session *session);
/* For each action, once it has been carried out. */
void rendezvous_follow(struct coordinator *coordinator, const struct action *action);
void rendezvous_count_role(const struct record *record, Wire__Start *start);

/* store_relay.c */

/* In place of session_accept, for a transient coordinator. Relays end with the process. */
void store_relay_accept(int fd, const struct sockaddr *peer, void *self);

/* diagnostics.c */

void diagnostics_start(struct session *asker, const Wire__Examine *request);
void diagnostics_take_findings(struct session *agent, const Wire__Findings *findings);
void diagnostics_cancel(struct session *asker);

/* record.c */

int records_open(struct coordinator *coordinator, bool *ret_was_used, struct muster_error *err);
struct record *record_add(struct coordinator *coordinator, uint64_t key, unsigned id,
                          const Wire__JobSpec *spec);
/* Mends its logs after a restart. */
void record_recover(struct record *record);
/* Returns once the journal has it. */
struct record *record_new(struct coordinator *coordinator, uint64_t key, const Wire__JobSpec *spec,
                          struct muster_error *err);
struct record *record_find(const struct coordinator *coordinator, uint64_t key);
/* By id, or else the latest with that --name. */
struct record *record_find_named(const struct coordinator *coordinator, const char *name,
                                 struct muster_error *err);
void record_add_output(struct record *record, const Wire__Output *output);
void record_add_event(struct record *record, const Wire__Event *event);
/* Tells its followers that it has ended. */
void record_publish(struct record *record);
void record_expire(struct record *record);

/* status.c */

/* All return JSON. A generation is described without its ranks. */
char *status_describe_generation(const struct generation *generation);
char *status_describe_ranks(const struct generation *generation);
/* `only` may be NULL for all jobs. */
char *status_describe(const struct coordinator *coordinator, const struct record *only);

/* Its parts, for those who show a page at a time. */
void status_put_host(GString *out, const struct host *host);
void status_put_rank(GString *out, const struct member *member, int local_rank);
void status_put_generations(GString *out, const struct record *record, bool with_ranks);
json_t *status_describe_absent_host(const struct coordinator *coordinator, const char *name);
/* Without its ranks and generations. The position is 0 if it is not queued. */
json_t *status_describe_job(const struct record *record, int queue_position);
/* null for NEVER. */
json_t *status_moment(int64_t moment_ms);
/* NaN before the job has started. */
double status_goodput(const struct job *job);
double status_waited_seconds(const struct job *job);

/* discovery_sync.c */

struct discovery_sync *discovery_sync_new(struct coordinator *coordinator, bool agents_may_survive,
                                          struct muster_error *err);
void discovery_sync_free(struct discovery_sync *discovery_sync);
/* These accept NULL. */
void discovery_sync_note_change(struct discovery_sync *discovery_sync);
const char *discovery_sync_failure(const struct discovery_sync *discovery_sync);
const char *discovery_sync_launch_failure(const struct discovery_sync *discovery_sync,
                                          const char *host);
