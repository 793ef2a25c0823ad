#include "coordinator/core/dedicated.h"

#include <errno.h>

#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/hosts.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/model/connection.h"

/* While no more agents than this are waiting, all of them hear of each arrival. */
#define FEW_AGENTS 16

static bool has_id(const struct job *job, const char *rendezvous) {
    return job && g_strcmp0(job->policy.rendezvous, rendezvous) == 0;
}

static struct job *find_open(const GPtrArray *jobs, const char *rendezvous) {
    FOR_EACH (struct job, job, jobs)
        if (!job->outcome && has_id(job, rendezvous))
            return job;
    return NULL;
}

static const char *backend_name(const struct job_policy *policy) {
    return policy->ranks_are_fixed ? "static" : "c10d";
}

static int check_agreement(const struct job *job, const struct job_policy *brought,
                           struct muster_error *err) {
    const struct job_policy *policy = &job->policy;
    if (policy->ranks_are_fixed != brought->ranks_are_fixed)
        return muster_error_set(err, -EINVAL,
                                "this node has --rdzv-backend %s, but rendezvous '%.200s' was "
                                "opened with %s; give all nodes the same",
                                backend_name(brought), policy->rendezvous, backend_name(policy));
    if (job->submitted_min != brought->min || job->submitted_max != brought->max)
        return muster_error_set(err, -EINVAL,
                                "this node has --nnodes %d:%d, but rendezvous '%.200s' was opened "
                                "with --nnodes %d:%d; give all nodes the same",
                                brought->min, brought->max, policy->rendezvous, job->submitted_min,
                                job->submitted_max);
    return 0;
}

/* Only the latest job of an id keeps its comers. */
static struct job *find_ended(const struct core *core, const char *rendezvous) {
    FOR_EACH (struct job, job, core->active)
        if (job->comers && has_id(job, rendezvous))
            return job;
    for (const GList *at = core->history.tail; at; at = at->prev) {
        struct job *job = at->data;
        if (job->comers && has_id(job, rendezvous))
            return job;
    }
    return NULL;
}

/* An agent that the job has had is being launched again, and so opens the next job. */
static bool is_late_for(const struct job *job, const struct host_hello *hello) {
    struct muster_error unused;
    g_autofree char *key = g_ascii_strdown(hello->name, -1);
    return job && job_had_room(job) && !g_hash_table_contains(job->comers, key) &&
           check_agreement(job, &hello->dedicated->policy, &unused) == 0;
}

struct job *dedicated_find_or_submit(struct core *core, const struct host_hello *hello,
                                     struct muster_error *err) {
    const struct dedicated_hello *brought = hello->dedicated;
    const char *rendezvous = brought->policy.rendezvous;
    struct job *job = core_find_job(core, brought->last_job);
    if (has_id(job, rendezvous) ||
        (job = find_open(core->active, rendezvous) ?: find_open(core->pending, rendezvous)))
        return job;
    struct job *ended = find_ended(core, rendezvous);
    if (!is_late_for(ended, hello)) {
        if (ended && job_had_room(ended))
            core_mark_job_unsaved(core, ended);
        if (ended)
            g_clear_pointer(&ended->comers, g_hash_table_unref);
        return core_submit(core, brought->unused_key, &brought->policy, brought->spec, err);
    }
    muster_error_format(
        err,
        "this node comes too late: the job of rendezvous '%.200s' has succeeded "
        "without it; to run it again, give another --rdzv-id, or run 'muster rm %u'",
        rendezvous, ended->id);
    return NULL;
}

int dedicated_check(const struct core *core, const struct job *job, const struct host_hello *hello,
                    struct muster_error *err) {
    int r = check_agreement(job, &hello->dedicated->policy, err);
    if (r < 0 || !job->policy.ranks_are_fixed)
        return r;
    FOR_EACH_HOST (host, core)
        if (host->link == LINK_UP && !host->shutdown_reason && host->dedicated.job == job->key &&
            host->dedicated.node_rank == hello->dedicated->node_rank &&
            g_ascii_strcasecmp(host->name, hello->name) != 0)
            return muster_error_set(err, -EINVAL,
                                    "node %s has --node-rank %d already; give each node its own",
                                    host->name, host->dedicated.node_rank);
    return 0;
}

