/* The simulated pool: what is true in it, whatever the cores believe. By the file that has it. */
#pragma once

#include "coordinator/core/core.h"
#include "tests/sim/engine.h"
#include "worker/core/tenancy.h"

#define MACHINES_MAX 6
#define SLOTS_MAX 4
#define JOBS_MAX 6
#define RANKS_MAX (MACHINES_MAX * SLOTS_MAX)

struct process;

/* network.c */

enum message_kind {
    /* On a link. */
    MESSAGE_HANDSHAKE,
    MESSAGE_END,
    MESSAGE_HELLO,
    MESSAGE_WELCOME,
    MESSAGE_HEARTBEAT,
    MESSAGE_HOST_REPORT,
    MESSAGE_JOB_REPORT,
    MESSAGE_OUTPUT,
    MESSAGE_RELEASED,
    MESSAGE_FAREWELL,
    MESSAGE_ORDER,
    /* From a process or its keeper. */
    NEWS_HELD,
    NEWS_RUNNING,
    NEWS_SPAWN_ERROR,
    NEWS_JOIN,
    NEWS_LEAVE,
    NEWS_STEP,
    NEWS_RESUMED,
    NEWS_CLOSED,
    NEWS_EXITED,
    NEWS_GONE,
    /* To them. */
    WORD_BEGIN,
    WORD_PLACE,
    WORD_INVITE,
    WORD_ABORT,
    WORD_DISMISS,
    WORD_NOTICE,
    WORD_AUTOPSY,
    WORD_KILL,
};

struct scrap {
    struct scrap *next;
    uint64_t memory[];
};

struct message {
    enum message_kind kind;
    int64_t arrives_ms;
    int64_t time_ms; /* A heartbeat's stamp, or a step's time-out. */
    uint64_t key;    /* Of a job, or an incarnation. */
    int code, signo;
    bool flag;
    const char *text;
    struct group *group;
    struct action *action;
    struct host_hello *hello; /* Reports use the part of it that they need. */
    struct scrap *arena;      /* What `hello` points to. */
    struct message *next;
};

/* Delivers in order, as a socket does. */
struct pipe {
    struct message *first, *last;
    struct timer timer;
    void (*deliver)(void *context, struct message *message);
    void *context;
    const int64_t *blocked_until_ms; /* Or NULL. */
};

struct link {
    struct machine *machine;
    struct pipe up, down;
    bool coordinator_has_closed;
    unsigned coordinator_life; /* That took the connection; 0 before. */
    struct host *host;         /* Once it is admitted. */
    struct message hello;      /* While it waits for the incumbent to go. */
};

void pipe_init(struct pipe *pipe, const struct actor *reader,
               void (*deliver)(void *, struct message *), void *context);
void pipe_send(struct pipe *pipe, int64_t delay_ms, struct message message);
void message_clear(struct message *message);
struct link *link_new(struct machine *machine);
void link_send_up(struct link *link, struct message message);
void link_send_down(struct link *link, struct message message);
/* Loses what is on the way. Each end hears of it in its own time. */
void link_break(struct link *link);

/* machine.c */

struct machine {
    char name[8], address[16];
    char *labels[2];
    int cpus, gpu_count;
    char gpu_ids[SLOTS_MAX][16];
    bool checks_health;

    struct actor processes_actor, agent_actor;
    struct agent *agent; /* NULL while none runs. */
    GPtrArray *processes;
    struct timer boot, keepers;
    uint64_t unmourned; /* The incarnation whose witness waits for its processes to go. */
    int64_t keepers_kill_ms;

    bool gpu_is_faulty[SLOTS_MAX];
    bool is_unlisted, is_retired;
    enum drain_mode drain;
    int slot_cap;                         /* Negative for none. */
    int64_t mute_until_ms, deaf_until_ms; /* Toward the coordinator. */
    int64_t isolated_until_ms;            /* From other ranks. */
    int64_t slow_until_ms, sick_until_ms, stuck_until_ms, forkless_until_ms;
    int64_t troubled_until_ms; /* Processes that were here before then may be ended. */
    int64_t struck_ms;         /* When a process here last met with a fault. */

    struct link *session, *challenger; /* The coordinator's. */
};

void machine_init(struct machine *machine, int index);
struct machine *machine_named(const char *name);
void machine_cut_off(struct machine *machine, int64_t duration_ms);
void machine_trouble(struct machine *machine, int64_t duration_ms);
/* The agent's process ends, and another is started later. */
void machine_lose_agent(struct machine *machine, bool has_witness, int64_t down_ms);
void machine_lose_power(struct machine *machine, int64_t down_ms);
void machine_bury(struct machine *machine, struct process *process);

