/* How a rank is getting on, as its agent last reported. All counts from the generation's start, and
 * none of it is stored. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pace {
    int64_t heard_ms;

    /* Steps are those of its optimizer, or else its heartbeats. */
    int64_t steps;
    int64_t step;     /* The latest's number, or `steps` if they have none. */
    bool is_numbered; /* By a heartbeat or the optimizer's state, so it outlasts a restart. */
    double from_step, to_step;           /* The numbers before the first and after the last. */
    int64_t fallen_steps;                /* Between those, as with a new optimizer. */
    bool has_new_optimizer;              /* They are those of one that had made no step before. */
    int64_t first_step_ms, last_step_ms; /* When they ended. NEVER before the first. */
    int64_t active_ms;                   /* Its latest step or heartbeat, or NEVER. */
    int64_t usual_step_us, longest_step_us; /* 0 before the second. */
    double steps_per_second, wait_share;    /* Lately. */

    /* Without Python's hooks, nothing is known of its collectives. */
    bool has_hooks;
    int64_t collectives;      /* That it has begun to wait for. */
    int64_t waiting_since_ms; /* NEVER unless it is in one now. */
    int64_t waited_us;

    int64_t imports_ms, loading_ms; /* Before its first step. */
    int64_t saving_ms, paused_ms;   /* Between its steps. */
    int64_t final_saving_ms;        /* Since its last. */

    bool is_saving, is_stopped;
    bool is_paused;               /* It has paused or ended its watch. */
    bool has_ended;               /* It has exited, or its Python has. */
    int cpu_percent, gpu_percent; /* Negative if unknown. */
    int64_t memory_bytes;         /* 0 if unknown. */
};

/* One step, or several in a row. */
struct step_sample {
    int64_t last; /* How many the rank had done by its end. */
    int64_t steps, took_us, waited_us;
};

struct rank_pace_report {
    struct pace pace;
    const struct step_sample *samples; /* Since the report before. */
    size_t sample_count;
};

struct pace_report {
    uint64_t job;
    int generation;
    const struct rank_pace_report *ranks; /* By local rank. */
    size_t rank_count;
};
