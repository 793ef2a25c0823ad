/* The connection to the agent. */
#pragma once

#include "client/include/muster.h"
#include "proto/rank.pb-c.h"

int channel_open(struct muster *muster);
int channel_send(struct muster *muster, Rank__FromRank *message);
/* Blocks. NULL at the end of the stream, or for a frame that is no message. The descriptor that
 * came with a message is the caller's; -1 if none did. */
Rank__ToRank *channel_receive(const struct muster *muster, int *ret_fd);

/* Sends a FromRank: SEND(muster, STEP, step, &body). */
#define SEND(muster, CASE, field, body)                                                            \
    channel_send(muster,                                                                           \
                 &(Rank__FromRank){PROTOBUF_C_MESSAGE_INIT(&rank__from_rank__descriptor),          \
                                   .body_case = RANK__FROM_RANK__BODY_##CASE, .field = (body)})
