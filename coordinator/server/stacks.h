/* Gathers the stacks of a job's ranks for 'muster stack', and folds those that are equal. */
#pragma once

#include <glib.h>

#include "coordinator/server/session.h"
#include "proto/message.h"

/* `running` lists the gatherings that are under way. The asker gets one reply. */
void stacks_gather(GQueue *running, struct session *asker, const Wire__StackRequest *request);
void stacks_take(const GQueue *running, const Wire__RankStack *answer);
void stacks_cancel(struct session *asker);
