/* The simulated pool: what is true in it, whatever the daemons believe. */
#pragma once

#include "coordinator/coordinator.h"
#include "coordinator/core/core.h"
#include "coordinator/standby/candidate.h"
#include "proto/pulse.h"
#include "proto/rank.pb-c.h"
#include "tests/sim/pipe.h"
#include "worker/agent.h"

#define MACHINES_MAX 6
#define STANDBYS_MAX 3
#define SLOTS_MAX 4
#define GRACE_MAX_MS (15 * SECOND_MS)
#define SUBMISSIONS_MAX 6
#define RANKS_MAX (MACHINES_MAX * SLOTS_MAX)

struct trainer;

/* head.c: the coordinator's machine. */

struct head {
    struct coordinator_options options;
    struct coordinator *coordinator; /* NULL while it is down. */
    struct core *core;               /* Its own, from its first round. Only ever read. */
    struct event_base *loop;
    struct actor actor;
    struct standby *standby; /* That leads, or has last. NULL without standbys. */
    unsigned life;
    bool is_new; /* No round has been checked in this life. */
    int64_t away_until_ms;
    int round_cost_us;

    int64_t slow_disk_until_ms, full_disk_until_ms;
    int64_t commit_began_ms;
    int64_t saved_ms; /* The journal has what had been decided before then. */
    bool is_unsaved;  /* The last commit failed. */
    bool has_lost_output;
    int64_t started_ms, clock_error_ms;
    int64_t recovered_ms; /* From a journal that is behind, or a clock that is wrong. */
};

void head_start(void);
/* A coordinator has gone, and one begins. */
void head_note_loss(void);
void head_begin_life(void);
/* Stops the coordinator, by SIGKILL or else by SIGTERM, and starts another later. */
void head_restart(int64_t down_ms, bool is_killed);
bool head_is_up(void);
void head_end(void);

/* standbys.c */

struct standby {
    char name[16], state_dir[24];
    struct coordinator_options coordinator_options;
    struct candidate_options options;
    struct candidate *candidate; /* NULL while it is down. */
    struct event_base *loop;
    struct listener *listener;
    struct actor actor;
    struct alarm boot;
    bool is_terminated;
    int64_t down_until_ms, etcd_cut_until_ms, agents_cut_until_ms;
    int64_t commit_began_ms;
};

void standbys_begin(void);
void standbys_end(void);
/* For NULL, the one that leads. */
struct standby *standby_at(const struct endpoint *endpoint);
/* In place of each fault of a single coordinator. */
void standbys_strike(int64_t duration_ms);

/* lost_state.c */

bool state_may_be_lost(void);
/* Precedes the coordinator's restart. */
void state_note_loss(int64_t down_ms);

/* machine.c */

enum drain_order { UNDRAINED, DRAINED_WHEN_IDLE, DRAINED };

struct machine {
    char name[8], address[16], state_dir[16];
    char *labels[2];
    int cpus, gpu_count;
    bool is_node; /* It runs `muster torchrun`, not an agent of the pool. */

    struct agent_options options;
    struct actor trainers_actor, agent_actor;
    struct agent *agent; /* NULL while none runs. */
    struct event_base *loop;
    struct tcp_connection *connection; /* The agent's latest, or NULL. */
    struct workload *node_job;         /* In which it is enrolled, or NULL. */
    GPtrArray *trainers;
    struct alarm boot, keepers, lease_end;
    uint64_t incarnation; /* That its exit notifier will report, or 0. */
    bool exit_is_planned;
    int64_t keepers_kill_ms, welcomed_ms;
    int stores;         /* That are open. */
    bool reports_fault; /* By what its agent last sent. */

    struct gpus *gpus; /* The agent's. */
    bool gpu_is_faulty[SLOTS_MAX];
    bool is_unlisted, is_retired, is_terminated, has_command;
    bool was_ever_drained, has_had_namesake;
    enum drain_order drain;
    int slot_cap;                         /* Negative for none. */
    int64_t preempted_ms;                 /* When it is to be taken away, or 0. */
    int64_t mute_until_ms, deaf_until_ms; /* Toward the coordinator. */
    int64_t isolated_until_ms;            /* From other ranks. */
    int64_t straggles_until_ms;           /* Its ranks keep the others waiting. */
    int64_t throttled_until_ms;           /* Toward other hosts. */
    int64_t slow_until_ms, sick_until_ms, stuck_until_ms, forkless_until_ms;
    int64_t troubled_until_ms; /* Processes that were here before then may be ended. */
    int64_t struck_ms;         /* When a process here last met with a fault. */
};

