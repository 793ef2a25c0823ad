#include "client/listener.h"

#include <sys/socket.h>

#include "client/base.h"
#include "client/channel.h"
#include "client/generation.h"
#include "client/handle.h"
#include "client/watch.h"
#include "os/cleanup.h"

static void dispatch(struct muster *muster, Rank__ToRank *message, int fd) {
    HOLD(&muster->lock);
    if (message->body_case == RANK__TO_RANK__BODY_CACHE_ANSWER) {
        cache_take_answer(&muster->cache, message, fd);
        pthread_cond_broadcast(&muster->changed);
        return;
    }
    muster_close(&fd);
    switch (message->body_case) {
    case RANK__TO_RANK__BODY_PLACE:
        generation_enter(muster, message);
        return;
    case RANK__TO_RANK__BODY_RESET:
        generation_reset(muster, message->reset);
        break;
    case RANK__TO_RANK__BODY_REFUSAL:
        generation_refuse(muster, message->refusal->reason);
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
    int fd;
    for (Rank__ToRank *message; (message = channel_receive(muster, &fd));)
        dispatch(muster, message, fd);
    /* After a frame that made no sense, the agent has yet to learn that nobody listens. */
    shutdown(muster->agent_fd, SHUT_RDWR);
    HOLD(&muster->lock);
    muster->cache.is_cut_off = true;
    pthread_cond_broadcast(&muster->changed);
    if (!muster->is_closing)
        generation_dismiss(muster, "the agent has gone away");
    return NULL;
}

int listener_start(struct muster *muster) {
    return thread_start(&muster->listener, "muster-listener", listen_to_agent, muster);
}
