/* Puts the agent's parts together, and carries out the actions of its core. */
#include "worker/agent.h"

#include <errno.h>

#include "common/each.h"
#include "common/text.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "os/random.h"
#include "worker/account/folder.h"
#include "worker/account/lookups.h"
#include "worker/adapter.h"
#include "worker/cache/cache.h"
#include "worker/checks/address_watch.h"
#include "worker/checks/diagnostics.h"
#include "worker/checks/health.h"
#include "worker/checks/preemption.h"
#include "worker/code/working_dirs.h"
#include "worker/core/decide.h"
#include "worker/core/shutdown.h"
#include "worker/exec/exit_notifier.h"
#include "worker/history.h"
#include "worker/machine/gpus.h"
#include "worker/orders.h"
#include "worker/progress/report.h"
#include "worker/rank/outbox.h"
#include "worker/rank_session.h"
#include "worker/reports.h"
#include "worker/signals.h"
#include "worker/stacks/requests.h"
#include "worker/transfer/link_rate.h"
#include "worker/transfer/transfer_port.h"
#include "worker/uplink.h"
#include "worker/warm/hook.h"
#include "worker/warm/warm_start.h"

struct agent {
    struct agent_services services;
    int lock_fd;
    char *failure;
    char *transfer_key; /* NULL while the token serves. */
    struct exit_notifier *exit_notifier;
    struct preemption *preemption; /* NULL without --preemption-check. */
    GPtrArray *signals, *diagnostics, *stack_readings;
};

static void act_on_process(enum agent_action_kind kind, struct process *process) {
    struct process_io *io = process->io;
    switch (kind) {
    case AGENT_SPAWN:
        process_io_spawn(process->job->runner, process);
        break;
    case AGENT_BEGIN:
        rank_session_open(io);
        process_io_begin(io);
        break;
    case AGENT_ADMIT:
        rank_session_admit(io);
        break;
    case AGENT_INVITE:
    case AGENT_ABORT:
        rank_session_reset(io, kind == AGENT_ABORT);
        break;
    case AGENT_DISMISS:
        rank_session_dismiss(io);
        break;
    case AGENT_PROBE:
        rank_session_probe(io);
        break;
    case AGENT_TAKE_EVIDENCE:
        process_io_take_evidence(io);
        break;
    case AGENT_NOTICE:
        process_io_notice(io);
        break;
    case AGENT_DUMP_STACK:
        process_io_dump_stack(io);
        break;
    case AGENT_KILL:
        process_io_kill(io);
        break;
    case AGENT_FORGET_PROCESS:
        process_io_free(io);
        process_free(process);
        break;
    default:
        g_assert_not_reached();
    }
}

static void leave_loop(struct agent *agent, bool owes_farewell) {
    if (owes_farewell && !agent->services.options->is_foreground)
        exit_notifier_leave_behind(g_steal_pointer(&agent->exit_notifier));
    event_base_loopbreak(agent->services.base);
}

