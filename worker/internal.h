/* What the files of the agent's shell share, by the file that defines it. */
#pragma once

#include "common/each.h"
#include "os/clock.h"
#include "os/log.h"
#include "worker/agent.h"
#include "worker/core/tenancy.h"
#include "worker/exec/supervisor.h"
#include "worker/rank/outbox.h"
#include "worker/uplink.h"

struct agent {
    const struct agent_options *options;
    struct event_base *base;
    uint64_t incarnation;
    char *jobs_dir;
    int lock_fd;
    char *failure;

    struct gpus *gpus;
    struct exit_notifier *exit_notifier;
    struct supervisor *supervisor;
    struct outbox *outbox;
    struct uplink *uplink;
    struct health *health;         /* NULL without --health-check. */
    struct preemption *preemption; /* NULL without --preemption-check. */
    struct departure *departure;
    struct node *node; /* NULL without an dedicated_job. */
    struct event *lease_end;
    int64_t lease_end_ms;
    GPtrArray *tenants;
    GSList *running_diagnostics;
    GHashTable *taken_gpus; /* By processes of any job. */
};

struct watchdog {
    struct event *tick, *answers_due;
    bool is_quiet;            /* Some rank's heartbeat is overdue. */
    uint32_t asked, answered; /* Serials of surveys. */
};

/* One job on this host. */
struct tenant {
    struct agent *agent;
    Wire__Prepare *job; /* The first, for its key, id and spec. */
    char **argv, **env;
    char *dir, *notice_file;
    struct tenancy tenancy;
    struct preloader *preloader; /* NULL without --preload. */
    struct event *step;
    uint64_t last_output;
    unsigned occupants_made;
    bool horovod_lacks_hook; /* Its Horovod workers must have their places before their exec. */
    int job_slots;           /* On all hosts: the size that a newcomer is to expect. */

    /* Of the latest generation. */
    Wire__Start *start;
    char *interface;
    struct store_service *store;
    uint16_t store_port;
    struct write_watch *write_watch;
    bool saw_write;
    uint64_t oom_kills_before;
    char *reset_cause;
    struct watchdog watchdog;
};

/* agent.c */

/* When keepers kill their ranks unless the lease is renewed, or the host stays after all. */
int64_t agent_kill_time(const struct agent *agent);

/* reports.c */

void report_hello(struct agent *agent);
void report_host(struct agent *agent);
void report_job(const struct tenant *tenant);
void report_released(struct agent *agent, uint64_t job);

/* tenant.c */

struct tenant *tenant_new(struct agent *agent, const Wire__Prepare *prepare);
struct tenant *tenant_find(const struct agent *agent, uint64_t job);
void tenant_free(void *self);
/* Does, soon, whatever the tenancy now calls for. */
void tenant_wake(struct tenant *tenant);

/* orders.c */

/* For every message about a job. */
void tenants_obey(struct agent *agent, const Wire__Message *message);
/* Stops its ranks without having been told to. They get the job's grace, or until `deadline_ms`. */
void tenant_stop_unasked(struct tenant *tenant, int signo, int64_t deadline_ms, const char *reason);
void tenant_signal(struct tenant *tenant, int signo);

/* departure.c */

struct departure *departure_new(struct agent *agent);
void departure_free(struct departure *departure);
/* Leaves as on that signal, unless it is leaving already. */
void departure_begin(struct departure *departure, int signo);
/* The host is about to go, at `deadline_ms` or NEVER. `reason` completes "host b ...". */
void departure_announce(struct departure *departure, const char *reason, int64_t deadline_ms);
/* Leaves unannounced, as soon as its ranks are gone. */
void departure_slip_away(struct departure *departure, int64_t within_ms);
/* The signal that ranks are told to stop with, if they would otherwise get `usual`. */
int departure_notice_signal(const struct departure *departure, int usual);
/* It did not go after all. */
void departure_call_off(struct departure *departure);
int64_t departure_deadline(const struct departure *departure);
void departure_describe(const struct departure *departure, Wire__HostState *state);
/* Something has happened that an agent on its way out may be waiting for. */
void departure_reconsider(struct departure *departure);

/* diagnostics.c */

void diagnostics_obey(struct agent *agent, const Wire__Examine *order);
void diagnostics_free(void *self);

/* health.c */

struct health *health_new(struct agent *agent);
void health_free(struct health *health);
void health_ask(struct health *health, uint32_t serial);
void health_describe(const struct health *health, Wire__HostState *state);

/* preemption.c */

struct preemption *preemption_new(struct agent *agent);
void preemption_free(struct preemption *preemption);