void dedicated_assign(struct core *core, struct host *host, struct job *job,
                      const struct dedicated_hello *hello) {
    if (host->dedicated.job != (job ? job->key : 0))
        core_mark_host_unsaved(core, host);
    g_free(host->dedicated.role);
    host->dedicated = (struct dedication){0};
    if (!job)
        return;
    host->dedicated = (struct dedication){
        job->key, job->policy.ranks_are_fixed ? hello->node_rank : -1, g_strdup(hello->role)};
    job->has_roles |= !g_str_equal(hello->role, "default");
    if (!job->outcome)
        job_add_comer(job, host->key);
}

static void send_event(struct core *core, const struct host *host, const struct job *job,
                       enum event_code code, const char *text) {
    struct action *action = core_add_action(core, ACTION_EVENT, host, job);
    action->event = code;
    action->text = g_strdup(text);
}

void dedicated_greet(struct core *core, struct host *host, struct job *job) {
    if (job->phase == PHASE_DONE)
        core_add_action(core, ACTION_JOB_DONE, host, job);
    if (job->phase == PHASE_RUNNING && host->allocations->len == 0 &&
        (int)job->generation.nodes->len >= (job->kept_units ?: job->policy.max))
        send_event(core, host, job, EVENT_SPARE,
                   "the job has all its nodes, so this one is a spare");
    /* A job says only once what it waits for. */
    if (job->phase == PHASE_WAITING && job->shortage && job->pool_offers + 1 < job->policy.min)
        host->is_new_arrival = job->has_new_arrivals = core->has_new_arrivals = true;
}

static void report_waiting(struct core *core, struct job *job) {
    bool still_waits = job->phase == PHASE_WAITING && job->shortage;
    g_autofree char *lack = explain_job(core, job);
    g_autofree char *text = g_strconcat("waiting: ", lack, NULL);
    FOR_EACH_HOST (host, core) {
        if (host->dedicated.job != job->key)
            continue;
        if (still_waits && (host->is_new_arrival || job->pool_offers <= FEW_AGENTS))
            send_event(core, host, job, EVENT_WAITING, text);
        host->is_new_arrival = false;
    }
    job->has_new_arrivals = false;
}

void dedicated_report_waiting(struct core *core) {
    if (!core->has_new_arrivals)
        return;
    core->has_new_arrivals = false;
    FOR_EACH (struct job, job, core->active)
        if (job->has_new_arrivals)
            report_waiting(core, job);
}

void dedicated_forward(const struct core *core, const struct action *action, GQueue *out) {
    if (action->is_for_agent || (action->kind != ACTION_EVENT && action->kind != ACTION_JOB_DONE))
        return;
    const struct job *job = core_find_job(core, action->job);
    if (!job || !job->policy.rendezvous ||
        (action->kind == ACTION_EVENT && job->phase == PHASE_DONE))
        return;
    FOR_EACH_HOST (host, core) {
        if (host->dedicated.job != job->key || !host->connection || !host->connection->is_welcomed)
            continue;
        struct action *copy = action_new(action->kind, host->connection);
        copy->job = action->job;
        copy->event = action->event;
        copy->text = g_strdup(action->text);
        g_queue_push_tail_link(out, &copy->list_link);
    }
}

void dedicated_cancel_if_deserted(struct core *core, struct job *job) {
    FOR_EACH_HOST (host, core)
        if (host->dedicated.job == job->key && host->link != LINK_LEFT && host->link != LINK_DIED)
            return;
    core_cancel(core, job, true);
}

void dedicated_note_exit(struct core *core, struct host *host) {
    if (host_has_outlived_job(core, host))
        host_forget(core, host);
    else if (host->dedicated.job)
        dedicated_cancel_if_deserted(core, core_find_job(core, host->dedicated.job));
}

void dedicated_forget_hosts(struct core *core, const struct job *job) {
    for (struct host *host = host_at(g_tree_node_first(core->hosts)), *next; host; host = next) {
        next = host_after(host);
        if (host->dedicated.job == job->key && !host_is_connected(host))
            host_forget(core, host);
    }
}