static void carry_out(struct agent *agent, const struct agent_action *action) {
    struct agent_services *services = &agent->services;
    struct local_job *job = action->job;
    switch (action->kind) {
    case AGENT_LOG:
        log_line("%s", action->text);
        g_free(action->text);
        break;
    case AGENT_SET_KILL_TIME:
        supervisor_set_lease(services->supervisor, action->at_ms);
        break;
    case AGENT_REPORT_HOST:
        report_host(services);
        break;
    case AGENT_SEND_HEARTBEAT:
        report_heartbeat(services, action->needs_echo);
        break;
    case AGENT_DROP_LINK:
        uplink_drop(services->uplink, "it has stopped answering");
        break;
    case AGENT_LEASE_ENDED:
        if (services->adapter->on_lease_end)
            services->adapter->on_lease_end(services->adapter_context);
        break;
    case AGENT_SEND_FAREWELL:
        report_farewell(services);
        break;
    case AGENT_EXIT:
        leave_loop(agent, action->owes_farewell);
        break;
    case AGENT_WRITE_NOTICE:
        job_runner_write_notice(job->runner, action->at_ms);
        break;
    case AGENT_LOG_STOP:
        log_line("job %u: %s its ranks: %s", job->runner->prepare->job_id,
                 job->keeps_ranks ? "resetting" : "stopping", job->reset_cause);
        break;
    case AGENT_OPEN_STORE:
        job_runner_open_store(job->runner);
        break;
    case AGENT_CLOSE_STORE:
        job_runner_close_store(job->runner);
        break;
    case AGENT_READ_PULSES:
        rank_session_read_pulses(job);
        break;
    case AGENT_LOOK_FOR_WRITES:
        process_io_look_for_writes(job->runner);
        break;
    case AGENT_FETCH_CODE:
        working_dir_fetch(job->runner->working_dir);
        break;
    case AGENT_PUT_AWAY_CODE:
        working_dir_put_away(job->runner->working_dir);
        break;
    case AGENT_REPORT_JOB:
        report_job(services, job);
        break;
    case AGENT_REPORT_PACE:
        report_pace(services, job);
        break;
    case AGENT_FORGET_JOB:
        report_released(services, job->settings.key);
        working_dir_free(job->runner->working_dir);
        warm_start_free(job->runner->warm);
        cache_free(job->runner->cache);
        job_runner_free(job->runner);
        local_job_free(job);
        break;
    default:
        act_on_process(action->kind, action->process);
    }
}

/* Returns whether the adapter has given the core something to do. */
static bool review_jobs(const struct agent_services *services) {
    bool has_news = false;
    FOR_EACH (struct local_job, job, services->host.jobs)
        if (job->runner->adapter_context && services->adapter->review_job)
            has_news |= services->adapter->review_job(job->runner->adapter_context);
    return has_news;
}

/* The one place where actions leave the core. */
static void drain(evutil_socket_t fd, short what, void *self) {
    struct agent *agent = self;
    struct agent_services *services = &agent->services;
    for (;;) {
        struct agent_action action = local_host_next(&services->host, clock_now_ms());
        if (action.kind != AGENT_WAIT) {
            carry_out(agent, &action);
        } else if (!review_jobs(services)) {
            timer_at(services->drain, action.at_ms);
            return;
        }
        if (action.kind == AGENT_REPORT_JOB) {
            timer_after(services->drain, 0); /* The loop sends it meanwhile. */
            return;
        }
    }
}

static void on_ready(void *self) {
    struct agent_services *services = &((struct agent *)self)->services;
    local_host_connected(&services->host, clock_now_ms());
    report_hello(services);
    services_wake(services);
}

static void tell_of_link(const struct agent_options *options, const struct endpoint *joined) {
    if (options->on_link)
        options->on_link(joined, options->context);
}

static void take_keys(struct agent *agent, const Wire__Keys *keys) {
    struct agent_services *services = &agent->services;
    const char *key = keys && *keys->transfer_key ? keys->transfer_key : NULL;
    if (keys)
        history_note_revocations(services->history, keys->revoked, keys->n_revoked);
    if (g_strcmp0(key, agent->transfer_key) != 0)
        bulk_set_key(services->bulk, key ?: services->options->token);
    text_replace(&agent->transfer_key, key);
}

static void on_welcome(const Wire__Welcome *welcome, void *self) {
    struct agent_services *services = &((struct agent *)self)->services;
    const struct agent_options *options = services->options;
    local_host_welcomed(&services->host, clock_now_ms(), welcome->stamp, welcome->host_timeout,
                        welcome->lease);
    local_host_set_pace_period(&services->host, welcome->pace_period);
    history_note_mark(services->history, welcome->mark, welcome->stamp);
    take_keys(self, welcome->keys);
    const struct endpoint *joined = uplink_coordinator(services->uplink);
    log_line("joined %s as %s", endpoint_format(joined).text, options->name);
    outbox_use_link(services->outbox, uplink_link(services->uplink));
    FOR_EACH (struct local_job, job, services->host.jobs)
        warm_start_send_plan(job->runner->warm);
    tell_of_link(options, joined);
    services_wake(services);
}

