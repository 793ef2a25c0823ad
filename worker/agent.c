/* Puts the agent's parts together, and passes the coordinator's messages to them. */
#include <errno.h>
#include <signal.h>

#include "os/cleanup.h"
#include "os/files.h"
#include "os/random.h"
#include "worker/dedicated_agent.h"
#include "worker/exec/exit_notifier.h"
#include "worker/internal.h"
#include "worker/machine/gpus.h"
#include "worker/warm/libraries.h"

static void on_ready(void *self) {
    report_hello(self);
}

static void tell_of_link(const struct agent_options *options, bool has_joined) {
    if (options->on_link)
        options->on_link(has_joined, options->context);
}

static void on_rejected(const char *why, void *self) {
    struct agent *agent = self;
    agent->failure = g_strdup(why);
    event_base_loopbreak(agent->base);
}

static void on_welcome(void *self) {
    struct agent *agent = self;
    if (agent->node && !node_is_enrolled(agent->node)) {
        on_rejected("the coordinator is too old for 'muster torchrun'; upgrade it", agent);
        return;
    }
    log_line("joined %s as %s", endpoint_format(&agent->options->coordinator).text,
             agent->options->name);
    report_host(agent); /* What it said while its hello was waiting was not heard. */
    outbox_use_link(agent->outbox, uplink_link(agent->uplink));
    tell_of_link(agent->options, true);
}

static void take_receipt(struct agent *agent, uint64_t sequence) {
    outbox_take_receipt(agent->outbox, sequence);
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->tenancy.is_released)
            tenant_wake(tenant);
    departure_reconsider(agent->departure);
}

static void on_message(const Wire__Message *message, void *self) {
    struct agent *agent = self;
    if (node_take(agent->node, message))
        return;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_OUTPUT_TAKEN:
        take_receipt(agent, message->output_taken->sequence);
        break;
    case WIRE__MESSAGE__BODY_CHECK_HEALTH:
        if (agent->health)
            health_ask(agent->health, message->check_health->serial);
        break;
    case WIRE__MESSAGE__BODY_CLEAR_FAULTS:
        gpus_clear_faults(agent->gpus);
        report_host(agent);
        break;
    case WIRE__MESSAGE__BODY_EXAMINE:
        diagnostics_obey(agent, message->examine);
        break;
    default:
        tenants_obey(agent, message);
    }
}

static void on_down(void *self) {
    struct agent *agent = self;
    outbox_use_link(agent->outbox, NULL);
    tell_of_link(agent->options, false);
    departure_reconsider(agent->departure);
}

int64_t agent_kill_time(const struct agent *agent) {
    return MIN(agent->lease_end_ms + FAILURE_GRACE_MS,
               departure_deadline(agent->departure) + SECOND_MS);
}

static void on_lease_renewed(int64_t end_ms, void *self) {
    struct agent *agent = self;
    timer_at(agent->lease_end, end_ms);
    agent->lease_end_ms = end_ms;
    supervisor_set_lease(agent->supervisor, agent_kill_time(agent));
}

static void on_lease_end(evutil_socket_t fd, short what, void *self) {
    struct agent *agent = self;
    /* Just ahead of the keepers, so that the kill is known to be ours. */
    int64_t kill_ms = clock_now_ms() + FAILURE_GRACE_MS * 9 / 10;
    FOR_EACH (struct tenant, tenant, agent->tenants)
        tenant_stop_unasked(tenant, SIGTERM, kill_ms,
                            "the lease has ended without word from the coordinator");
    node_lease_ended(agent->node);
}

static void on_gpus_changed(void *self) {
    report_host(self);
}

static int open_host(struct agent *agent, struct muster_error *err) {
    const struct agent_options *options = agent->options;
    if ((agent->lock_fd = state_dir_lock(options->state_dir, "agent", err)) < 0)
        return agent->lock_fd;
    if (!options->is_embedded &&
        !(agent->exit_notifier = exit_notifier_start(options, agent->incarnation, err)))
        return -ECHILD;
    if (!(agent->gpus = gpus_probe(options->gpus, g_getenv("CUDA_VISIBLE_DEVICES"), err)))
        return -EINVAL;
    int presence_fd = agent->exit_notifier ? agent->exit_notifier->presence_fd : -1;
    agent->supervisor = supervisor_new(agent->base, options->state_dir, presence_fd, err);
    return agent->supervisor ? 0 : -EIO;
}

struct agent *agent_new(struct event_base *base, const struct agent_options *options,
                        struct muster_error *err) {
    static const struct uplink_observer observer = {on_ready, on_welcome,       on_message,
                                                    on_down,  on_lease_renewed, on_rejected};
    struct agent *agent = g_new(struct agent, 1);
    g_autofree char *state_dir = g_canonicalize_filename(options->state_dir, NULL);
    *agent = (struct agent){
        options,
        base,
        random_id(),
        g_build_filename(state_dir, "running", NULL),
        .lock_fd = -1,
        .lease_end_ms = NEVER,
        .lease_end = evtimer_new(base, on_lease_end, agent),
        .tenants = g_ptr_array_new_with_free_func(tenant_free),
        .taken_gpus = g_hash_table_new(g_str_hash, g_str_equal),
    };
    if (open_host(agent, err) < 0) {
        agent_free(agent);
        return NULL;
    }
    libraries_hold();
    remove_tree(agent->jobs_dir);
    if (gpus_problem(agent->gpus))
        log_line("%s", gpus_problem(agent->gpus));
    gpus_watch(agent->gpus, base, on_gpus_changed, agent);
    agent->outbox = outbox_new(base, agent->supervisor);
    agent->departure = departure_new(agent);
    agent->node = node_new(agent);
    agent->health = options->health_check ? health_new(agent) : NULL;
    agent->preemption = options->preemption_check ? preemption_new(agent) : NULL;
    agent->uplink = uplink_new(base, &options->coordinator, options->token, &observer, agent);
    return agent;
}

void agent_leave(struct agent *agent) {
    departure_begin(agent->departure, SIGTERM);
}

const char *agent_failure(const struct agent *agent) {
    return agent->failure;
}

void agent_free(struct agent *agent) {
    if (!agent)
        return;
    g_ptr_array_unref(agent->tenants);
    g_slist_free_full(agent->running_diagnostics, diagnostics_free);
    g_hash_table_unref(agent->taken_gpus);
    preemption_free(agent->preemption);
    health_free(agent->health);
    node_free(agent->node);
    departure_free(agent->departure);
    outbox_free(agent->outbox);
    uplink_free(agent->uplink);
    exit_notifier_dismiss(agent->exit_notifier);
    supervisor_free(agent->supervisor);
    g_clear_pointer(&agent->gpus, gpus_free);
    event_free(agent->lease_end);
    muster_close(&agent->lock_fd);
    g_free(agent->jobs_dir);
    g_free(agent->failure);
    g_free(agent);
}
