/* The agent's end of one early interpreter (muster_early.py). */
#pragma once

#include <event2/event.h>

#include "worker/exec/supervisor.h"
#include "worker/warm/plan_file.h"

struct successor;

struct successor_observer {
    void (*on_warm)(void *context); /* It has done all that its file asks for. */
    void (*on_remark)(void *context, const char *text);
    void (*on_cold)(void *context, const char *reason); /* Its rank does without it. */
    void (*on_taken)(void *context);
    /* It has ended while it was held. No other would do better if it `is_unfit`. */
    void (*on_lost)(void *context, const char *reason, bool is_unfit);
};

/* What a Python's hook is told. A descriptor is -1 where there is none. */
struct hook_setup {
    int plan_fd;
    const char *modules; /* Of --preload. */
    bool counts_steps;
    int page_fd;
    pid_t holder; /* Of those descriptors, or 0 for the agent. */
};

struct successor_spec {
    const char *hook_dir;
    char **job_env;
    struct hook_setup setup;
    struct plan_head plan;
};

/* Fills `ret` with what its keeper needs, until successor_spawned. NULL if it has no descriptors.
 */
struct successor *successor_new(struct event_base *base, const struct successor_spec *spec,
                                const struct successor_observer *observer, void *context,
                                struct early_spec *ret);
void successor_spawned(struct successor *successor);
void successor_free(struct successor *successor);

/* Has it look at its file again, where it now finds these variables as the guess. */
void successor_update(struct successor *successor, char **guess);
/* Its rank begins. Returns the value of KEEPER_HOOK_VARIABLE for a rank, with a successor or none.
 */
char *successor_begin(struct successor *successor, struct hook_setup setup);
