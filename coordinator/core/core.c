#include "coordinator/core/core.h"

#include <errno.h>

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/adoption.h"
#include "coordinator/core/dedicated.h"
#include "coordinator/core/lifecycle/hosts.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/allocate.h"

#define HISTORY_JOBS 1000
/* Being this late for our own timer means that we, not the hosts, were away. */
#define STALL_MS 500

struct core *core_new(const struct core_settings *settings, int64_t now_ms) {
    struct core *core = g_new0(struct core, 1);
    core->settings = *settings;
    core->random = g_rand_new_with_seed(settings->seed);
    /* Agents may still answer with the serials of an earlier coordinator. */
    core->serial = g_rand_int(core->random) / 2;
    core->now_ms = now_ms;
    core->wake_ms = core->jobs_wake_ms = NEVER;
    core->hosts = g_tree_new_full(compare_naturally, NULL, NULL, host_free);
    core->jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, job_free);
    core->pending = g_ptr_array_new();
    core->active = g_ptr_array_new();
    core->link_tests = g_ptr_array_new_with_free_func(link_test_free);
    core->recovery.settled_jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    core->recovery.started_jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    durability_init(core);
    return core;
}

void core_free(struct core *core) {
    if (!core)
        return;
    actions_clear(&core->actions);
    durability_clear(core);
    g_hash_table_unref(core->recovery.settled_jobs);
    g_hash_table_unref(core->recovery.started_jobs);
    g_ptr_array_unref(core->link_tests);
    g_ptr_array_unref(core->pending);
    g_queue_clear(&core->history);
    g_ptr_array_unref(core->active);
    g_hash_table_unref(core->jobs);
    g_tree_unref(core->hosts);
    g_clear_pointer(&core->listing, g_tree_unref);
    g_clear_pointer(&core->listing_by_short_name, g_tree_unref);
    g_rand_free(core->random);
    g_free(core);
}

void core_set_time(struct core *core, int64_t now_ms) {
    if (now_ms > core->wake_ms + STALL_MS) {
        core->timeouts_resume_ms = now_ms + core->settings.host_timeout_ms;
        core->wake_ms = NEVER;
        if (core_awaits_reconnects(core))
            core_reallocate(core);
    }
    core->now_ms = now_ms;
}

void core_set_commander(struct core *core, const char *name) {
    core->commander = name;
}

void core_announce(struct core *core, enum event_code code, const char *text) {
    event_credit(core_add_event(core, NULL, code, "%s", text), core->commander);
}

static void expire_job(struct core *core, struct job *job) {
    core_add_action(core, ACTION_JOB_EXPIRED, NULL, job)->removed = job_remove(core, job);
}

int core_remove_job(struct core *core, struct job *job, struct muster_error *err) {
    if (!g_queue_remove(&core->history, job))
        return muster_error_set(err, -EBUSY, "job %u has not ended; %s'muster wait' for it first",
                                job->id, job->outcome ? "" : "cancel it and ");
    if (core->commander)
        event_credit(core_add_event(core, NULL, EVENT_REMOVED, "job %u was removed", job->id),
                     core->commander);
    expire_job(core, job);
    return 0;
}

static void retire_done_jobs(struct core *core) {
    for (guint i = 0; i < core->active->len;) {
        const struct job *job = core->active->pdata[i];
        if (job->phase != PHASE_DONE) {
            i++;
            continue;
        }
        g_queue_push_tail(&core->history, g_ptr_array_remove_index(core->active, i));
        if (job->policy.rendezvous)
            dedicated_forget_hosts(core, job);
    }
    while (core->history.length > HISTORY_JOBS)
        expire_job(core, g_queue_pop_head(&core->history));
}

int64_t core_advance(struct core *core) {
    int64_t hosts_wake_ms = hosts_expire(core);
    if (core->now_ms >= core->jobs_wake_ms)
        core_request_round(core);
    while (core->jobs_are_stale) {
        core->jobs_are_stale = false;
        core->jobs_wake_ms = NEVER;
        FOR_EACH (struct job, job, core->active)
            adoption_advance(core, job);
        bad_links_advance(core);
        if (core->grants_are_stale)
            allocate(core);
        core->grants_are_stale = false;
        FOR_EACH (struct job, job, core->active)
            job_advance(core, job);
        retire_done_jobs(core);
    }
    dedicated_report_waiting(core);
    return core->wake_ms = MIN(hosts_wake_ms, core->jobs_wake_ms);
}

static void hand_over(struct core *core, struct action *action, GQueue *out) {
    g_queue_push_tail_link(out, &action->list_link);
    if (action->kind == ACTION_WELCOME)
        action->connection->is_welcomed = true;
    dedicated_forward(core, action, out);
}

GQueue core_take_actions(struct core *core) {
    GQueue due = G_QUEUE_INIT;
    for (struct action *action; (action = actions_pop(&core->released));)
        hand_over(core, action, &due);
    for (struct action *action; (action = actions_pop(&core->actions));) {
        if (action->is_for_agent && !action->connection)
            action_free(action);
        else if (!durability_hold(core, action))
            hand_over(core, action, &due);
    }
    return due;
}