/* agent.c and departure.c */

struct departure {
    const char *reason;
    int64_t deadline_ms, exit_by_ms;
    bool is_leaving, has_said_farewell;
    struct timer stop, step;
};

struct agent {
    struct machine *machine;
    uint64_t incarnation;
    GPtrArray *tenants;
    GHashTable *taken_gpus;

    struct link *link;
    bool is_ready;
    int unanswered_beats;
    bool may_defer_beat, may_skip_echo;
    int64_t retry_ms;
    struct timer redial, beat, lease_end;
    int64_t lease_end_ms, lease_cut_ms;

    uint32_t health_asked, health_begun, health_answered;
    bool is_checking, is_sick;
    struct timer health;
    struct departure departure;
};

struct agent *agent_new(struct machine *machine);
void agent_cut_lease(struct agent *agent, int64_t end_ms);
void agent_end(struct agent *agent);
void agent_take(void *self, struct message *message);
void agent_send(struct agent *agent, struct message message);

void departure_init(struct agent *agent);
void departure_announce(struct agent *agent, const char *reason, int64_t deadline_ms);
void departure_call_off(struct agent *agent);
void departure_on_signal(struct agent *agent);
void departure_reconsider(struct agent *agent);

/* tenant.c, occupant.c and reports.c */

struct tenant {
    struct agent *agent;
    struct workload *workload;
    struct tenancy tenancy;
    struct timer step, write, tick, answers_due, imports;
    bool has_preloader;
    struct group *group;
    int first_rank;
    bool has_store, saw_write, is_quiet;
    uint32_t survey_asked, survey_answered;
    struct group *unheard_output; /* Of which it has printed what the coordinator has not taken. */
};

struct tenant *tenant_find(const struct agent *agent, uint64_t key);
void tenants_obey(struct agent *agent, const struct action *order);
void tenant_wake(struct tenant *tenant);
void tenant_stop_unasked(struct tenant *tenant, int signo, int64_t deadline_ms);
void tenant_end(struct tenant *tenant);

void occupant_act(struct tenant *tenant, const struct effect *effect);
void occupant_take(void *self, struct message *news);

void report_hello(struct agent *agent);
void agent_set_keepers(struct agent *agent);
void report_host(struct agent *agent);
void report_job(struct tenant *tenant);
void report_output(struct tenant *tenant);

/* process.c */

enum process_state {
    PROCESS_HELD,
    PROCESS_IMPORTING,
    PROCESS_JOINING,
    PROCESS_TRAINING,
    PROCESS_RESETTING,
    PROCESS_EXITING,
    PROCESS_DEAD, /* Its descendants are not. */
    PROCESS_GONE,
};

enum hang { HANG_NONE, HANG_IN_STEP, HANG_STOPPED };

struct process {
    char name[24];
    int pid;
    struct machine *machine;
    struct workload *workload;
    enum process_state state;
    struct pipe words, news;
    struct timer work, ending;
    int exit_code, signo; /* That it is about to end with. */
    const char *last_words;
    enum hang hang;
    bool is_invited, has_stepped, has_finished, has_raised, is_killed;
    struct group *group;
    int rank, home_rank;
    unsigned gpus;  /* A bit for each. */
    bool has_cause; /* To be ended, of its own making. */
    int64_t spawned_ms, stepped_ms;
    int64_t killed_ms; /* By its agent, while it had no place; or NEVER. */

    /* What its agent keeps. */
    struct tenant *tenant;
    struct resident *resident; /* NULL once it is forgotten. */
    bool had_raised;
    int64_t placed_ms, first_beat_ms, last_beat_ms;
};

struct process *process_spawn(struct machine *machine, struct workload *workload);
void process_tell(struct process *process, struct message word);
void process_kill(struct process *process);
void process_vanish(struct process *process);
void process_leave(struct process *process, const char *error, bool lost_peer);
/* An exception: the end of a cold rank, and of an in-place rank's generation. */
void process_raise(struct process *process, bool lost_peer);
void process_exit(struct process *process, int64_t delay_ms, int exit_code, int signo);
void process_lose_peer(struct process *process);
void process_complete_step(struct process *process, bool is_last, bool leaves);

/* group.c */

/* The ranks of one generation, as they really are. */
struct group {
    struct workload *workload;
    int generation, size;
    struct machine *machines[RANKS_MAX];
    struct process *ranks[RANKS_MAX];
    uint16_t store_port;
    int64_t started_ms;
    unsigned coordinator_life;
    bool store_has_closed, is_connected, is_stopped;
    bool is_vouched_for; /* An operator has said that a host of it is gone, truly or not. */
    int steps;
    struct timer step;
};

