#include "coordinator/core/health/drain.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/host_health.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

static void simulate_loss(struct core *core, struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations) {
        struct node *node = allocation_busy_node(allocation);
        if (!node || node->loss)
            continue;
        node->loss = g_strdup("was lost: removed by muster chaos");
        node->is_blameless = true;
    }
}

void core_drain(struct core *core, struct host *host, enum drain_mode mode, int64_t within_ms) {
    host->drain = mode;
    host->drain_is_chaos = false;
    core_mark_host_unsaved(core, host);
    host->drain_deadline_ms = MIN(core->now_ms + within_ms, NEVER);
    event_credit(
        core_add_event(core, NULL, EVENT_HOST_DRAINING, "host %s is being drained", host->name),
        core->commander);
    if (mode == DRAIN_ABRUPTLY)
        simulate_loss(core, host);
    core_reallocate(core);
}

static void lift_drain(struct core *core, struct host *host) {
    host->drain = DRAIN_NONE;
    host->is_offered = false;
    host->used_ms = core->now_ms;
    host->drain_deadline_ms = NEVER;
    core_mark_host_unsaved(core, host);
    event_credit(
        core_add_event(core, NULL, EVENT_HOST_UNDRAINED, "host %s was undrained", host->name),
        core->commander);
    core_reallocate(core);
}

void core_undrain(struct core *core, struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        allocation_retry(allocation);
    core_add_action(core, ACTION_CLEAR_FAULTS, host, NULL);
    if (host->health_fault)
        host_check_health(core, host);
    lift_drain(core, host);
}

void core_chaos_drain(struct core *core, struct host *host, enum drain_mode mode) {
    if (host->drain && !host->drain_is_chaos)
        return;
    if (mode == DRAIN_NONE)
        lift_drain(core, host);
    else
        core_drain(core, host, mode, mode == DRAIN_ABRUPTLY ? 0 : NEVER);
    host->drain_is_chaos = true;
}
