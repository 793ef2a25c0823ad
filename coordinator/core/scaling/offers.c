#include "coordinator/core/scaling/offers.h"

#include "coordinator/core/model/action.h"
#include "coordinator/core/model/event.h"

void core_offer_host(struct core *core, struct host *host) {
    if (host->is_offered)
        return;
    host->is_offered = true;
    host->offered_ms = core->now_ms;
    core_mark_host_unsaved(core, host);
    core_add_event(core, NULL, EVENT_HOST_OFFERED, "host %s is idle, and is offered back",
                   host->name);
    core_reallocate(core);
}

void core_withdraw_offers(struct core *core, int64_t offered_by_ms, const char *why) {
    FOR_EACH_HOST (host, core) {
        if (!host->is_offered || host->offered_ms > offered_by_ms)
            continue;
        host->is_offered = false;
        host->used_ms = core->now_ms;
        core_mark_host_unsaved(core, host);
        if (host_is_connected(host) && !host->shutdown_reason)
            core_add_event(core, NULL, EVENT_HOST_UNDRAINED, "host %s takes work again, because %s",
                           host->name, why);
        core_reallocate(core);
    }
}
