#include "coordinator/core/lifecycle/jobs.h"

#include <errno.h>

#include "common/duration.h"
#include "common/each.h"
#include "common/error.h"
#include "common/signal_name.h"
#include "common/text.h"
#include "coordinator/core/cache/targets.h"
#include "coordinator/core/health/damping.h"
#include "coordinator/core/health/penalties.h"
#include "coordinator/core/lifecycle/doubt.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/in_place.h"
#include "coordinator/core/lifecycle/running.h"
#include "coordinator/core/lifecycle/stopping.h"
#include "coordinator/core/lifecycle/waiting.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/model/stopwatch.h"
#include "coordinator/core/schedule/prepare.h"
#include "coordinator/core/schedule/size.h"

/* How long `wait` is kept waiting for a host's last output. */
#define RELEASE_WAIT_MS (10 * SECOND_MS)
#define ACTIVE_JOBS_MAX 10000

static char **copy_list(char **list) {
    return list ? g_strdupv(list) : g_new0(char *, 1);
}

void core_skip_job_ids(struct core *core, unsigned last_id) {
    core->last_job_id = MAX(core->last_job_id, last_id);
}

struct job *job_add(struct core *core, struct job_name name, const struct job_policy *policy) {
    struct job *job = g_new0(struct job, 1);
    job->key = name.key;
    job->id = name.id;
    job->is_pending = job->has_unsaved_spec = true;
    job->submitted_min = policy->min;
    job->submitted_max = policy->max;
    job->has_default_gpus = policy->gpus_per_rank < 0;
    job->policy = *policy;
    job->policy.required_labels = copy_list(policy->required_labels);
    job->policy.same_labels = copy_list(policy->same_labels);
    job->policy.topology_labels = copy_list(policy->topology_labels);
    job->policy.rendezvous = g_strdup(policy->rendezvous);
    job->allocations = g_ptr_array_new_with_free_func((GDestroyNotify)allocation_free);
    job->generation = generation_new(-1);
    job->submitted_ms = core->now_ms;
    job->started_ms = job->ended_ms = job->settling_since_ms = NEVER;
    g_hash_table_insert(core->jobs, &job->key, job);
    g_ptr_array_add(core->pending, job);
    core_skip_job_ids(core, job->id);
    return job;
}

static bool goes_before(const struct job *job, const struct job *other) {
    return job->policy.priority != other->policy.priority
               ? job->policy.priority > other->policy.priority
               : job->id < other->id;
}

void job_activate(struct core *core, struct job *job) {
    job->is_pending = false;
    g_ptr_array_remove(core->pending, job);
    guint at = core->active->len;
    while (at > 0 && goes_before(job, core->active->pdata[at - 1]))
        at--;
    g_ptr_array_insert(core->active, (int)at, job);
    core_reallocate(core);
}

struct job *job_remove(struct core *core, struct job *job) {
    core_mark_job_unsaved(core, job);
    g_hash_table_steal(core->jobs, &job->key);
    return job;
}

struct job *core_submit(struct core *core, uint64_t key, const struct job_policy *policy,
                        GBytes *spec, struct muster_error *err) {
    if (core->active->len + core->pending->len >= ACTIVE_JOBS_MAX)
        return muster_error_set(
            err, NULL, NOT_SUBMITTED "the coordinator has its limit of %d jobs that have not ended",
            ACTIVE_JOBS_MAX);
    struct job *job = job_add(core, (struct job_name){key, core->last_job_id + 1}, policy);
    job->commander = g_strdup(core->commander);
    core_add_action(core, ACTION_JOB_SUBMITTED, NULL, job)->spec = g_bytes_ref(spec);
    core_mark_job_unsaved(core, job);
    return job;
}

void core_job_data_changed(struct core *core, uint64_t key) {
    core_mark_job_unsaved(core, core_find_job(core, key));
}

void core_recall_event(struct core *core, uint64_t key, enum event_code code, int generation) {
    struct job *job = core_find_job(core, key);
    if (generation == job->generation.number && (code == EVENT_STARTED || code == EVENT_RESET))
        job->generation.is_announced = true;
    job->end_is_reported |= job->outcome && event_ends_job(code);
}

void core_cancel(struct core *core, struct job *job, bool at_once) {
    core_mark_job_unsaved(core, job);
    if (!job->outcome)
        text_replace(&job->commander, core->commander);
    job_conclude(core, job, OUTCOME_CANCELLED, 1, "it was cancelled");
    stop_for_outcome(core, job);
    if (at_once && job->phase == PHASE_STOPPING)
        stop_kill_by(core, job, core->now_ms);
    if (at_once && job->phase <= PHASE_STOPPING) {
        job->generation.stops_survivors = true;
        job->generation.kill_ms = core->now_ms;
    }
    core_request_round(core);
}

