#include "coordinator/core/lifecycle/hosts.h"

#include <errno.h>

#include "common/duration.h"
#include "common/each.h"
#include "common/error.h"
#include "common/text.h"
#include "coordinator/core/health/host_health.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/lifecycle/reports.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/listing.h"

#define RECONNECT_MS SECOND_MS
#define DROPPED_THE_JOB "dropped the job on an order that the journal did not record"

void core_host_heard(struct core *core, struct host *host) {
    if (!host_is_in_touch(core, host))
        core_request_round(core);
    host->heard_ms = core->now_ms;
    host_set_link(core, host, LINK_UP);
}

/* Drains and blacklists are about the host, so they outlast its agent. */
static void replace_agent(struct core *core, struct host *host, const struct host_hello *hello) {
    host_lose_nodes(core, host, "had its agent restarted");
    FOR_EACH (struct allocation, allocation, host->allocations) {
        allocation->granted = 0;
        allocation_drop_gpus(allocation);
        g_clear_pointer(&allocation->spawn_error.message, g_free);
    }
    text_replace(&host->name, hello->name);
    host->incarnation = hello->incarnation;
    host->keeps_history = hello->incarnation_count > 0;
    host->output_taken = 0;
    host->cpus = hello->cpus;
    g_strfreev(host->labels);
    host->labels = g_strdupv((char **)hello->labels);
    host->health_asked = MAX(hello->state.health_serial, 1);
    host_clear_gpus(host);
    host->gpu_count = hello->state.gpu_count;
    host->gpus = g_new0(struct host_gpu, host->gpu_count);
    for (size_t i = 0; i < host->gpu_count; i++) {
        host->gpus[i].id = g_intern_string(hello->state.gpus[i].id);
        host->gpus[i].model = g_intern_string(hello->state.gpus[i].model);
    }
}

static const struct job_report *find_report(const struct host_hello *hello, uint64_t job) {
    for (size_t i = 0; i < hello->job_count; i++)
        if (hello->jobs[i].job == job)
            return &hello->jobs[i];
    return NULL;
}

static bool is_unwanted(const struct allocation *allocation, const struct job_report *report) {
    if (!allocation || !allocation->is_known_to_agent ||
        report->generation > allocation->job->generation.number)
        return true;
    return report->has_processes && !(allocation_busy_node(allocation) &&
                                      report->generation == allocation->job->generation.number);
}

/* The agent is ahead of the journal, through no fault of its host. */
static void discard_ranks(struct allocation *allocation, const char *loss) {
    if (allocation_busy_node(allocation)) {
        node_lose(allocation->node, loss);
        allocation->node->is_blameless = true;
    }
    allocation_clear_agent_state(allocation);
}

/* An agent is told of a job before any start, and drops it only when it is told to. In doubt, a
 * start that it has missed may be one that a later generation has replaced. */
static bool is_overtaken(const struct allocation *allocation, const struct job_report *report) {
    const struct job *job = allocation->job;
    return allocation_busy_node(allocation) && job->phase == PHASE_RUNNING &&
           (!report || (job->recovery.is_in_doubt && report->generation < job->generation.number));
}

void host_reconcile(struct core *core, struct host *host, const struct host_hello *hello) {
    g_array_set_size(host->evictions, 0);
    for (size_t i = 0; i < hello->job_count; i++) {
        struct job *job = core_find_job(core, hello->jobs[i].job);
        /* It is ahead of us only if the journal could not be written. */
        if (job)
            job->least_generation = MAX(job->least_generation, hello->jobs[i].generation + 1);
        struct allocation *allocation = job ? allocation_find(job, host) : NULL;
        if (allocation && allocation->found) {
            g_array_append_val(host->evictions, job->key);
            continue;
        }
        if (!is_unwanted(allocation, &hello->jobs[i]))
            continue;
        host_evict(core, host, hello->jobs[i].job);
        if (allocation)
            discard_ranks(allocation, "ran ranks that the journal did not record");
    }
    host->is_stuck &= host->evictions->len > 0;
    FOR_EACH (struct allocation, allocation, host->allocations) {
        const struct job_report *report = find_report(hello, allocation->job->key);
        if (!allocation->is_known_to_agent)
            continue;
        if (allocation->job->phase == PHASE_RELEASING) {
            core_add_action(core, ACTION_RELEASE, host, allocation->job);
            continue;
        }
        if (is_overtaken(allocation, report)) {
            host_evict(core, host, allocation->job->key);
            discard_ranks(allocation, DROPPED_THE_JOB);
            continue;
        }
        allocation->must_ask = allocation->cache.must_tell = true;
        allocation->plan_serial = 0;
        if (report)
            allocation_take_report(core, allocation, report);
        if (allocation->node)
            node_resume(core, allocation->node, report);
    }
    core_reallocate(core);
}

