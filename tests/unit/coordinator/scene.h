/* The coordinator's core with a job and a few agents, on a clock of our own. */
#pragma once

#include "coordinator/core/core.h"
#include "tests/unit/unit.h"

#define JOB 1
#define HOSTS 5
#define TICK_MS 100

enum { A, B, C, D, E };

/* Has one slot, and does at once what it is told. */
struct agent {
    struct connection *connection;
    struct job_report report;
    struct rank rank;
    bool must_report;
    int prepares, plans; /* How many it has had. */
    bool is_spare;
    struct forecast forecast;
};

struct scene {
    struct core *core;
    struct job *job;
    struct agent agents[HOSTS];
    uint64_t incarnations;
    bool is_in_place;
    bool imports_are_slow; /* A plan sets an agent to work until the test says otherwise. */
    int events[EVENT_CODE_COUNT];
    int blamed_rank; /* By the last event that has a culprit; -1 after a stall without one. */
    /* Optional. It sets `has_news` if it gives the core an input. */
    void (*on_action)(struct scene *scene, const struct action *action);
    bool has_news;
};

extern const struct job_policy defaults;

void end_rank(struct agent *agent, struct rank end);
/* Until nobody has anything more to say. */
void decide(struct scene *scene);
void pass(struct scene *scene, int64_t duration_ms);
void join(struct scene *scene, int index, const char *name, size_t gpu_count);
void leave(struct scene *scene, int index);
/* On hosts a, b and so on, which have no GPUs. */
void submit(struct scene *scene, int hosts, const struct job_policy *policy);
int world_size(const struct scene *scene);
void crash(struct scene *scene, int index);
void crash_all(struct scene *scene);
/* How long it takes until the job ends, or starts a generation after that one. */
int64_t time_to_follow(struct scene *scene, int generation);
int64_t time_to_next(struct scene *scene);
int set_up(void **state);
int tear_down(void **state);

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
