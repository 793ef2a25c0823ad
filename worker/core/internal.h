/* What the files of the tenancy share. */
#pragma once

#include "common/duration.h"
#include "common/each.h"
#include "worker/core/tenancy.h"

/* For a process to be ready to exec, and for a place's GPUs to be free. */
#define READY_MS MINUTE_MS
/* For one that has no more part to play to exit by itself. */
#define FAREWELL_MS (2 * SECOND_MS)
/* For a newcomer to call muster_join, unless the job has a --startup-timeout. */
#define JOIN_MS (10 * MINUTE_MS)
/* Freeing a large process takes seconds. One that needs longer is stuck in a driver. */
#define STUCK_MS (10 * SECOND_MS)
/* During a long reset sequence, the coordinator hears this often that nothing is stuck. */
#define REASSURE_MS (2 * SECOND_MS)

/* tenancy.c */

/* Whether a process that begins now takes its GPUs from the grant, not from the generation. */
bool draws_on_grant(const struct tenancy *tenancy);
struct place *place_of(const struct tenancy *tenancy, const struct resident *resident);
struct place *open_place(const struct tenancy *tenancy);
int count_placed(const struct tenancy *tenancy);
void take_place(struct tenancy *tenancy, struct resident *resident, struct place *place);
/* Whether it is neither gone nor on its way out. */
bool resident_is_wanted(const struct resident *resident);
/* Whether it has no place, and could have one. */
bool resident_is_available(const struct resident *resident);
/* One that keeps dying before it has a place is started again ever more slowly. */
void lose_newcomer(struct tenancy *tenancy, int64_t now_ms);

/* effects.c */

bool resident_has_granted_gpus(const struct tenancy *tenancy, const struct resident *resident);

/* home_ranks.c */

/* The first that is granted, is above `above`, and is no process's. */
int free_home_rank(const struct tenancy *tenancy, int above);
/* Gives the places to those residents, and to processes that are yet to begin, in that order. */
void place_by_home_rank(struct tenancy *tenancy, const GPtrArray *residents);

/* survival.c */

/* Gives processes that have begun their places in a new generation. */
void seat_survivors(struct tenancy *tenancy, const struct start_order *order);
/* The generation cannot start here after all. Takes back the places that nobody has entered. */
void unseat_survivors(struct tenancy *tenancy);
/* Whether a stop is left to the resident's library rather than to signals. */
bool resident_stays(const struct tenancy *tenancy, const struct resident *resident);
/* Takes back the place of one that has not been admitted to it yet. */
void resident_step_aside(struct tenancy *tenancy, struct resident *resident);