struct group *group_find(const struct workload *workload, int generation);
struct group *group_new(struct workload *workload, int generation, int size);
void group_enter(struct group *group, int rank, struct process *process);
void group_leave(struct process *process, bool is_seen);
bool group_can_step(const struct group *group);

/* workload.c */

enum notice_habit { NOTICE_KILLS, NOTICE_SAVES, NOTICE_IS_IGNORED };

/* A job: its program's habits, and what has become of it. */
struct workload {
    unsigned id;
    struct job_policy submitted, policy;
    bool is_in_place, keeps_home_ranks, sees_peers_go;
    enum notice_habit habit;
    int64_t import_ms, step_ms;
    unsigned missing_on; /* A bit for each machine that lacks the program. */

    GPtrArray *groups;
    int steps, last_step;
    int64_t stepped_ms;
    int faults;        /* That may be counted as its failures. */
    int free_resets;   /* At most: for spawn errors, and for other jobs. */
    int64_t struck_ms; /* When a process of it last met with a fault. */
    int64_t troubled_until_ms;
    bool is_cancelled, is_done;
    enum job_outcome outcome; /* As users were told it. */
    int64_t banned_until_ms[MACHINES_MAX];
};

void workload_submit(void);
/* A generation cannot start on the machine. */
void workload_fail_to_spawn(struct workload *workload, struct machine *machine);
void workload_count_reset(struct workload *workload, const struct generation *past);
struct workload *workload_of(uint64_t key);
struct job *workload_job(const struct workload *workload);
/* The most that the pool could give it if it were alone, in its own unit. */
int workload_room(const struct workload *workload);

/* coordinator.c */

struct coordinator {
    struct core_settings settings;
    struct core *core; /* NULL while it is down. */
    struct actor actor;
    struct timer round;
    int64_t away_until_ms;
    unsigned life;
};

void coordinator_start(void);
void coordinator_crash(int64_t down_ms);
/* As after a command, before the reply. `workload` may be NULL. */
void coordinator_write_down(const struct workload *workload);
bool coordinator_is_up(void);
/* For an event: sets the time, and has a round of decisions follow. */
struct core *coordinator_core(void);
void coordinator_take(void *self, struct message *message);
void coordinator_list_hosts(void);

/* journal.c */

void journal_begin(void);
void journal_keep(const struct action *action);
void journal_commit(const struct workload *noted);
/* Loses what has not been committed. */
void journal_abandon(void);
void journal_restore(struct core *core);

/* faults.c */

/* Ranks may fail or stall meanwhile, in a way that no host can be shown to have caused. */
void upset_jobs(int64_t duration_ms);
void faults_begin(void);
/* If not, no snapshot that is taken from now on will be read. */
bool faults_may_crash_coordinator(void);
/* The next fault may be waiting for just such an order. */
void faults_cue(enum action_kind kind);

/* checks.c */

/* By priority, and then in order of submission. */
bool is_ahead(const struct workload *first, const struct workload *second);
void check_world(void);
void check_core(void);
/* The coordinator has heard all that the machine's agent said before `stamp_ms`. */
void check_driver(const struct machine *machine, const struct host *host, int64_t stamp_ms);
void check_start(struct machine *machine, const struct action *start);
void check_stop(const struct action *stop);
void check_first_step(const struct group *group);
void check_outcome(struct workload *workload);
/* Its agent is about to end the process. */
void check_ending(const struct process *process, const char *how);

/* calm.c */

/* Faults have stopped. Sees every job to its end, and then ends the schedule. */
void calm_begin(void);

struct world {
    struct coordinator coordinator;
    struct machine machines[MACHINES_MAX];
    int machine_count;
    GPtrArray *workloads;
    int64_t latency_ms;
    int serial;        /* For pids, ports and incarnations. */
    int64_t mended_ms; /* By when every fault so far is over. */
    int64_t upset_until_ms;
    bool is_over;
};

extern struct world world;

#define FOR_EACH_MACHINE(item)                                                                     \
    for (struct machine * (item) = world.machines; (item) < world.machines + world.machine_count;  \
         (item)++)

static inline int machine_index(const struct machine *machine) {
    return (int)(machine - world.machines);
}

static inline bool workload_is_watched(const struct workload *workload) {
    return workload->policy.hang_timeout_ms || workload->policy.silence_timeout_ms;
}

static inline bool is_before(int64_t moment_ms) {
    return engine.now_ms < moment_ms;
}

static inline GPtrArray *list_new(void) {
    GPtrArray *list = g_ptr_array_new();
    engine_defer((GDestroyNotify)g_ptr_array_unref, list);
    return list;
}
