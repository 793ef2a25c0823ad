/* Stands in for worker/departure.c. */
#include "tests/sim/world.h"

#define STOP_WAIT_MS SECOND_MS
#define LAST_WAIT_MS (5 * SECOND_MS)

static void stop_ranks(void *self) {
    struct agent *agent = self;
    int64_t deadline_ms = agent->departure.deadline_ms;
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (!is_before(deadline_ms) || !tenant->tenancy.is_invited)
            tenant_stop_unasked(tenant, tenant->workload->policy.notice_signal, deadline_ms);
}

void departure_announce(struct agent *agent, const char *reason, int64_t deadline_ms) {
    struct departure *departure = &agent->departure;
    departure->reason = reason;
    departure->deadline_ms = MIN(departure->deadline_ms, deadline_ms);
    agent_set_keepers(agent);
    report_host(agent);
    timer_after(&departure->stop, agent->is_ready ? STOP_WAIT_MS : 0);
}

static bool still_binds(const struct agent *agent, int64_t deadline_ms) {
    bool may_have_ranks = is_before(deadline_ms);
    FOR_EACH (struct tenant, tenant, agent->tenants)
        may_have_ranks |= tenancy_is_busy(&tenant->tenancy);
    return may_have_ranks && deadline_ms < agent->lease_end_ms;
}

void departure_call_off(struct agent *agent) {
    struct departure *departure = &agent->departure;
    if (departure->is_leaving)
        return;
    departure->reason = NULL;
    int64_t deadline_ms = departure->deadline_ms;
    departure->deadline_ms = NEVER;
    timer_stop(&departure->stop);
    report_host(agent);
    if (still_binds(agent, deadline_ms))
        agent_cut_lease(agent, deadline_ms);
    agent_set_keepers(agent);
}

static void on_step(void *self) {
    struct agent *agent = self;
    struct departure *departure = &agent->departure;
    bool has_ranks = false, is_needed = false;
    FOR_EACH (struct tenant, tenant, agent->tenants) {
        has_ranks |= tenancy_is_busy(&tenant->tenancy);
        is_needed |= tenant->has_store;
    }
    if ((!has_ranks && !agent->is_ready) || !is_before(departure->exit_by_ms)) {
        TRACE(agent->machine->name, "has seen its agent exit");
        machine_lose_agent(agent->machine, false, roll_duration(30 * SECOND_MS));
        return;
    }
    if (!has_ranks && !is_needed && !departure->has_said_farewell) {
        FOR_EACH (struct tenant, tenant, agent->tenants)
            report_job(tenant);
        agent_send(agent,
                   (struct message){MESSAGE_FAREWELL, .key = agent->incarnation, .flag = true});
        departure->has_said_farewell = true;
        departure->exit_by_ms = MIN(departure->exit_by_ms, engine.now_ms + STOP_WAIT_MS);
    }
    timer_at(&departure->step, departure->exit_by_ms);
}

void departure_reconsider(struct agent *agent) {
    if (agent->departure.is_leaving)
        timer_after(&agent->departure.step, 0);
}

void departure_on_signal(struct agent *agent) {
    struct departure *departure = &agent->departure;
    int64_t grace_ms = 0;
    FOR_EACH (struct tenant, tenant, agent->tenants) {
        tenant->tenancy.expects_signals = true;
        grace_ms = MAX(grace_ms, tenant->workload->policy.grace_ms);
    }
    if (departure->is_leaving) {
        departure->deadline_ms = engine.now_ms;
        stop_ranks(agent);
        departure->exit_by_ms = MIN(departure->exit_by_ms, engine.now_ms + STOP_WAIT_MS);
    } else {
        departure_announce(agent, "is leaving on SIGTERM", NEVER);
        departure->exit_by_ms = engine.now_ms + STOP_WAIT_MS + grace_ms + LAST_WAIT_MS;
    }
    machine_trouble(agent->machine, departure->exit_by_ms - engine.now_ms);
    departure->is_leaving = true;
    departure_reconsider(agent);
}

void departure_init(struct agent *agent) {
    const struct actor *actor = &agent->machine->agent_actor;
    agent->departure = (struct departure){
        .deadline_ms = NEVER, .stop = {stop_ranks, agent, actor}, .step = {on_step, agent, actor}};
}