void machine_init(struct machine *machine, int index, bool is_node);
struct machine *machine_named(const char *name);
void machine_cut_off(struct machine *machine, int64_t duration_ms);
void machine_trouble(struct machine *machine, int64_t duration_ms);
/* Each ends the agent, and starts another later. */
void machine_kill_agent(struct machine *machine, int64_t down_ms);
void machine_lose_power(struct machine *machine, int64_t down_ms);
void machine_remove_trainer(struct machine *machine, struct trainer *trainer);
void machine_end(struct machine *machine);

/* namesake.c */

void namesake_begin(struct machine *machine, int64_t duration_ms);

/* node.c: the front end of `muster torchrun`. */

void node_configure(struct machine *machine);

/* trainer.c */

enum trainer_state {
    TRAINER_HELD,
    TRAINER_IMPORTING,
    TRAINER_JOINING,
    TRAINER_TRAINING,
    TRAINER_RESETTING,
    TRAINER_EXITING,
    TRAINER_DEAD, /* Its descendants are not. */
    TRAINER_GONE,
};

enum hang { HANG_NONE, HANG_IN_STEP, HANG_STOPPED };

/* What a trainer is told. The body is its variables, or NULL; `code` is a generation. */
enum word {
    WORD_BEGIN,
    WORD_PLACE,
    WORD_INVITE,
    WORD_ABORT,
    WORD_DISMISS,
    WORD_NOTICE,
    WORD_DUMP_STACK,
    WORD_KILL
};

/* How a trainer that recovers in place talks to its agent. */
struct library {
    void (*open)(struct trainer *trainer);
    void (*join)(struct trainer *trainer);
    void (*enter)(struct trainer *trainer); /* It has its place, and must now start training. */
    void (*leave)(struct trainer *trainer, const char *error, bool lost_peer);
    void (*step)(struct trainer *trainer);
    void (*close)(struct trainer *trainer);
};

struct trainer {
    char name[24];
    int pid;
    struct machine *machine;
    struct workload *workload;
    enum trainer_state state;
    struct pipe words;
    struct alarm work, ending;
    int exit_code, signo; /* That it is about to end with. */
    enum hang hang;
    bool is_invited, has_stepped, has_finished, is_killed;
    struct group *group;
    int rank, home_rank;
    unsigned gpus;  /* A bit for each. */
    bool has_cause; /* To be ended, of its own making. */
    int64_t spawned_ms, stepped_ms;
    int steps, step;         /* How many it has made, and the number of the last. */
    int64_t waited_ms;       /* For slower ranks. */
    int64_t writes_until_ms; /* Its checkpoint. */
    int lines_printed, lines_logged;

    bool holds_slot; /* As a rank of some generation. */
    bool is_reported_placed;
    bool may_be_placed; /* By its agent, whether it knows yet or not. */
    int64_t killed_ms;  /* By its agent, while it had no place; or NEVER. */

    struct subprocess *subprocess;
    struct channel *channel; /* That its environment names, or NULL. */
    struct horovod *horovod;
    char **variables; /* That it began with. */
};

struct trainer *trainer_new(struct machine *machine, struct workload *workload,
                            struct subprocess *subprocess);
struct trainer *trainer_of(int pid);
/* Takes over `variables`. */
void trainer_tell(struct trainer *trainer, enum word word, int code, char **variables);
bool trainer_is_writing(const struct trainer *trainer);
void trainer_kill(struct trainer *trainer);
void trainer_vanish(struct trainer *trainer);
void trainer_leave(struct trainer *trainer, const char *error, bool lost_peer);
/* An exception: the end of a cold rank, and of an in-place rank's generation. */
void trainer_raise(struct trainer *trainer, bool lost_peer);
/* One that nothing catches. */
void trainer_crash(struct trainer *trainer, bool lost_peer);
void trainer_print(struct trainer *trainer, bool is_long);
void trainer_exit(struct trainer *trainer, int64_t delay_ms, int exit_code, int signo);
void trainer_lose_peer(struct trainer *trainer);
void trainer_complete_step(struct trainer *trainer, bool is_last, bool leaves);

