/* The agent's decisions about one job on its host, as a pure state machine. Orders and news of
 * processes are recorded; tenancy_next then yields, one by one, the effects that they call for. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define STUCK_FAULT "a process has outlived SIGKILL"

enum resident_state {
    RESIDENT_SPAWNING,
    RESIDENT_HELD, /* Just before its exec. */
    RESIDENT_RUNNING,
    RESIDENT_EXITED, /* Some of its descendants may be left. */
    RESIDENT_GONE,
};

/* Where a process stands with libmuster. */
enum membership {
    MEMBERSHIP_NONE,
    MEMBERSHIP_WAITING, /* In muster_join. */
    MEMBERSHIP_ADMITTED,
    MEMBERSHIP_LEAVING, /* In its reset sequence. */
    MEMBERSHIP_ENDED,   /* It has closed the library, or been dismissed. */
};

/* A process that is, or is ready to become, a rank. */
struct resident {
    enum resident_state state;
    enum membership membership;
    int local_rank;  /* -1 while it has no place. */
    int former_rank; /* In the last generation that admitted it, or -1. */
    int home_rank;   /* The RANK that it began with, or -1. */
    int pid;
    bool has_begun;    /* It has been let go to its exec. */
    char **gpus;       /* Its own, from then on. */
    bool is_told;      /* An EFFECT_NOTICE has been issued for it. */
    bool heard_notice; /* And it was still there to get it. */
    bool is_invited, is_aborted, is_hung, is_autopsied, is_killed;
    bool is_discarded;
    bool is_stopped;    /* A stop for good found it waiting for a place. */
    bool is_overdue;    /* It was killed for not joining by `join_by_ms`. */
    int64_t join_by_ms; /* Once it has begun, and for as long as it has no place. */
    int64_t killed_ms;
    int64_t deadline_ms; /* To be ready by; later, to have rejoined or be gone by. */
    void *process;       /* The shell's. */
};

enum place_state { PLACE_STARTING, PLACE_RUNNING, PLACE_EXITED, PLACE_NOT_SPAWNED };

/* What became of one local rank of the generation. */
struct place {
    enum place_state state;
    char **gpus;   /* NULL until a resident has taken it. */
    int home_rank; /* Of that resident. */
    int pid, exit_code, signo;
    bool after_notice, by_our_signal, had_raised, out_of_memory;
    bool is_alive, lost_peer; /* It left the generation rather than exited. */
    bool has_resumed;
    char *message;
};

struct tenancy {
    GHashTable *taken_gpus; /* Shared by all jobs of the host. */
    uint32_t prepare_serial;
    int wanted, ready;
    char **granted_gpus;
    char *spawn_error;
    int spawn_exit_code; /* 0 if trying again may help. */

    bool is_in_place;      /* The job's ranks use muster_join. */
    bool warms;            /* Missing ones are to be started before they have a place. */
    bool keeps_home_ranks; /* A rank has asked for that. */
    GArray *granted_homes;
    int spare_home; /* Where to count from if those run out. */
    int warm_failures;
    int64_t warm_after_ms;
    int64_t startup_timeout_ms; /* The job's, or 0. The shell sets it. */
    int overdue_newcomers;
    bool is_stuck; /* A process without a place has outlived SIGKILL, and holds a slot. */

    /* The shell sets these two, from the state of the job's fork server. */
    bool is_preloading; /* Processes that can wait for it do. */
    int forks_ahead;    /* How many to keep held for the next generation. */
    int64_t fork_after_ms;

    int generation; /* -1 before the first. */
    struct place *places;
    int size;
    int kept_size; /* The world size that one of its ranks has asked for, or 0. */
    char **gpus;
    int64_t placed_by_ms;
    bool wants_store, has_store;

    bool is_invited; /* To leave the generation at a convenient step. */
    bool is_stopping, keeps_ranks;
    int notice_signal;
    int64_t kill_ms, rejoin_by_ms, reassure_ms;
    bool expects_signals; /* The host is going down, and whatever ends a rank now is its notice. */
    bool is_released;

    GPtrArray *residents;
    bool has_news;
};