static void on_message(const Wire__Message *message, void *self) {
    struct agent *agent = self;
    struct agent_services *services = &agent->services;
    local_host_heard(&services->host);
    services_wake(services);
    if (services->adapter->on_message &&
        services->adapter->on_message(services->adapter_context, message))
        return;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_HEARTBEAT:
        local_host_heartbeat(&services->host, message->heartbeat->stamp,
                             message->heartbeat->challenge);
        if (message->heartbeat->stamp)
            local_host_set_pace_period(&services->host, message->heartbeat->pace_period);
        history_note_mark(services->history, message->heartbeat->mark, message->heartbeat->stamp);
        break;
    case WIRE__MESSAGE__BODY_OUTPUT_TAKEN:
        local_host_output_taken(
            &services->host,
            outbox_take_receipt(services->outbox, message->output_taken->sequence));
        break;
    case WIRE__MESSAGE__BODY_CHECK_HEALTH:
        if (services->health)
            health_ask(services->health, message->check_health->serial);
        break;
    case WIRE__MESSAGE__BODY_KEYS:
        take_keys(agent, message->keys);
        break;
    case WIRE__MESSAGE__BODY_CLEAR_FAULTS:
        gpus_clear_faults(services->gpus);
        local_host_changed(&services->host);
        break;
    case WIRE__MESSAGE__BODY_EXAMINE:
        diagnostics_obey(services, agent->diagnostics, message->examine);
        break;
    case WIRE__MESSAGE__BODY_STACK_REQUEST:
        stacks_obey(services, agent->stack_readings, message->stack_request);
        break;
    default:
        orders_obey(services, message);
    }
}

static void on_down(void *self) {
    struct agent_services *services = &((struct agent *)self)->services;
    local_host_disconnected(&services->host);
    lookups_drop(services);
    outbox_use_link(services->outbox, NULL);
    tell_of_link(services->options, NULL);
    services_wake(services);
}

static void on_rejected(const char *why, void *self) {
    struct agent *agent = self;
    agent->failure = g_strdup(why);
    event_base_loopbreak(agent->services.base);
}

static void on_host_changed(void *self) {
    struct agent_services *services = self;
    local_host_changed(&services->host);
    services_wake(services);
}

static int open_host(struct agent *agent, struct muster_error *err) {
    struct agent_services *services = &agent->services;
    const struct agent_options *options = services->options;
    if ((agent->lock_fd = state_dir_lock(options->state_dir, "agent", err)) < 0)
        return agent->lock_fd;
    if (!options->is_embedded &&
        !(agent->exit_notifier = exit_notifier_start(&options->coordinators, options->token,
                                                     options->name, services->incarnation, err)))
        return -ECHILD;
    if (!(services->gpus = gpus_probe(options->gpus, g_getenv("CUDA_VISIBLE_DEVICES"), err)))
        return -EINVAL;
    int presence_fd = agent->exit_notifier ? agent->exit_notifier->presence_fd : -1;
    services->supervisor = supervisor_new(services->base, options->state_dir, presence_fd, err);
    if (!services->supervisor)
        return -EIO;
    services->bulk = bulk_new(services->base, options->token, services->incarnation);
    services->link_rate = link_rate_new(services);
    services->transfer_port = transfer_port_new(services, err);
    return services->transfer_port ? 0 : -EIO;
}

