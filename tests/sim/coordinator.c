/* Stands in for coordinator/coordinator.c, admission.c and orders.c, round the real core. */
#include "tests/sim/world.h"

static void take_hello(struct link *link, struct message *message);

bool coordinator_is_up(void) {
    return world.coordinator.core && !actor_is_frozen(&world.coordinator.actor);
}

struct core *coordinator_core(void) {
    struct coordinator *coordinator = &world.coordinator;
    core_set_time(coordinator->core, engine.now_ms);
    /* Events that come close together share a round. */
    int64_t due_ms = engine.now_ms + roll(0, 1);
    if (!coordinator->round.is_set || coordinator->round.due_ms > due_ms)
        timer_at(&coordinator->round, due_ms);
    return coordinator->core;
}

static void close_session(struct link *link) {
    struct machine *machine = link->machine;
    link->coordinator_has_closed = true;
    link_send_down(link, (struct message){MESSAGE_END});
    if (machine->challenger == link)
        machine->challenger = NULL;
    if (machine->session != link)
        return;
    machine->session = NULL;
    core_link_closed(coordinator_core(), link->host);
    struct link *challenger = g_steal_pointer(&machine->challenger);
    if (challenger)
        take_hello(challenger, &challenger->hello);
}

static void trace_order(const struct machine *machine, const struct action *order) {
    static const char *const verbs[] = {
        [ACTION_PREPARE] = "prepare",
        [ACTION_START] = "start",
        [ACTION_STOP] = "stop",
        [ACTION_INVITE] = "invite",
        [ACTION_SURVEY] = "survey",
        [ACTION_SIGNAL] = "signal",
        [ACTION_WATCH_WRITES] = "watch writes",
        [ACTION_RELEASE] = "release",
        [ACTION_CHECK_HEALTH] = "check health",
        [ACTION_CLEAR_FAULTS] = "clear faults",
        [ACTION_DISCONNECT] = "disconnect",
    };
    g_autoptr(GString) text = g_string_new(verbs[order->kind]);
    if (order->job)
        g_string_append_printf(text, " job %d", (int)order->job);
    if (order->job && order->kind != ACTION_PREPARE && order->kind != ACTION_RELEASE)
        g_string_append_printf(text, ", generation %d", order->generation);
    if (order->placement.gpus) {
        g_autofree char *gpus = g_strjoinv(",", order->placement.gpus);
        g_string_append_printf(text, ", %d slots, GPUs [%s]", order->slots, gpus);
    }
    if (order->text)
        g_string_append_printf(text, ", within %s: %s",
                               order->grace_ms < NEVER ? duration_format(order->grace_ms).text
                                                       : "any time",
                               order->text);
    trace_line("coordinator", "-> %s: %s%s%s%s", machine->name, text->str,
               order->in_place ? " (in place)" : "", order->warms ? " (warm)" : "",
               machine->session ? "" : " (no link)");
}

static void order_agent(struct action *order) {
    struct machine *machine = machine_named(order->host->key);
    if (engine.is_tracing)
        trace_order(machine, order);
    if (order->kind == ACTION_START)
        check_start(machine, order);
    else if (order->kind == ACTION_STOP || order->kind == ACTION_INVITE)
        check_stop(order);
    faults_cue(order->kind);
    if (machine->session && order->kind != ACTION_DISCONNECT) {
        link_send_down(machine->session, (struct message){MESSAGE_ORDER, .action = order});
        return;
    }
    if (machine->session)
        close_session(machine->session);
    action_free(order);
}

static void carry_out(void) {
    for (struct action *action; (action = core_next_action(world.coordinator.core));) {
        journal_keep(action);
        if (action->host && action->kind != ACTION_HOST_CHANGED) {
            order_agent(action);
            continue;
        }
        if (action->kind == ACTION_EVENT) {
            tally(action->event);
            engine.digest += g_str_hash(action->text);
            if (action->job)
                TRACE("coordinator", "job %d: %s", (int)action->job, action->text);
            else
                TRACE("coordinator", "%s", action->text);
        } else if (action->kind == ACTION_GENERATION_OVER) {
            workload_count_reset(workload_of(action->job), action->past);
        } else if (action->kind == ACTION_JOB_DONE) {
            check_outcome(workload_of(action->job));
        }
        action_free(action);
    }
}

static void on_round(void *self) {
    struct coordinator *coordinator = self;
    core_set_time(coordinator->core, engine.now_ms);
    timer_at(&coordinator->round, core_advance(coordinator->core));
    check_core();
    carry_out();
}

static void take_hello(struct link *link, struct message *message) {
    struct machine *machine = link->machine;
    carry_out();
    if (machine->challenger)
        close_session(machine->challenger);
    struct link *incumbent = machine->session;
    if (incumbent && incumbent->host->incarnation != message->hello->incarnation) {
        link->hello = *message;
        if (message != &link->hello)
            message->arena = NULL;
        machine->challenger = link;
        link_send_down(incumbent, (struct message){MESSAGE_HEARTBEAT});
        return;
    }
    if (incumbent)
        close_session(incumbent);
    TRACE("coordinator", "<- %s: hello", machine->name);
    link_send_down(link, (struct message){MESSAGE_WELCOME, .time_ms = message->time_ms});
    link->host = core_host_hello(coordinator_core(), message->hello);
    machine->session = link;
}