/* commits.c */

/* What a generation's ranks have in memory, as their votes would tell them. */
struct commits {
    uint64_t offered[OFFERED_MAX];
    size_t offered_count;
    GPtrArray *all; /* By number. NULL before the first step. */
    uint64_t last, copying, safe;
    int reads_left;
};

void commits_step(struct group *group);
void commits_take_answer(struct trainer *trainer, const Rank__CacheAnswer *answer, int fd);
void commits_check_start(struct group *group, const Wire__Start *start);

/* group.c */

/* The ranks of one generation, as they really are. */
struct group {
    struct workload *workload;
    int generation, size;
    struct machine *machines[RANKS_MAX];
    struct trainer *ranks[RANKS_MAX];
    const struct store_service *store; /* NULL until a rank has been sent to one. */
    int64_t started_ms, stopped_ms;    /* The latter is 0 until it is decided on. */
    unsigned coordinator_life;
    bool is_sent;          /* Until some start has been, a crash may leave no trace of it. */
    bool has_had_deadline; /* By which one of its hosts had to be empty. */
    bool is_received, is_connected, is_stopped;
    bool is_free;          /* Its end does not count against --reset-limit. */
    bool is_declared_gone; /* An operator has said that a host of it is, truly or not. */
    int steps;
    struct alarm step;
    struct commits commits;
};

struct group *group_find(const struct workload *workload, int generation);
struct group *group_new(struct workload *workload, int generation, int size);
/* By the variables that a real rank goes by. */
void group_enter(struct trainer *trainer, char **variables);
void group_leave(struct trainer *trainer, bool is_seen);
bool group_can_step(const struct group *group);

/* workload.c */

enum notice_habit { NOTICE_KILLS, NOTICE_SAVES, NOTICE_IS_IGNORED };

/* A job: its program's habits, and what has become of it. */
struct workload {
    unsigned number; /* In the order in which they came up, which need not be that of their ids. */
    uint64_t key;
    Wire__JobSpec spec; /* With the size that was last acknowledged. */
    char argument[12], *argv[2];
    const struct library *library; /* NULL unless it recovers in place. */
    bool keeps_home_ranks, sees_peers_go, has_optimizer, commits_to_memory;
    enum notice_habit habit;
    int64_t import_ms, step_ms;
    int steps_per_write; /* 0 if it writes no checkpoints. */
    int64_t write_ms;
    int steps_per_line;  /* 0 if it prints nothing. */
    unsigned missing_on; /* A bit for each machine that lacks the program. */

    GPtrArray *groups;
    int steps, last_step;
    int64_t stepped_ms;
    int faults;        /* That may be counted as its failures. */
    int64_t struck_ms; /* When a process of it last met with a fault. */
    int64_t troubled_until_ms;
    /* Growths in a row that the death of an agent soon undid, and how long the last one lasted. */
    int wasted_growths;
    int64_t wasted_ms;
    int64_t banned_ms[MACHINES_MAX], banned_until_ms[MACHINES_MAX];

    bool is_acknowledged, has_command, may_be_cancelled, is_cancelled, is_done;
    enum job_outcome outcome;             /* As users were told it. */
    const struct machine *outcome_keeper; /* Whose agent was last told it, or NULL. */
    int64_t outcome_kept_ms;
    bool has_lost_state; /* So its counts, limits and blacklists may have been set back. */
    bool must_be_adopted, was_ever_scaled;
    const struct group *watched;
    int steps_before_watch;
};

