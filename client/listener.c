#include "client/listener.h"

#include <sys/socket.h>

#include "client/base.h"
#include "client/channel.h"
#include "client/generation.h"
#include "client/handle.h"
#include "client/watch.h"

static void dispatch(struct muster *muster, Rank__ToRank *message) {
    HOLD(&muster->lock);
    switch (message->body_case) {
    case RANK__TO_RANK__BODY_PLACE:
        generation_enter(muster, message);
        return;
    case RANK__TO_RANK__BODY_RESET:
        generation_reset(muster, message->reset);
        break;
    case RANK__TO_RANK__BODY_DISMISSAL:
        generation_dismiss(muster, message->dismissal->reason);
        break;
    case RANK__TO_RANK__BODY_PROBE:
        watch_probe(muster, message->probe->serial);
        break;
    default:
        break;
    }
    rank__to_rank__free_unpacked(message, NULL);
}

static void *listen_to_agent(void *context) {
    struct muster *muster = context;
    for (Rank__ToRank *message; (message = channel_receive(muster));)
        dispatch(muster, message);
    /* After a frame that made no sense, the agent has yet to learn that nobody listens. */
    shutdown(muster->agent_fd, SHUT_RDWR);
    HOLD(&muster->lock);
    if (!muster->is_closing)
        generation_dismiss(muster, "the agent has gone away");
    return NULL;
}

int listener_start(struct muster *muster) {
    return thread_start(&muster->listener, "muster-listener", listen_to_agent, muster);
}
