/* Compares the time that each rank takes over a step, less its waits, with that of its peers.
 *
 * It goes by the median of each block of steps, which an evaluation or a save leaves alone. A
 * rank's excess over its peers, beyond a margin, is summed (a CUSUM), and it is slow once the sum
 * is more than the job's own noise could explain. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/pace.h"

struct own_times;

struct standing {
    bool is_slow;
    double doubt; /* From 0 to 1, at which it becomes slow. It is well again at 0. */
    double cost;  /* Its excess lately, as a share of the step. */
};

/* One allocation, for g_free. */
struct own_times *own_times_new(int ranks);
/* The samples of rank `number` come in order. Returns how many blocks all ranks have now completed
 * with it. */
int own_times_add(struct own_times *times, int number, const struct step_sample *sample);
const struct standing *own_times_standing(const struct own_times *times, int rank);
