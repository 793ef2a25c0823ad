/* An agent without processes, for bench/scale. It dials, beats and retries with the real agent's
 * code, and answers each order at once with the report that the real one would come to. */
#pragma once

#include "worker/core/liveness.h"
#include "worker/uplink.h"

#define LIGHT_SLOTS 8

/* What the agents of one load generator share. */
struct crowd {
    struct event_base *base;
    struct endpoint_list coordinators;
    char *token;
    int present, welcomed;
    long hang_ups;        /* Of links that had been welcomed. */
    long messages, bytes; /* Both ways, without heartbeats. */
    Wire__JobSpec *spec;  /* Of the first job that came. */
};

struct light_agent {
    struct crowd *crowd;
    struct uplink *uplink;
    struct liveness liveness;
    struct event *beat, *pace;
    int64_t pace_period_ms;
    uint64_t steps;
    int index;
    bool is_welcomed;
    char gpu_ids[LIGHT_SLOTS][sizeof "GPU-00000000-0000-0000-0000-000000000000"];
    char *gpus[LIGHT_SLOTS];

    Wire__JobReport report; /* Its `job` is 0 while it has none. It holds one at a time. */
    Wire__RankReport ranks[LIGHT_SLOTS], *rank_list[LIGHT_SLOTS];
    int first_rank, world_size;
};

/* It dials from the next turn of the loop. Prints a line whenever the whole crowd is welcome. */
struct light_agent *light_agent_new(struct crowd *crowd, int index);
/* Hangs up without a word. */
void light_agent_free(void *self);
/* Reports that its first rank was killed. */
void light_agent_fail(struct light_agent *agent);
/* From now on it reports ten steps a second, as often as the coordinator asks. */
void light_agent_train(struct light_agent *agent);
