#include "client/hooks.h"

#include <errno.h>
#include <stdlib.h>

#include "client/base.h"
#include "client/channel.h"
#include "client/device.h"
#include "client/handle.h"

struct hook {
    enum muster_stage stage;
    muster_hook *run;
    void *context;
    int64_t timeout_ms;
    struct hook *next;
};

static const char *const stage_names[] = {
    [MUSTER_ABORT] = "abort",
    [MUSTER_FINALIZE] = "finalize",
    [MUSTER_HEALTH_CHECK] = "health check",
};

static void announce(struct muster *muster, const char *name, int64_t timeout_ms,
                     const char *problem) {
    Rank__Step step = RANK__STEP__INIT;
    step.name = (char *)name;
    step.timeout = timeout_ms < 0 || timeout_ms > PULSE_FOR_EVER ? PULSE_FOR_EVER : timeout_ms;
    if (problem)
        step.failure = (char *)(*problem ? text_tail(problem, ERROR_MAX_BYTES) : "no reason given");
    SEND(muster, STEP, step, &step);
}

/* Lets go of the lock meanwhile. */
static bool run_hook(struct muster *muster, struct hook *hook, struct device *device) {
    struct muster_view view = muster->view;
    view.cause = muster->cause;
    muster->running_hook = hook;
    pthread_mutex_unlock(&muster->lock);

    announce(muster, stage_names[hook->stage], hook->timeout_ms, NULL);
    const char *problem = device_select(device);
    if (!problem)
        problem = hook->run(&view, hook->context);
    if (problem)
        announce(muster, stage_names[hook->stage], hook->timeout_ms, problem);

    pthread_mutex_lock(&muster->lock);
    muster->running_hook = NULL;
    pthread_cond_broadcast(&muster->changed);
    return !problem;
}

static bool run_stage(struct muster *muster, enum muster_stage stage, struct device *device) {
    for (struct hook *hook = muster->hooks; hook && !muster->is_closing; hook = hook->next)
        if (hook->stage == stage && !run_hook(muster, hook, device))
            return false;
    return true;
}

static enum phase run_abort(struct muster *muster, struct device *device) {
    if (!run_stage(muster, MUSTER_ABORT, device))
        return PHASE_FAILED;
    if (!muster->is_joining)
        announce(muster, "unwinding (raise --grace or unwind_timeout)", muster->return_timeout_ms,
                 NULL);
    return PHASE_ABORTED;
}

static enum phase run_rest(struct muster *muster, struct device *device) {
    bool is_healthy = run_stage(muster, MUSTER_FINALIZE, device) &&
                      run_stage(muster, MUSTER_HEALTH_CHECK, device);
    return is_healthy ? PHASE_IDLE : PHASE_FAILED;
}

static void *run_hooks(void *context) {
    struct muster *muster = context;
    struct device device = {.index = muster->device};
    pthread_mutex_lock(&muster->lock);
    while (!muster->is_closing) {
        if (muster->phase == PHASE_ABORTING) {
            muster->phase = run_abort(muster, &device);
        } else if (muster->phase == PHASE_ABORTED && muster->is_joining) {
            muster->phase = run_rest(muster, &device);
        } else {
            pthread_cond_wait(&muster->changed, &muster->lock);
            continue;
        }
        pthread_cond_broadcast(&muster->changed);
    }
    pthread_mutex_unlock(&muster->lock);
    device_release(&device);
    return NULL;
}

int hooks_start(struct muster *muster) {
    return thread_start(&muster->hook_thread, "muster-hooks", run_hooks, muster);
}

void hooks_free(struct muster *muster) {
    for (struct hook *hook = muster->hooks, *next; hook; hook = next) {
        next = hook->next;
        free(hook);
    }
}

int muster_add_hook(struct muster *muster, enum muster_stage stage, muster_hook *hook,
                    void *context, int64_t timeout_ms) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    if ((unsigned)stage > MUSTER_HEALTH_CHECK || !hook || timeout_ms == 0)
        return failure(-EINVAL, "a hook needs a stage, a function and a time-out other than 0");
    struct hook *added = malloc(sizeof *added);
    if (!added)
        return out_of_memory();
    *added = (struct hook){stage, hook, context, timeout_ms};
    HOLD(&muster->lock);
    struct hook **end = &muster->hooks;
    while (*end)
        end = &(*end)->next;
    *end = added;
    return 0;
}

static bool hook_is(const struct hook *hook, muster_hook *run, void *context) {
    return hook && hook->run == run && hook->context == context;
}

void muster_remove_hook(struct muster *muster, muster_hook *hook, void *context) {
    if (muster->is_inherited)
        return;
    HOLD(&muster->lock);
    while (hook_is(muster->running_hook, hook, context))
        pthread_cond_wait(&muster->changed, &muster->lock);
    for (struct hook **link = &muster->hooks; *link;) {
        struct hook *each = *link;
        if (hook_is(each, hook, context)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}

void muster_set_return_timeout(struct muster *muster, int64_t timeout_ms) {
    if (muster->is_inherited)
        return;
    HOLD(&muster->lock);
    muster->return_timeout_ms = timeout_ms;
}
