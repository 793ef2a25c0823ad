#include "coordinator/core/health/steps/own_times.h"

#include <glib.h>
#include <stdlib.h>

#define BLOCK_STEPS 8
/* Hosts report at different moments, so a block may wait this many for the last of them. */
#define BLOCKS_KEPT 32
#define PEERS_COMPARED 255

/* An excess is a share of the mean of the two times compared, but of no less than this or half the
 * step. */
#define LEAST_STEP_US 10000.0
#define MARGIN 0.07
#define LEAST_BLOCKS 5
/* Doubt may begin with noise, which must not water the cost down. */
#define FIRST_COST_BLOCKS 3
#define COST_BLOCKS 16

/* After the first few blocks, noise is measured between those that are this far apart, since
 * similar batches may come in runs. */
#define NOISE_LAG 3
#define FIRST_BLOCKS 16
#define NOISE_BLOCKS 64
/* Too little is known of it before. */
#define UNJUDGED_BLOCKS 7
/* Noise alone reaches the limit once in about e to this power blocks. */
#define RARITY 18

/* The steps of a rank's present block, and the medians of its latest blocks. */
struct series {
    float steps_us[BLOCK_STEPS], blocks_us[BLOCKS_KEPT];
};

struct rank_times {
    int64_t block; /* That it is in. */
    int steps;
    struct series own;
    struct series *took; /* With its waits. Only the peers that all are compared with have it. */

    double excesses[NOISE_LAG], variance;
    int run; /* Over how many blocks its cost is averaged. */
    struct standing standing;
};

struct own_times {
    int count;
    int64_t compared; /* Blocks. */
    struct {
        int64_t number;
        int ranks; /* That have completed it. */
    } blocks[BLOCKS_KEPT];
    struct rank_times ranks[];
};

static int peer_count(int ranks) {
    return MIN(ranks, PEERS_COMPARED);
}

static struct rank_times *peer(struct own_times *times, int index) {
    return &times->ranks[(int64_t)index * times->count / peer_count(times->count)];
}

struct own_times *own_times_new(int ranks) {
    struct own_times *times = g_malloc0(sizeof *times + ranks * sizeof *times->ranks +
                                        peer_count(ranks) * sizeof(struct series));
    times->count = ranks;
    for (int i = 0; i < peer_count(ranks); i++)
        peer(times, i)->took = (struct series *)(times->ranks + ranks) + i;
    return times;
}

const struct standing *own_times_standing(const struct own_times *times, int rank) {
    return &times->ranks[rank].standing;
}