enum effect_kind {
    EFFECT_NONE, /* Nothing more until `wake_ms`. */
    EFFECT_SPAWN,
    EFFECT_BEGIN, /* Let it exec, in its place if it has one. */
    EFFECT_ADMIT,
    EFFECT_INVITE,
    EFFECT_ABORT,
    EFFECT_DISMISS,
    EFFECT_NOTICE,
    EFFECT_AUTOPSY, /* Have it show its stack, and die. */
    EFFECT_KILL,    /* It and all its descendants. */
    EFFECT_FORGET,  /* The resident is the shell's to free. */
    EFFECT_OPEN_STORE,
    EFFECT_CLOSE_STORE,
    EFFECT_REPORT,
    EFFECT_REPORT_HOST, /* `is_stuck` has changed. */
};

struct effect {
    enum effect_kind kind;
    struct resident *resident;
    int64_t wake_ms;
};

struct prepare_order {
    uint32_t serial;
    int slots;
    char *const *gpus; /* NULL-terminated, like the next. */
    bool is_in_place, warms;
    const int *home_ranks;
    size_t home_rank_count;
    int spare_home;
    bool keeps_home_ranks;
};

struct start_order {
    int generation, size;
    char *const *gpus;
    bool serves_store;
    int first_rank;
    bool is_in_home_order;
};

struct stop_order {
    int generation, signo;
    int64_t kill_ms;
    bool keeps_store;
    bool keeps_ranks; /* Those that use muster_join get no signal, and until `rejoin_by_ms`. */
    int64_t rejoin_by_ms;
    bool has_hung_rank;
    int hung_rank;
};

struct exit_news {
    int exit_code, signo;
    bool had_raised, out_of_memory;
    const char *message;
};

void tenancy_init(struct tenancy *tenancy, GHashTable *taken_gpus);
void tenancy_clear(struct tenancy *tenancy);
struct effect tenancy_next(struct tenancy *tenancy, int64_t now_ms);
void resident_free(struct tenancy *tenancy, struct resident *resident);

/* Orders. A repeated or stale one changes nothing; start and stop return whether it was new. */
void tenancy_prepare(struct tenancy *tenancy, const struct prepare_order *order);
bool tenancy_start(struct tenancy *tenancy, int64_t now_ms, const struct start_order *order);
bool tenancy_stop(struct tenancy *tenancy, int64_t now_ms, const struct stop_order *order);
void tenancy_release(struct tenancy *tenancy);
/* Those that have not begun are out of date. */
void tenancy_discard_held(struct tenancy *tenancy);

/* News. `resident` is NULL if it is the store that could not be opened. */
void tenancy_spawn_failed(struct tenancy *tenancy, struct resident *resident, const char *message,
                          int exit_code);
void tenancy_held(struct tenancy *tenancy, struct resident *resident, int pid);
void tenancy_running(struct tenancy *tenancy, struct resident *resident);
void tenancy_exited(struct tenancy *tenancy, struct resident *resident, int64_t now_ms,
                    const struct exit_news *news);
void tenancy_gone(struct tenancy *tenancy, struct resident *resident);

/* News from libmuster. `error` is NULL for a rank that leaves because it was asked to. */
void tenancy_joined(struct tenancy *tenancy, struct resident *resident);
void tenancy_left(struct tenancy *tenancy, struct resident *resident, const char *error,
                  bool lost_peer, int64_t rejoin_by_ms);
void tenancy_stepped(struct tenancy *tenancy, struct resident *resident, int64_t deadline_ms);
void tenancy_keep(struct tenancy *tenancy, struct resident *resident, bool home_ranks, int size);
void tenancy_exiting(struct resident *resident);
void tenancy_resumed(struct tenancy *tenancy, struct resident *resident);
void tenancy_closed(struct tenancy *tenancy, struct resident *resident, int64_t now_ms);

/* Whether the generation has processes here, or is about to. */
bool tenancy_is_busy(const struct tenancy *tenancy);
/* How many processes could take a place without starting afresh. */
int tenancy_warm(const struct tenancy *tenancy);
/* Fills `ret`, which has room for every resident, with the home ranks to report. Returns how many.
 */
size_t tenancy_home_ranks(const struct tenancy *tenancy, int *ret);
/* Whether it is busy with a reset sequence that is within its time. */
bool tenancy_awaits_rejoin(const struct tenancy *tenancy);
/* A place's GPUs if they are not those that its start named, or else NULL. */
char **tenancy_other_gpus(const struct tenancy *tenancy, const struct place *place);
/* The GPUs from which a process that begins now gets its own. */
char **tenancy_gpus(const struct tenancy *tenancy);
