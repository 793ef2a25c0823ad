/* Joining and leaving. These are called with the lock held. */
#pragma once

#include "client/include/muster.h"
#include "proto/rank.pb-c.h"

/* Takes the message over. */
void generation_enter(struct muster *muster, Rank__ToRank *message);
void generation_reset(struct muster *muster, const Rank__Reset *reset);
void generation_dismiss(struct muster *muster, const char *reason);
void generation_refuse(struct muster *muster, const char *reason);
