/* The messages about commits in memory, to and from the core's form. */
#pragma once

#include "coordinator/core/core.h"
#include "coordinator/server/session.h"

/* NULL if the report has none. */
const struct cache_report *cache_read_report(const Wire__JobReport *report, GPtrArray *arena);
void cache_answer_locate(struct session *session, struct core *core, const Wire__Locate *locate);
void cache_send_order(struct session *session, const struct action *action);

struct offer_room {
    Wire__Commit commits[OFFERED_MAX], *listed[OFFERED_MAX];
};

/* `start` borrows from `room` and from the job. */
void cache_add_offer(Wire__Start *start, const struct core *core, struct offer_room *room);
