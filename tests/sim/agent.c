/* Stands in for worker/agent.c, uplink.c and health.c. */
#include <signal.h>

#include "tests/sim/world.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS (5 * SECOND_MS)
#define CONNECT_MS (5 * SECOND_MS)
#define BEATS_PER_TIMEOUT 4
#define HEALTH_INTERVAL_MS (3 * SECOND_MS)

static int64_t host_timeout(void) {
    return world.coordinator.settings.host_timeout_ms;
}

void agent_send(struct agent *agent, struct message message) {
    if (message.kind == MESSAGE_JOB_REPORT && agent->may_defer_beat && agent->is_ready &&
        agent->unanswered_beats == 0) {
        agent->may_defer_beat = false;
        timer_after(&agent->beat, host_timeout() / BEATS_PER_TIMEOUT);
    }
    if (agent->is_ready)
        link_send_up(agent->link, message);
    else
        message_clear(&message);
}

static void hang_up(struct agent *agent) {
    if (agent->link)
        link_send_up(agent->link, (struct message){MESSAGE_END});
    agent->link = NULL;
    agent->is_ready = false;
    timer_stop(&agent->beat);
}

static void dial_again(struct agent *agent) {
    if (agent->is_ready)
        TRACE(agent->machine->name, "has lost the coordinator");
    hang_up(agent);
    departure_reconsider(agent);
    if (agent->departure.has_said_farewell)
        return;
    timer_after(&agent->redial, roll((int)agent->retry_ms / 2, (int)agent->retry_ms));
    agent->retry_ms = MIN(agent->retry_ms * 2, MIN(LONGEST_RETRY_MS, host_timeout() / 2));
}

static void dial(void *self) {
    struct agent *agent = self;
    agent->link = link_new(agent->machine);
    link_send_up(agent->link, (struct message){MESSAGE_HANDSHAKE});
    timer_after(&agent->beat, CONNECT_MS);
}

static void send_beat(struct agent *agent, bool needs_echo) {
    agent_send(agent,
               (struct message){MESSAGE_HEARTBEAT, .time_ms = engine.now_ms, .flag = needs_echo});
}

static void on_beat_due(void *self) {
    struct agent *agent = self;
    bool needs_echo = !agent->may_skip_echo || agent->unanswered_beats > 0;
    if (!agent->is_ready || (needs_echo && agent->unanswered_beats++ >= BEATS_PER_TIMEOUT)) {
        dial_again(agent);
        return;
    }
    send_beat(agent, needs_echo);
    agent->may_skip_echo = needs_echo && world.coordinator.settings.lease_ms >= 2 * host_timeout();
    agent->may_defer_beat = true;
    timer_after(&agent->beat, host_timeout() / BEATS_PER_TIMEOUT);
}

void agent_set_keepers(struct agent *agent) {
    agent->machine->keepers_kill_ms =
        MIN(agent->lease_end_ms + FAILURE_GRACE_MS, agent->departure.deadline_ms + SECOND_MS);
    timer_at(&agent->machine->keepers, agent->machine->keepers_kill_ms);
}

static void set_lease(struct agent *agent, int64_t end_ms) {
    agent->lease_end_ms = end_ms;
    timer_at(&agent->lease_end, agent->lease_end_ms);
    agent_set_keepers(agent);
}

static void renew_lease(struct agent *agent, int64_t stamp_ms) {
    if (stamp_ms >= agent->lease_cut_ms)
        set_lease(agent, stamp_ms + world.coordinator.settings.lease_ms);
}

void agent_cut_lease(struct agent *agent, int64_t end_ms) {
    agent->lease_cut_ms = engine.now_ms;
    set_lease(agent, end_ms);
    send_beat(agent, true);
}

static void on_lease_end(void *self) {
    struct agent *agent = self;
    TRACE(agent->machine->name, "is at the end of its lease");
    tally("lease ended");
    machine_trouble(agent->machine, FAILURE_GRACE_MS);
    upset_jobs(FAILURE_GRACE_MS);
    FOR_EACH (struct tenant, tenant, agent->tenants)
        tenant_stop_unasked(tenant, SIGTERM, engine.now_ms + FAILURE_GRACE_MS * 9 / 10);
}

