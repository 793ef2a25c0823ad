/* Which commits in memory a generation may go on from. */
#pragma once

#include "coordinator/core/model/job.h"

/* Whether it is neither fenced nor given up by the ranks. */
bool offer_allows(const struct job *job, uint64_t commit);
/* Whether a host that may have shards is about to dial again, or to be declared lost. */
bool offer_awaits_holder(const struct job *job);

/* For the generation that is about to be formed. Call offer_give once it has its number. */
void offer_choose(struct job *job);
void offer_give(struct job *job);