void host_join(struct core *core, struct host *host, const struct host_hello *hello) {
    bool is_new = !host->name || host->incarnation != hello->incarnation;
    bool was_connected = host_is_connected(host);
    /* A large pool takes long to dial again. While hosts keep coming back, the rest may too. */
    if (host->awaits_reconnect && was_connected)
        core->timeouts_resume_ms = core->now_ms + core->settings.host_timeout_ms;
    host->awaits_reconnect = false;
    if (is_new)
        replace_agent(core, host, hello);
    host->is_offered &= !is_new;
    text_replace(&host->address, hello->address);
    text_replace(&host->peer_address, hello->peer_address);
    text_replace(&host->coordinator_address, hello->coordinator_address);
    text_replace(&host->transfer_address, hello->transfer_address);
    host->transfer_port = hello->transfer_port;
    core_host_heard(core, host);
    host_match_listing(core, host);
    if (is_new || !was_connected || host->lease_ms != core->settings.lease_ms)
        core_mark_host_unsaved(core, host);
    host->lease_ms = core->settings.lease_ms;
    if (is_new || !was_connected) {
        host->joined_ms = core->now_ms;
        core_add_event(core, NULL, EVENT_HOST_JOINED,
                       "host %s %s from %s with %d CPU%s and %zu GPU%s", host->name,
                       is_new ? "joined" : "is back", host->address, host->cpus, plural(host->cpus),
                       host->gpu_count, plural((long long)host->gpu_count));
    }
    core_host_report(core, host, &hello->state);
    if (host_is_being_checked(host))
        core_add_action(core, ACTION_CHECK_HEALTH, host, NULL)->serial = host->health_asked;
}

void core_job_released(struct core *core, struct host *host, uint64_t key) {
    if (host_end_eviction(host, key))
        core_reallocate(core);
    host->is_stuck &= host->evictions->len > 0;
    const struct job *job = core_find_job(core, key);
    struct allocation *allocation = job ? allocation_find(job, host) : NULL;
    if (allocation && job->phase == PHASE_RELEASING) {
        allocation_clear_agent_state(allocation);
    } else if (allocation && allocation->is_known_to_agent) {
        /* An earlier coordinator asked for it. Our own orders since may or may not have counted. */
        host_evict(core, host, key);
        discard_ranks(allocation, DROPPED_THE_JOB);
    }
    core_request_round(core);
}

void host_hang_up(struct core *core, struct host *host) {
    if (!host->connection)
        return;
    core_add_action(core, ACTION_DISCONNECT, host, NULL);
    host->connection->host = NULL;
    host->connection = NULL;
}

void host_link_closed(struct core *core, struct host *host) {
    if (host->link != LINK_UP)
        return;
    host_set_link(core, host, LINK_CLOSED);
    core_reallocate(core);
}

void host_agent_exited(struct core *core, struct host *host, bool was_planned) {
    text_replace(&host->loss, was_planned ? "left" : "was lost: its agent died");
    host_set_link(core, host, was_planned ? LINK_LEFT : LINK_DIED);
    host_hang_up(core, host);
    core_mark_host_unsaved(core, host);
    core_add_event(core, NULL, was_planned ? EVENT_HOST_LEFT : EVENT_HOST_LOST, "host %s %s",
                   host->name, host->loss);
    host_lose_nodes(core, host, host->loss);
}