static int compare_times(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* It sorts them. */
static float median(float *values, int count) {
    qsort(values, count, sizeof *values, compare_times);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double median_of_others(const float *sorted, int count, float own) {
    int low = (count - 2) / 2, high = (count - 1) / 2;
    return (sorted[low + (sorted[low] >= own)] + sorted[high + (sorted[high] >= own)]) / 2;
}

/* A jump counts as no more than 3 deviations, so that a rank that has become slow does not pass for
 * a noisy one. */
static void measure_noise(struct rank_times *rank, int64_t block, double excess) {
    if (block > 0) {
        double jump =
            excess - rank->excesses[(block - (block < FIRST_BLOCKS ? 1 : NOISE_LAG)) % NOISE_LAG];
        double variance = MIN(jump * jump / 2, MAX(9 * rank->variance, MARGIN * MARGIN));
        rank->variance += (variance - rank->variance) / (double)MIN(block, NOISE_BLOCKS);
    }
    rank->excesses[block % NOISE_LAG] = excess;
}

/* A slow rank has half the margin, so that one at the edge is not named again and again. With half
 * the limit, it is cleared no later for that. */
static void weigh(struct rank_times *rank, double excess, double cost, double limit,
                  bool may_judge) {
    struct standing *standing = &rank->standing;
    double scale = standing->is_slow ? 0.5 : 1;
    double change = (excess - scale * MARGIN) / MAX(scale * limit, LEAST_BLOCKS * MARGIN);
    rank->run = standing->doubt > 0
                    ? MIN(rank->run + 1, standing->is_slow ? COST_BLOCKS : FIRST_COST_BLOCKS)
                    : 1;
    standing->cost += (cost - standing->cost) / rank->run;
    standing->doubt = CLAMP(standing->doubt + MIN(change, 1.001 / LEAST_BLOCKS), 0, 1);
    standing->is_slow = standing->is_slow ? standing->doubt > 0 : may_judge && standing->doubt >= 1;
}

static void compare_block(struct own_times *times, int slot) {
    float own_us[PEERS_COMPARED], took_us[PEERS_COMPARED];
    int count = peer_count(times->count);
    double usual_variance = 0;
    for (int i = 0; i < count; i++) {
        const struct rank_times *rank = peer(times, i);
        own_us[i] = rank->own.blocks_us[slot];
        took_us[i] = rank->took->blocks_us[slot];
        usual_variance += rank->variance / count;
    }
    double step_us = median(took_us, count) ?: 1;
    qsort(own_us, count, sizeof *own_us, compare_times);
    double rarity = RARITY + g_bit_storage(times->count) * G_LN2;
    /* At first the noise may have been taken for less than it is. */
    rarity *= 1 + 4 / (double)(times->compared + 1);
    for (struct rank_times *rank = times->ranks; rank < times->ranks + times->count; rank++) {
        double peers_us = median_of_others(own_us, count, rank->own.blocks_us[slot]);
        /* It counts only as far as they wait for it. */
        double excess_us = MIN(rank->own.blocks_us[slot], step_us) - peers_us;
        double excess = excess_us / MAX(MAX(peers_us + excess_us / 2, step_us / 2), LEAST_STEP_US);
        double limit = rarity * MAX(rank->variance, usual_variance) / (2 * MARGIN);
        weigh(rank, excess, excess_us / step_us, limit, times->compared >= UNJUDGED_BLOCKS);
        measure_noise(rank, times->compared, excess);
    }
    times->compared++;
}

/* Returns whether it was the last rank to do so. */
static bool complete_block(struct own_times *times, struct rank_times *rank) {
    int slot = (int)(rank->block % BLOCKS_KEPT);
    rank->own.blocks_us[slot] = median(rank->own.steps_us, rank->steps);
    if (rank->took)
        rank->took->blocks_us[slot] = median(rank->took->steps_us, rank->steps);
    if (times->blocks[slot].number < rank->block) {
        times->blocks[slot].number = rank->block;
        times->blocks[slot].ranks = 0;
    }
    if (times->blocks[slot].number > rank->block || ++times->blocks[slot].ranks != times->count)
        return false;
    compare_block(times, slot);
    return true;
}

int own_times_add(struct own_times *times, int number, const struct step_sample *sample) {
    struct rank_times *rank = &times->ranks[number];
    int64_t steps = MIN(sample->steps, (int64_t)BLOCK_STEPS * BLOCKS_KEPT);
    int completed = 0;
    /* Its agent has found these steps done, and knows no times for them. */
    if (sample->took_us == 0)
        return 0;
    for (int64_t step = sample->last - steps; step < sample->last && times->count > 1; step++) {
        if (step / BLOCK_STEPS < rank->block || step < 0)
            continue;
        if (step / BLOCK_STEPS > rank->block || rank->steps == BLOCK_STEPS)
            rank->steps = 0;
        rank->block = step / BLOCK_STEPS;
        float took_us = (float)sample->took_us / (float)sample->steps;
        rank->own.steps_us[rank->steps] = took_us - (float)sample->waited_us / (float)sample->steps;
        if (rank->took)
            rank->took->steps_us[rank->steps] = took_us;
        rank->steps++;
        if (step % BLOCK_STEPS < BLOCK_STEPS - 1)
            continue;
        completed += complete_block(times, rank);
        rank->block++;
        rank->steps = 0;
    }
    return completed;
}
