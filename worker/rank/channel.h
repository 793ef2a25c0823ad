/* The agent's end of the socket and the shared page of one rank (proto/rank.proto). */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/pulse.h"
#include "proto/rank.pb-c.h"

struct channel;

/* Called from the loop, and from channel_read. Neither may free the channel. */
struct channel_observer {
    void (*on_message)(const Rank__FromRank *message, void *context);
    void (*on_closed)(void *context);
    /* While it is true, the rank blocks once its socket is full. channel_read does not ask. */
    bool (*must_wait)(void *context);
};

/* It serves the agent's user, root and `user`. NULL if there are no descriptors for it. */
struct channel *channel_new(struct event_base *base, uid_t user,
                            const struct channel_observer *observer, void *context);
void channel_free(struct channel *channel);

/* These accept NULL. */

/* For MUSTER_SOCKET. */
const char *channel_name(const struct channel *channel);
/* Of the process that is connected; 0 and NULL while none is. The pid is the kernel's word, and
 * gVisor before November 2025 gives the agent's own. */
pid_t channel_peer(const struct channel *channel);
const struct pulse *channel_pulse(const struct channel *channel);
/* Passes on all that the rank has sent so far. */
void channel_read(struct channel *channel);
/* With a copy of `sent_fd`, unless that is negative. */
void channel_send_descriptor(struct channel *channel, const Rank__ToRank *message, int sent_fd);

static inline void channel_send(struct channel *channel, const Rank__ToRank *message) {
    channel_send_descriptor(channel, message, -1);
}