static void take_farewell(struct link *link, const struct message *farewell) {
    struct core *core = coordinator_core();
    struct host *host = link->host ?: core_find_host(core, link->machine->name);
    if (host && host->incarnation == farewell->key)
        core_host_farewell(core, host, farewell->flag);
    carry_out();
}

static void take_output(struct link *link, const struct group *group) {
    const struct agent *agent = link->machine->agent;
    struct tenant *tenant = agent ? tenant_find(agent, group->workload->id) : NULL;
    struct job *job = workload_job(group->workload);
    if (tenant)
        tenant->unheard_output = NULL;
    if (job && job->generation.number == group->generation)
        core_job_spoke(world.coordinator.core, job);
}

static void trace_report(const struct machine *machine, const struct job_report *report) {
    g_autoptr(GString) ranks = g_string_new(NULL);
    for (const struct rank *rank = report->ranks; rank < report->ranks + report->rank_count; rank++)
        g_string_append_printf(ranks, " %s%s",
                               rank->state == RANK_STARTING      ? "starting"
                               : rank->state == RANK_RUNNING     ? "running"
                               : rank->state == RANK_NOT_SPAWNED ? "unspawned"
                               : rank->is_alive                  ? "left"
                                                                 : "exited",
                               rank->after_notice ? "(told)" : "");
    trace_line("coordinator", "<- %s: job %d, %d ready, %d warm, generation %d %s%s:%s",
               machine->name, (int)report->job, report->ready, report->warm, report->generation,
               report->has_processes ? "busy" : "idle", report->is_quiet ? ", quiet" : "",
               ranks->str);
}

static void take_report(struct link *link, const struct message *message) {
    struct core *core = coordinator_core();
    core_host_heard(core, link->host);
    switch (message->kind) {
    case MESSAGE_HEARTBEAT:
        check_driver(link->machine, link->host, message->time_ms);
        if (message->flag)
            link_send_down(link, *message);
        if (link->machine->challenger)
            close_session(link->machine->challenger);
        break;
    case MESSAGE_JOB_REPORT:
        if (engine.is_tracing)
            trace_report(link->machine, message->hello->jobs);
        core_job_report(core, link->host, message->hello->jobs);
        break;
    case MESSAGE_HOST_REPORT:
        core_host_report(core, link->host, &message->hello->state);
        break;
    case MESSAGE_OUTPUT:
        take_output(link, message->group);
        break;
    default:
        TRACE("coordinator", "<- %s: job %d is released", link->machine->name, (int)message->key);
        core_job_released(core, link->host, message->key);
    }
}

void coordinator_take(void *self, struct message *message) {
    struct link *link = self;
    const struct coordinator *coordinator = &world.coordinator;
    if (link->coordinator_has_closed)
        return;
    if (message->kind == MESSAGE_HANDSHAKE)
        link->coordinator_life = coordinator->life;
    if (!coordinator->core || link->coordinator_life != coordinator->life ||
        message->kind == MESSAGE_END)
        close_session(link);
    else if (message->kind == MESSAGE_HANDSHAKE)
        link_send_down(link, *message);
    else if (message->kind == MESSAGE_FAREWELL)
        take_farewell(link, message);
    else if (message->kind == MESSAGE_HELLO)
        take_hello(link, message);
    else if (link->host)
        take_report(link, message);
}

void coordinator_list_hosts(void) {
    struct listed_host hosts[MACHINES_MAX];
    size_t count = 0;
    FOR_EACH_MACHINE (machine)
        if (!machine->is_unlisted)
            hosts[count++] = (struct listed_host){machine->name, machine->slot_cap};
    core_set_listing(coordinator_core(), hosts, count);
}

static void on_first_listing(void *unused) {
    if (coordinator_is_up())
        coordinator_list_hosts();
    else
        call_after(SECOND_MS, on_first_listing, NULL);
}

void coordinator_start(void) {
    struct coordinator *coordinator = &world.coordinator;
    coordinator->round = (struct timer){on_round, coordinator, &coordinator->actor};
    coordinator->life++;
    coordinator->settings.seed = roll(0, INT32_MAX - 1);
    coordinator->core = core_new(&coordinator->settings, engine.now_ms);
    journal_restore(coordinator->core);
    coordinator_core();
    if (coordinator->settings.has_discovery)
        call_after(roll_duration(SECOND_MS), on_first_listing, NULL);
}

static void on_restart(void *unused) {
    TRACE("coordinator", "starts again");
    coordinator_start();
}

void coordinator_crash(int64_t down_ms) {
    struct coordinator *coordinator = &world.coordinator;
    g_clear_pointer(&coordinator->core, core_free);
    timer_stop(&coordinator->round);
    actor_thaw(&coordinator->actor);
    journal_abandon();
    FOR_EACH_MACHINE (machine) {
        struct link *links[] = {machine->session, machine->challenger};
        for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
            if (links[i] && chance(50))
                link_break(links[i]);
            else if (links[i])
                link_send_down(links[i], (struct message){MESSAGE_END});
        machine->session = machine->challenger = NULL;
    }
    call_after(down_ms, on_restart, NULL);
}

void coordinator_write_down(const struct workload *workload) {
    carry_out();
    journal_commit(workload);
}