struct workload *workload_for_pool(void);
/* Each job that nodes open is a copy of the template. */
const struct workload *workload_template_for_nodes(void);
struct workload *workload_open_for_nodes(uint64_t key);
/* NULL for a key that is no workload's. */
struct workload *workload_of(uint64_t key);
/* NULL while the coordinator is down, or has yet to take it. */
const struct job *workload_job(const struct workload *workload);
/* NULL before the first. */
struct group *workload_last_group(const struct workload *workload);
bool workload_is_starting(const struct workload *workload);
/* The most that the pool could give it if it were alone, in its own unit. */
int workload_room(const struct workload *workload);

/* operator.c: each is sent again until it has been answered. */

void operator_submit(void);
void operator_cancel(struct workload *workload, bool at_once);
void operator_scale(struct workload *workload, int min, int max);
void operator_order_host(struct machine *machine, Wire__HostRequest__Verb verb, int64_t within_ms);

/* follower.c: reads a job's log to its end, as `muster logs -f` does. */

void follower_begin(struct workload *workload);

/* faults.c */

/* Ranks may fail or stall meanwhile, in a way that no host can be shown to have caused. */
void upset_jobs(int64_t duration_ms);
void trouble_job(struct workload *workload, int64_t duration_ms);
void declare_gone(const struct machine *machine);
/* The coordinator is away. */
void note_absence(int64_t duration_ms);
void faults_begin(void);
/* The next fault may be waiting for just such an order. */
void faults_cue(Wire__Message__BodyCase order);

/* wire.c: the promises about messages, as each is sent and as it arrives. */

void wire_check_order(struct machine *machine, const Wire__Message *message);
void wire_check_report(struct machine *machine, const Wire__Message *message);
void wire_note_report_arrival(const struct machine *machine, const Wire__Message *message);
void wire_note_arrival(struct machine *machine, const Wire__Message *message);
void wire_trace(const char *from, const char *to, const Wire__Message *message);

/* checks.c: the promises about processes and decisions. */

/* By priority, and then in order of submission. */
bool is_ahead(const struct job *first, const struct job *second);
void check_machine(const struct machine *machine);
void check_fencing(const struct workload *workload);
/* After each round of decisions. */
void check_core(void);
void check_bad_link(const Wire__Event *event);
void check_first_step(const struct group *group);
void check_outcome(struct workload *workload, const Wire__JobEnd *end);
/* Its agent sends a signal that ends it at once. */
void check_write(const struct trainer *trainer);
/* Its agent is about to end the process. */
void check_ending(const struct trainer *trainer, const char *how);

/* calm.c */

/* Faults have stopped. Sees every job to its end, and then ends the schedule. */
void calm_begin(void);

struct world {
    struct head head;
    struct standby standbys[STANDBYS_MAX];
    int standby_count;
    bool has_locality; /* Its jobs may ask for --topology and --bind, and its GPUs have sockets. */
    struct {
        struct standby *elected; /* Whose key it has, or NULL. */
        int64_t down_until_ms, flaky_until_ms;
    } etcd;
    struct machine machines[MACHINES_MAX];
    int machine_count;
    struct event_base *operator;
    GPtrArray *workloads, *trainers, *request_servers;
    const struct workload *node_template; /* NULL if no machine is a node. */
    int submissions;
    int64_t latency_ms;
    int64_t mended_ms; /* By when every fault so far is over. */
    int64_t upset_until_ms;
    int64_t node_left_ms; /* When the coordinator last got a farewell from a node. */
    bool is_over;
};

extern struct world world;

#define FOR_EACH_MACHINE(item)                                                                     \
    for (struct machine * (item) = world.machines; (item) < world.machines + world.machine_count;  \
         (item)++)

#define FOR_EACH_STANDBY(item)                                                                     \
    for (struct standby * (item) = world.standbys; (item) < world.standbys + world.standby_count;  \
         (item)++)

static inline int machine_index(const struct machine *machine) {
    return (int)(machine - world.machines);
}

static inline int64_t machine_clock_offset(const struct machine *machine) {
    return (machine_index(machine) + 1) * DAY_MS;
}

static inline bool workload_is_watched(const struct workload *workload) {
    return workload->spec.hang_timeout || workload->spec.silence_timeout;
}

static inline int variable_number(char **variables, const char *name) {
    return (int)g_ascii_strtoll(g_environ_getenv(variables, name) ?: "-1", NULL, 10);
}