static void on_health(void *self) {
    struct agent *agent = self;
    agent->is_checking = !agent->is_checking;
    if (agent->is_checking) {
        agent->health_begun = agent->health_asked;
        timer_after(&agent->health, roll_duration(2 * SECOND_MS));
        return;
    }
    agent->is_sick = is_before(agent->machine->sick_until_ms);
    agent->health_answered = agent->health_begun;
    report_host(agent);
    if (agent->health_answered < agent->health_asked)
        timer_after(&agent->health, 0);
    else if (agent->is_sick)
        timer_after(&agent->health, HEALTH_INTERVAL_MS);
}

static void ask_health(struct agent *agent, uint32_t serial) {
    if (!agent->machine->checks_health || serial <= agent->health_asked)
        return;
    agent->health_asked = serial;
    if (!agent->is_checking)
        timer_after(&agent->health, 0);
}

static void obey(struct agent *agent, const struct action *order) {
    if (order->kind == ACTION_CHECK_HEALTH) {
        ask_health(agent, order->serial);
    } else if (order->kind == ACTION_CLEAR_FAULTS) {
        memset(agent->machine->gpu_is_faulty, 0, sizeof agent->machine->gpu_is_faulty);
        report_host(agent);
    } else {
        tenants_obey(agent, order);
    }
}

void agent_take(void *self, struct message *message) {
    struct link *link = self;
    struct agent *agent = link->machine->agent;
    if (!agent || agent->link != link)
        return;
    agent->unanswered_beats = 0;
    switch (message->kind) {
    case MESSAGE_HANDSHAKE:
        agent->is_ready = true;
        timer_after(&agent->beat, host_timeout() / BEATS_PER_TIMEOUT);
        report_hello(agent);
        break;
    case MESSAGE_WELCOME:
        agent->retry_ms = FIRST_RETRY_MS;
        timer_after(&agent->beat, host_timeout() / BEATS_PER_TIMEOUT);
        renew_lease(agent, message->time_ms);
        report_host(agent);
        FOR_EACH (struct tenant, tenant, agent->tenants)
            report_output(tenant);
        break;
    case MESSAGE_HEARTBEAT:
        if (message->time_ms)
            renew_lease(agent, message->time_ms);
        else
            send_beat(agent, true);
        break;
    case MESSAGE_ORDER:
        obey(agent, message->action);
        break;
    default:
        dial_again(agent);
    }
}

struct agent *agent_new(struct machine *machine) {
    struct agent *agent = engine_alloc(sizeof *agent);
    const struct actor *actor = &machine->agent_actor;
    *agent = (struct agent){
        machine,
        ++world.serial,
        list_new(),
        g_hash_table_new(g_str_hash, g_str_equal),
        .retry_ms = FIRST_RETRY_MS,
        .redial = {dial, agent, actor},
        .beat = {on_beat_due, agent, actor},
        .lease_end_ms = NEVER,
        .lease_end = {on_lease_end, agent, actor},
        .health = {on_health, agent, actor},
    };
    engine_defer((GDestroyNotify)g_hash_table_unref, agent->taken_gpus);
    TRACE(machine->name, "starts an agent");
    machine->keepers_kill_ms = NEVER;
    departure_init(agent);
    ask_health(agent, 1);
    timer_after(&agent->redial, 0);
    return agent;
}

void agent_end(struct agent *agent) {
    hang_up(agent);
    while (agent->tenants->len > 0)
        tenant_end(agent->tenants->pdata[0]);
    struct timer *timers[] = {&agent->redial, &agent->lease_end, &agent->health,
                              &agent->departure.stop, &agent->departure.step};
    for (size_t i = 0; i < G_N_ELEMENTS(timers); i++)
        timer_stop(timers[i]);
}