static void drop_host(struct core *core, struct host *host) {
    host_lose_nodes(core, host, host->loss);
    while (host->allocations->len > 0) {
        struct allocation *allocation = host->allocations->pdata[0];
        g_ptr_array_remove(allocation->job->allocations, allocation);
    }
    core_mark_host_unsaved(core, host);
    host_remove(core, host);
}

void host_forget(struct core *core, struct host *host) {
    event_credit(
        core_add_event(core, NULL, EVENT_HOST_FORGOTTEN, "host %s was forgotten", host->name),
        core->commander);
    /* The event has the job journaled, or a restart would bring the blames back. */
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->blames > 0 || allocation->cooldown_until_ms || allocation->slowness ||
            allocation->unreachable || allocation->slow_link)
            core_add_event(core, allocation->job, EVENT_HOST_FORGOTTEN,
                           "host %s was forgotten, and is no longer blamed or excluded",
                           host->name);
    drop_host(core, host);
}

int core_forget(struct core *core, struct host *host, struct muster_error *err) {
    if (host_is_connected(host))
        return muster_error_set(err, -EBUSY,
                                "host %s is connected; stop its agent first, or use 'muster drain'",
                                host->name);
    host_forget(core, host);
    return 0;
}

static void declare_lost(struct core *core, struct host *host) {
    g_free(host->loss);
    host->loss = host->link == LINK_CLOSED
                     ? g_strdup("was lost: its connection closed")
                     : g_strdup_printf("was lost: silent for %s",
                                       duration_format(core->now_ms - host->heard_ms).text);
    host_set_link(core, host, LINK_LOST);
    host_hang_up(core, host);
    core_mark_host_unsaved(core, host);
    core_add_event(core, NULL, EVENT_HOST_LOST, "host %s %s", host->name, host->loss);
    if (!host->is_listed)
        host_lose_nodes(core, host, host->loss);
    if (host_has_outlived_job(core, host))
        host_forget(core, host);
    core_reallocate(core);
}

/* One that was drained and switched off for repair must not take work as soon as it boots. */
static void retire_host(struct core *core, struct host *host) {
    if (host->drain && !host->drain_is_chaos)
        host_set_link(core, host, host->link);
    else
        drop_host(core, host);
}

static int64_t expiry_of(const struct core *core, const struct host *host, int64_t allowance_ms) {
    return MAX(host->link_changed_ms + allowance_ms, core->timeouts_resume_ms);
}

bool core_is_cut_off(const struct core *core) {
    int64_t timeout_ms = core->settings.host_timeout_ms;
    const struct host *silent = core->up.head ? core->up.head->data : NULL;
    const struct host *latest = core->up.tail ? core->up.tail->data : NULL;
    const struct host *closed = core->closed.head ? core->closed.head->data : NULL;
    if (latest && core->now_ms - latest->heard_ms < timeout_ms / 2)
        return false;
    return (silent && core->now_ms >= expiry_of(core, silent, timeout_ms)) ||
           (closed && !closed->awaits_reconnect &&
            core->now_ms >= expiry_of(core, closed, RECONNECT_MS));
}

/* Returns when the next host of the queue would expire. */
static int64_t expire_queue(struct core *core, GQueue *queue, int64_t allowance_ms,
                            void (*expire)(struct core *, struct host *)) {
    for (struct host *host; (host = g_queue_peek_head(queue));) {
        int64_t deadline_ms = expiry_of(core, host, allowance_ms);
        if (core->now_ms < deadline_ms)
            return deadline_ms;
        expire(core, host);
    }
    return NEVER;
}

int64_t hosts_expire(struct core *core) {
    int64_t timeout_ms = core->settings.host_timeout_ms;
    int64_t up_ms = expire_queue(core, &core->up, timeout_ms, declare_lost);
    int64_t closed_ms = expire_queue(core, &core->closed, RECONNECT_MS, declare_lost);
    int64_t gone_ms =
        expire_queue(core, &core->disconnected, core->settings.lease_ms + DAY_MS, retire_host);
    /* Waking well before anyone expires is how a stall of our own gets noticed. */
    if (core->up.length > 0 || core->closed.length > 0)
        up_ms = MIN(up_ms, core->now_ms + timeout_ms / 4 + 1);
    return MIN(MIN(up_ms, closed_ms), gone_ms);
}
