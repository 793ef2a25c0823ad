/*     muster run --min 2 --max 4 -- nccl_allreduce [STEPS [MILLISECONDS_PER_STEP]]
 *
 * The ranks share out each step's batch. The arithmetic is in integers, so every sum can be checked
 * exactly, and the final weights are the same whatever befalls the job. With 0 steps it trains
 * until a file named "stop" appears, and for one step at least. */
#include "train.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WEIGHTS (VALUES_MAX - 1)
#define BATCH 48
/* A vote to stop outweighs every rank's vote to leave. */
#define VOTE_TO_LEAVE INT64_C(1)
#define VOTE_TO_STOP (INT64_C(1) << 32)

struct state {
    int64_t step;
    int64_t weights[WEIGHTS];
};

struct run {
    struct muster *muster;
    const struct transport *transport;
    const struct muster_view *view;
    int64_t steps, step_ms;
    struct state state;
};

enum outcome { GO_ON, BROKEN, LEAVE, FINISHED };

int complain(void) {
    fprintf(stderr, "%s\n", muster_last_error());
    return EXIT_FAILURE;
}

/* Of the squared distance to noisy samples, over every `stride`th sample from `first`. */
static int64_t gradient(const struct state *state, int weight, int first, int stride) {
    int64_t sum = 0;
    for (int sample = first; sample < BATCH; sample += stride) {
        int64_t noise = (state->step * 7919 + sample * 104729 + weight * 31) % 2001 - 1000;
        sum += state->weights[weight] - (weight * 1000 + noise);
    }
    return sum;
}

static bool sum(struct run *run, int64_t *values, size_t count) {
    return run->transport->sum(run->transport->self, values, count) == 0;
}

/* Survivors can be a step apart, and newcomers have nothing. The first of the furthest leads. */
static int find_leader(struct run *run) {
    char key[32];
    snprintf(key, sizeof key, "step/%d", run->view->rank);
    int r = muster_store_set(run->muster, key, &run->state.step, sizeof run->state.step);
    int leader = 0;
    int64_t furthest = 0;
    for (int rank = 0; r == 0 && rank < run->view->world_size; rank++) {
        int64_t *step = NULL;
        snprintf(key, sizeof key, "step/%d", rank);
        r = muster_store_get(run->muster, key, -1, (void **)&step, NULL);
        if (r == 0 && *step > furthest) {
            furthest = *step;
            leader = rank;
        }
        free(step);
    }
    if (r < 0)
        muster_fail(run->muster, muster_last_error(), true);
    return r < 0 ? r : leader;
}

static enum outcome synchronize(struct run *run) {
    int leader = find_leader(run);
    int64_t values[VALUES_MAX] = {0};
    if (leader == run->view->rank)
        memcpy(values, &run->state, sizeof run->state);
    if (leader < 0 || !sum(run, values, VALUES_MAX))
        return BROKEN;
    memcpy(&run->state, values, sizeof run->state);
    printf("generation %d: rank %d of %d goes on from step %" PRId64 "\n", run->view->generation,
           run->view->rank, run->view->world_size, run->state.step);
    return GO_ON;
}

static int64_t vote(const struct run *run) {
    if (run->steps ? run->state.step >= run->steps
                   : run->state.step > 0 && access("stop", F_OK) == 0)
        return VOTE_TO_STOP;
    return muster_poll(run->muster) == MUSTER_RESET_PLANNED ? VOTE_TO_LEAVE : 0;
}

static void check_sums(const struct state *state, const int64_t *sums) {
    for (int i = 0; i < WEIGHTS; i++) {
        if (sums[i] != gradient(state, i, 0, 1)) {
            fprintf(stderr, "wrong sum for weight %d at step %" PRId64 "\n", i, state->step);
            exit(EXIT_FAILURE);
        }
    }
}

/* The state changes only after the all-reduce has succeeded, so there is nothing to roll back. */
static enum outcome take_step(struct run *run) {
    struct state *state = &run->state;
    int64_t values[VALUES_MAX];
    for (int i = 0; i < WEIGHTS; i++)
        values[i] = gradient(state, i, run->view->rank, run->view->world_size);
    usleep(run->step_ms * 1000);
    /* Ranks hear of a reset at different steps. Voting makes them all leave at the same one. */
    values[WEIGHTS] = vote(run);
    if (!sum(run, values, VALUES_MAX))
        return BROKEN;
    check_sums(state, values);
    if (values[WEIGHTS] >= VOTE_TO_STOP)
        return FINISHED;
    for (int i = 0; i < WEIGHTS; i++)
        state->weights[i] -= values[i] / (8 * BATCH);
    muster_heartbeat(run->muster, ++state->step);
    return values[WEIGHTS] ? LEAVE : GO_ON;
}

static enum outcome take_part(struct run *run) {
    if (run->transport->connect(run->transport->self, run->view) < 0)
        return BROKEN;
    enum outcome outcome = synchronize(run);
    while (outcome == GO_ON)
        outcome = take_step(run);
    /* The first rank to leave ends the generation, perhaps before its peers have their sums. */
    if (outcome != BROKEN)
        muster_barrier(run->muster, -1);
    return outcome;
}

static int publish(const struct run *run) {
    int64_t checksum = 0;
    for (int i = 0; i < WEIGHTS; i++)
        checksum += run->state.weights[i];
    char result[96];
    snprintf(result, sizeof result, "{\"step\": %" PRId64 ", \"checksum\": %" PRId64 "}",
             run->state.step, checksum);
    printf("finished: %s\n", result);
    return muster_set_result(run->muster, result) < 0 ? complain() : EXIT_SUCCESS;
}

static bool parse_count(const char *text, int64_t *ret) {
    char *end;
    *ret = strtoll(text, &end, 10);
    return end != text && !*end && *ret >= 0;
}

int train(struct muster *muster, const struct transport *transport, int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct run run = {muster, transport, .steps = 1000, .step_ms = 10};
    if (argc > 3 || (argc > 1 && !parse_count(argv[1], &run.steps)) ||
        (argc > 2 && !parse_count(argv[2], &run.step_ms))) {
        fprintf(stderr, "usage: %s [STEPS [MILLISECONDS_PER_STEP]]\n", argv[0]);
        return 2;
    }
    int r;
    while ((r = muster_join(muster, &run.view)) == 0)
        if (take_part(&run) == FINISHED)
            return publish(&run);
    return r == -ECANCELED ? EXIT_SUCCESS : complain();
}
