#include "client/generation.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "client/abort/gloo_waits.h"
#include "client/abort/guard.h"
#include "client/base.h"
#include "client/channel.h"
#include "client/handle.h"
#include "client/hooks.h"
#include "client/store.h"

static void raise_reset(struct muster *muster, enum muster_reset reset, const char *cause) {
    /* Once the rank has left, hooks are reading the cause. */
    if (muster->phase == PHASE_RUNNING && reset > muster->reset)
        snprintf(muster->cause, sizeof muster->cause, "%s",
                 text_tail(cause, sizeof muster->cause - 1));
    if (reset > muster->reset)
        muster->reset = reset;
    eventfd_write(muster->reset_fd, 1);
}

/* Whatever this wakes finds the reset raised, and whatever sees the reset finds the Leave sent. */
static void leave(struct muster *muster, Rank__Leave *notice, enum muster_reset reset,
                  const char *cause) {
    if (muster->phase != PHASE_RUNNING)
        return;
    SEND(muster, LEAVE, leave, notice);
    muster->owes_resumed = false;
    raise_reset(muster, reset, cause);
    store_abort(muster->store);
    guard_abort(muster->guard);
    gloo_waits_end();
    muster->phase = PHASE_ABORTING;
    pthread_cond_broadcast(&muster->changed);
}

static void leave_as_asked(struct muster *muster, enum muster_reset reset, const char *cause) {
    leave(muster, &(Rank__Leave)RANK__LEAVE__INIT, reset, cause);
}

void generation_reset(struct muster *muster, const Rank__Reset *reset) {
    if (!muster->place || reset->generation != muster->view.generation)
        return;
    if (reset->is_urgent)
        leave_as_asked(muster, MUSTER_RESET_URGENT, reset->cause);
    /* Also if the rank has left: an abort hook may be waiting for peers that it takes to be well.
     */
    raise_reset(muster, reset->is_urgent ? MUSTER_RESET_URGENT : MUSTER_RESET_PLANNED,
                reset->cause);
}

void generation_dismiss(struct muster *muster, const char *reason) {
    if (muster->is_dismissed)
        return;
    muster->is_dismissed = true;
    snprintf(muster->dismissal, sizeof muster->dismissal, "%s",
             text_tail(reason, sizeof muster->dismissal - 1));
    leave_as_asked(muster, MUSTER_RESET_URGENT, reason);
    raise_reset(muster, MUSTER_RESET_URGENT, reason);
    pthread_cond_broadcast(&muster->changed);
}

void generation_refuse(struct muster *muster, const char *reason) {
    muster->is_refused |= !muster->is_dismissed;
    generation_dismiss(muster, reason);
}

static struct muster_view view_of(const Rank__Place *place, int device, const char **variables) {
    return (struct muster_view){
        .generation = place->generation,
        .rank = place->rank,
        .world_size = place->world_size,
        .local_rank = place->local_rank,
        .local_size = place->local_size,
        .node_rank = place->node_rank,
        .node_count = place->node_count,
        .device = device,
        .store_address = place->store_address,
        .store_port = (int)place->store_port,
        .cause = "",
        .variables = variables,
    };
}

void generation_enter(struct muster *muster, Rank__ToRank *message) {
    const Rank__Place *place = message->place;
    bool is_wanted = muster->phase == PHASE_WAITING && !muster->is_dismissed;
    const char **variables = is_wanted ? calloc(place->n_variables + 1, sizeof *variables) : NULL;
    if (!variables) {
        rank__to_rank__free_unpacked(message, NULL);
        if (is_wanted)
            generation_dismiss(muster, "out of memory");
        return;
    }
    for (size_t i = 0; i < place->n_variables; i++)
        variables[i] = place->variables[i];
    rank__to_rank__free_unpacked(muster->place, NULL);
    free(muster->variables);
    muster->place = message;
    muster->variables = variables;
    muster->view = view_of(place, muster->device, variables);

    store_enter(muster->store, &muster->view);
    guard_enter(muster->guard);
    gloo_waits_allow();
    eventfd_read(muster->reset_fd, &(eventfd_t){0});
    muster->reset = MUSTER_RESET_NONE;
    muster->owes_resumed = true;
    muster->phase = PHASE_RUNNING;
    muster->is_joining = false;
    pthread_cond_broadcast(&muster->changed);
}