int core_scale(struct core *core, struct job *job, int min, int max, struct muster_error *err) {
    if (job->outcome)
        return muster_error_set(err, -EINVAL, "job %u has ended, so it cannot be scaled", job->id);
    struct job_policy policy = job->policy;
    policy.min = min ?: policy.min;
    policy.max = max ?: policy.max;
    int r = job_policy_check(&policy, err);
    if (r < 0)
        return r;
    if (job->kept_units && !policy_allows_size(&policy, job->kept_units))
        return muster_error_set(err, -EINVAL,
                                "job %u keeps a size of %d rank%s, since its state cannot be "
                                "redistributed; its output says which part, and how to allow it",
                                job->id, job->kept_ranks, plural(job->kept_ranks));
    if (policy.max > job->policy.max &&
        job_units(job, allocation_ready_slots) >= job_max_units(job))
        job->generation.max_raised_ms = core->now_ms;
    job->policy = policy;
    g_autofree char *range = explain_range(&policy);
    event_credit(core_add_event(core, job, EVENT_SCALED, "scaled to %s", range), core->commander);
    core_reallocate(core);
    return 0;
}

int core_signal(struct core *core, struct job *job, int signo, struct muster_error *err) {
    if (job->phase != PHASE_RUNNING && job->phase != PHASE_STOPPING)
        return muster_error_set(err, -ESRCH, "job %u has no running rank to send %s to", job->id,
                                signal_format(signo).text);
    /* A signal to save that reached only some ranks would leave them stuck in a collective. */
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state != NODE_STOPPED && node->allocation->host->link != LINK_UP)
            return muster_error_set(
                err, -EAGAIN, "no rank was sent %s, because host %s is out of touch; try again",
                signal_format(signo).text, node->host);
    if (core->commander)
        event_credit(core_add_event(core, job, EVENT_SIGNALLED, "its ranks were sent %s",
                                    signal_format(signo).text),
                     core->commander);
    job->generation.signals_sent |= UINT64_C(1) << (signo - 1);
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state == NODE_RUNNING)
            core_add_action(core, ACTION_SIGNAL, node->allocation->host, job)->signo = signo;
    return 0;
}

static void begin_release(struct core *core, struct job *job) {
    job->phase = PHASE_RELEASING;
    job->ended_ms = core->now_ms;
    g_clear_pointer(&job->import_plan, g_bytes_unref);
    g_clear_pointer(&job->generation.own_times, g_free);
    bool is_heard = false;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (!allocation->is_known_to_agent)
            continue;
        core_add_action(core, ACTION_RELEASE, allocation->host, job);
        is_heard |= allocation->host->link == LINK_UP;
    }
    /* Some agent must keep the outcome, or an older journal would have the job run after all. */
    if (!is_heard && core->up.tail && core->settings.term)
        core_add_action(core, ACTION_RELEASE, core->up.tail->data, job);
    core_request_round(core);
}

static void finish_release(struct core *core, struct job *job) {
    int64_t deadline_ms = MAX(job->ended_ms, job->release_sent_ms) + RELEASE_WAIT_MS;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->is_known_to_agent && host_is_connected(allocation->host) &&
            !core_due(core, MAX(deadline_ms, core->timeouts_resume_ms)))
            return;
    g_ptr_array_set_size(job->allocations, 0);
    job->phase = PHASE_DONE;
    if (job->outcome == OUTCOME_CANCELLED && !job->end_is_reported)
        event_credit(core_add_event(core, job, EVENT_CANCELLED, "cancelled"), job->commander);
    else if (!job->end_is_reported)
        core_add_event(core, job,
                       job->outcome == OUTCOME_SUCCEEDED ? EVENT_SUCCEEDED : EVENT_FAILED, "%s: %s",
                       job_state_name(job), job->outcome_detail);
    core_add_action(core, ACTION_JOB_DONE, NULL, job);
}

/* In time, while we were away. */
static bool may_have_finished(const struct core *core, const struct job *job) {
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state == NODE_RUNNING && node->allocation->host->link == LINK_CLOSED)
            return core_awaits_reconnects(core);
    return false;
}

static void enforce_time_limit(struct core *core, struct job *job) {
    int64_t limit_ms = job->policy.time_limit_ms;
    if (limit_ms && !job->outcome && !may_have_finished(core, job) &&
        core_due(core, job->started_ms + limit_ms)) {
        job_conclude(core, job, OUTCOME_FAILED, 1, "it reached its --time-limit of %s",
                     duration_format(limit_ms).text);
        stop_for_outcome(core, job);
    }
}

void job_advance(struct core *core, struct job *job) {
    if (doubt_holds_job(core, job))
        return;
    if (!job->outcome) {
        penalties_advance(core, job);
        allocations_prepare(core, job);
    }
    /* Nothing is decided on grants that are about to change. */
    if (core->grants_are_stale)
        return;
    targets_advance(core, job);
    switch (job->phase) {
    case PHASE_WAITING:
        if (!job->outcome)
            waiting_advance(core, job);
        else if (!job->is_in_place || in_place_stop_survivors(core, job))
            begin_release(core, job);
        break;
    case PHASE_RUNNING:
        running_advance(core, job);
        break;
    case PHASE_STOPPING:
        stopping_advance(core, job);
        if (job->phase == PHASE_WAITING)
            damping_note_stop(job);
        break;
    case PHASE_RELEASING:
        finish_release(core, job);
        break;
    case PHASE_DONE:
        break;
    }
    enforce_time_limit(core, job);
}
