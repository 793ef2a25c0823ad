/* Works out how a local rank is getting on, from readings of its two pages.
 *
 * Steps are timed by Python's hooks, or else by heartbeats. They are numbered by heartbeats, or
 * else by the optimizer's state. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PACE_SAMPLES 256
#define PACE_USUAL_OF 5

/* What the page that it shares with libmuster held. All zero while it has none. */
struct pulse_reading {
    bool has_page;
    uint64_t beats;
    int64_t step, paused_until_ms;
    int64_t beat_ms, first_beat_ms, first_step; /* The first of its generation. */
};

/* The totals as a step ended. */
struct step_mark {
    int64_t steps, at_us, waited_us, saving_us;
};

/* What the page of Python's hooks held: totals since the process began. */
struct hook_reading {
    int pid; /* 0 until a Python has imported PyTorch. */
    bool has_ended, is_numbered;
    bool has_package; /* It had imported muster by its last step. */
    int64_t steps, step, collectives;
    int64_t waited_us, saving_us, loading_us, imports_us;
    int64_t waiting_since_us, saving_since_us; /* 0 unless it is doing that now. */
};

struct pace_sample {
    int64_t steps, took_us, waited_us;
};

struct step_times {
    int64_t first_us;
    struct step_mark last; /* Its `steps` are those of this generation. */
    int64_t recent_us[PACE_USUAL_OF], timed;
    int64_t usual_us, longest_us, saving_us, paused_us;
    struct step_mark rated; /* Up to which the next two have been worked out. */
    double steps_per_second, wait_share;
    struct pace_sample samples[PACE_SAMPLES]; /* Not yet reported. */
    size_t sample_count;
};

/* Zero-initialised for each generation. */
struct local_pace {
    struct step_times times;
    bool is_timed_by_hooks;
    struct pulse_reading beat; /* The latest with a heartbeat, or all zero. */
    struct hook_reading hooks; /* The latest, but the next four count from the start. */
    int64_t collectives, waited_us, loading_us, imports_us;
    int64_t most_offset; /* The most by which the hooks' number has led the count of steps. */
    int64_t reported_steps, reported_saving_us;
};

struct step_numbers {
    bool is_numbered;
    int64_t step;
    double from, to;        /* Before the first step, and after the last. */
    int64_t fallen;         /* Between those, as when a new optimizer counts from 1. */
    bool has_new_optimizer; /* They are those of one that had made no step before. */
};

/* `before` is the reading before, which may be from an earlier generation. Steps that heartbeats
 * time take their waits from the latest reading of the hooks. */
void pace_add_pulse(struct local_pace *pace, const struct pulse_reading *before,
                    const struct pulse_reading *now);
/* `marks` are those of the latest steps since `before`. */
void pace_add_hooks(struct local_pace *pace, const struct hook_reading *before,
                    const struct hook_reading *now, const struct step_mark *marks, size_t count);

struct step_numbers pace_numbers(const struct local_pace *pace);
/* Renews its rates, and merges its samples until there are at most `most`. */
void pace_prepare_report(struct local_pace *pace, int64_t now_ms, size_t most);
void pace_reported(struct local_pace *pace);
/* Whether it has made a step, or saved, since then. */
bool pace_has_news(const struct local_pace *pace);