static void start_parts(struct agent *agent) {
    static const struct uplink_observer observer = {on_ready, on_welcome, on_message, on_down,
                                                    on_rejected};
    struct agent_services *services = &agent->services;
    const struct agent_options *options = services->options;
    remove_tree(services->jobs_dir);
    services->accounts = accounts_folder_reopen(options->state_dir);
    /* Now, since the disk may be slow when a job comes. A job that cannot have it says why. */
    g_free(hook_install(services->jobs_dir, &(struct muster_error){0}));
    services->history = history_open(services->base, options->state_dir, services->incarnation);
    if (gpus_problem(services->gpus))
        log_line("%s", gpus_problem(services->gpus));
    gpus_watch(services->gpus, services->base, on_host_changed, services);
    services->addresses = address_watch_new(services->base, on_host_changed, services);
    if (options->is_foreground)
        supervisor_share_stdin(services->supervisor);
    services->outbox = outbox_new(services->base, services->supervisor);
    cache_serve(services);
    services->working_dirs = working_dirs_new(services);
    agent->signals = signals_watch(services);
    services->adapter_context =
        services->adapter->open ? services->adapter->open(services) : services;
    services->health = options->health_check ? health_new(services) : NULL;
    agent->preemption = options->preemption_check ? preemption_new(services) : NULL;
    services->uplink = uplink_new(services->base, &options->coordinators, options->token,
                                  options->link_remedy, &observer, agent);
}

struct agent *agent_new(struct event_base *base, const struct agent_options *options,
                        struct muster_error *err) {
    static const struct adapter no_adapter;
    struct agent *agent = g_new(struct agent, 1);
    g_autofree char *state_dir = g_canonicalize_filename(options->state_dir, NULL);
    *agent = (struct agent){.lock_fd = -1,
                            .diagnostics = g_ptr_array_new_with_free_func(diagnostics_free),
                            .stack_readings = g_ptr_array_new_with_free_func(stacks_free_reading)};

    agent->services = (struct agent_services){
        options,
        base,
        random_id(),
        g_build_filename(state_dir, "running", NULL),
        .drain = evtimer_new(base, drain, agent),
        .adapter = options->adapter ?: &no_adapter,
    };
    local_host_init(&agent->services.host, options->name, options->stop_signals != NULL);
    if (open_host(agent, err) < 0) {
        agent_free(agent);
        return NULL;
    }
    start_parts(agent);
    return agent;
}

void agent_leave(struct agent *agent) {
    shutdown_begin(&agent->services.host, clock_now_ms(), SIGTERM);
    services_wake(&agent->services);
}

const char *agent_failure(const struct agent *agent) {
    return agent->failure;
}

void agent_free(struct agent *agent) {
    if (!agent)
        return;
    struct agent_services *services = &agent->services;
    FOR_EACH (struct local_job, job, services->host.jobs) {
        FOR_EACH (struct process, process, job->processes)
            process_io_free(process->io);
        working_dir_free(job->runner->working_dir);
        warm_start_free(job->runner->warm);
        cache_free(job->runner->cache);
        job_runner_free(job->runner);
    }
    lookups_drop(services);
    accounts_folder_close(services->accounts);
    g_ptr_array_unref(agent->diagnostics);
    g_ptr_array_unref(agent->stack_readings);
    preemption_free(agent->preemption);
    health_free(services->health);
    address_watch_free(services->addresses);
    if (services->adapter_context && services->adapter->close)
        services->adapter->close(services->adapter_context);
    g_clear_pointer(&agent->signals, g_ptr_array_unref);
    working_dirs_free(services->working_dirs);
    outbox_free(services->outbox);
    uplink_free(services->uplink);
    transfer_port_free(services->transfer_port);
    bulk_free(services->bulk);
    link_rate_free(services->link_rate);
    history_close(services->history);
    exit_notifier_dismiss(agent->exit_notifier);
    supervisor_free(services->supervisor);
    g_clear_pointer(&services->gpus, gpus_free);
    local_host_clear(&services->host);
    event_free(services->drain);
    muster_close(&agent->lock_fd);
    g_free(services->jobs_dir);
    g_free(agent->failure);
    g_free(agent->transfer_key);
    g_free(agent);
}
