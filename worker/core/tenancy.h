/* The agent's decisions about one job on its host, as a pure state machine. Orders and news of
 * processes are recorded; tenancy_next then yields, one by one, the effects that they call for. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum resident_state {
    RESIDENT_SPAWNING,
    RESIDENT_HELD, /* Ready, and waiting for a place. */
    RESIDENT_RUNNING,
    RESIDENT_EXITED, /* Some of its descendants may be left. */
    RESIDENT_GONE,
};

/* A process that is, or is ready to become, a rank. */
struct resident {
    enum resident_state state;
    int local_rank; /* -1 while it has no place. */
    int pid;
    bool is_told;      /* An EFFECT_NOTICE has been issued for it. */
    bool heard_notice; /* And it was still there to get it. */
    bool is_killed;
    int64_t deadline_ms; /* To be ready by; later, to be gone by. */
    void *process;       /* The shell's. */
};

enum place_state { PLACE_STARTING, PLACE_RUNNING, PLACE_EXITED, PLACE_NOT_SPAWNED };

/* What became of one local rank of the generation. */
struct place {
    enum place_state state;
    bool is_taken;
    int pid, exit_code, signo;
    bool after_notice, by_our_signal, had_raised, out_of_memory;
    char *message;
};

struct tenancy {
    uint32_t prepare_serial;
    int wanted, ready;
    char *spawn_error;
    int spawn_exit_code; /* 0 if trying again may help. */

    int generation; /* -1 before the first. */
    struct place *places;
    int size;
    bool wants_store, has_store;

    bool is_stopping;
    int notice_signal;
    int64_t kill_ms;
    bool expects_signals; /* The host is going down, and whatever ends a rank now is its notice. */
    bool is_released;

    GPtrArray *residents;
    bool has_news;
};

enum effect_kind {
    EFFECT_NONE, /* Nothing more until `wake_ms`. */
    EFFECT_SPAWN,
    EFFECT_PLACE,
    EFFECT_NOTICE,
    EFFECT_KILL,   /* It and all its descendants. */
    EFFECT_FORGET, /* The resident is the shell's to free. */
    EFFECT_OPEN_STORE,
    EFFECT_CLOSE_STORE,
    EFFECT_REPORT,
};

struct effect {
    enum effect_kind kind;
    struct resident *resident;
    int64_t wake_ms;
};

struct exit_news {
    int exit_code, signo;
    bool had_raised, out_of_memory;
    const char *message;
};

void tenancy_init(struct tenancy *tenancy);
void tenancy_clear(struct tenancy *tenancy);
struct effect tenancy_next(struct tenancy *tenancy, int64_t now_ms);

/* Orders. A repeated or stale one changes nothing; start and stop return whether it was new. */
void tenancy_prepare(struct tenancy *tenancy, uint32_t serial, int slots);
bool tenancy_start(struct tenancy *tenancy, int generation, int size, bool serves_store);
bool tenancy_stop(struct tenancy *tenancy, int generation, int signo, int64_t kill_ms,
                  bool keeps_store);
void tenancy_release(struct tenancy *tenancy);

/* News. `resident` is NULL if it is the store that could not be opened. */
void tenancy_spawn_failed(struct tenancy *tenancy, struct resident *resident, const char *message,
                          int exit_code);
void tenancy_held(struct tenancy *tenancy, struct resident *resident, int pid);
void tenancy_running(struct tenancy *tenancy, struct resident *resident);
void tenancy_exited(struct tenancy *tenancy, struct resident *resident, int64_t now_ms,
                    const struct exit_news *news);
void tenancy_gone(struct tenancy *tenancy, struct resident *resident);

/* Whether the generation has processes here, or is about to. */
bool tenancy_is_busy(const struct tenancy *tenancy);