/* Whether no hook is left to run. */
static bool is_between_generations(const struct muster *muster) {
    return muster->phase == PHASE_IDLE || muster->phase == PHASE_WAITING ||
           muster->phase == PHASE_FAILED;
}

static int await_place(struct muster *muster) {
    muster->is_joining = true;
    pthread_cond_broadcast(&muster->changed);
    while (muster->is_joining) {
        if (muster->is_dismissed && is_between_generations(muster)) {
            muster->is_joining = false;
            if (muster->is_refused)
                return failure(-EALREADY, "%s", muster->dismissal);
            return failure(-ECANCELED, "this process is no longer needed: %s", muster->dismissal);
        }
        if (muster->phase == PHASE_IDLE) {
            muster->phase = PHASE_WAITING;
            SEND(muster, JOIN, join, &(Rank__Join)RANK__JOIN__INIT);
        }
        pthread_cond_wait(&muster->changed, &muster->lock);
    }
    return 0;
}

int muster_join(struct muster *muster, const struct muster_view **ret) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    HOLD(&muster->lock);
    r = hooks_start(muster);
    if (r < 0)
        return r;
    if (muster->is_joining || pthread_equal(pthread_self(), muster->hook_thread.id))
        return failure(-EDEADLK, "muster_join is for one thread at a time, and not for hooks");
    leave_as_asked(muster, MUSTER_RESET_PLANNED, "the rank asked to join again");
    r = await_place(muster);
    if (r < 0)
        return r;
    muster_watch_resume(muster);
    *ret = &muster->view;
    return 0;
}

enum muster_reset muster_poll(const struct muster *muster) {
    return muster->is_inherited ? MUSTER_RESET_NONE : muster->reset;
}

int muster_reset_fd(const struct muster *muster) {
    int r = check_owner(muster);
    return r < 0 ? r : muster->reset_fd;
}

int muster_fail(struct muster *muster, const char *error, int lost_peer) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    HOLD(&muster->lock);
    if (!muster->place)
        return failure(-ENOTCONN, NO_GENERATION);
    Rank__Leave notice = RANK__LEAVE__INIT;
    /* An empty error would read as a rank that was asked to leave. */
    notice.error = (char *)text_tail(error && *error ? error : "an unnamed error", ERROR_MAX_BYTES);
    notice.lost_peer = lost_peer != 0;
    leave(muster, &notice, MUSTER_RESET_URGENT, notice.error);
    return 0;
}

void muster_exiting(struct muster *muster) {
    if (!muster->is_inherited)
        SEND(muster, EXITING, exiting, &(Rank__Exiting)RANK__EXITING__INIT);
}

static int keep(struct muster *muster, bool home_ranks, int size) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    Rank__Keep request = RANK__KEEP__INIT;
    request.home_ranks = home_ranks;
    request.size = size;
    return SEND(muster, KEEP, keep, &request);
}

int muster_keep_home_ranks(struct muster *muster) {
    return keep(muster, true, 0);
}

int muster_keep_size(struct muster *muster, int world_size) {
    if (world_size < 1)
        return failure(-EINVAL, "a world size is 1 or more, not %d", world_size);
    return keep(muster, false, world_size);
}

int muster_guard_begin(struct muster *muster) {
    int r = check_owner(muster);
    return r < 0 ? r : guard_begin(muster->guard);
}

int muster_guard_end(struct muster *muster) {
    int r = check_owner(muster);
    return r < 0 ? r : guard_end(muster->guard);
}
