#include "coordinator/core/lifecycle/orders.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/watchdog.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void member_invite(struct core *core, struct member *member) {
    const struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_add_action(core, ACTION_INVITE, member->allocation->host, job);
    action->text = g_strdup(generation->invitation);
    action->grace_ms = generation->invitation_ends_ms < NEVER
                           ? MAX(generation->invitation_ends_ms - core->now_ms, 0)
                           : NEVER;
}

static char **store_clients(const struct generation *generation) {
    g_autoptr(GStrvBuilder) addresses = g_strv_builder_new();
    FOR_EACH (struct member, member, generation->members) {
        g_strv_builder_add(addresses, member->address);
        if (member->allocation &&
            !g_str_equal(member->allocation->host->peer_address, member->address))
            g_strv_builder_add(addresses, member->allocation->host->peer_address);
    }
    return g_strv_builder_end(addresses);
}

void member_start(struct core *core, struct member *member) {
    const struct generation *generation = &member->allocation->job->generation;
    const struct member *leader = generation->members->pdata[0];
    member->state = MEMBER_RUNNING;
    struct action *action =
        core_add_action(core, ACTION_START, member->allocation->host, member->allocation->job);
    action->slots = member->size;
    action->placement = (struct placement){
        .first_rank = member->first_rank,
        .node_rank = member->node_rank,
        .node_count = (int)generation->members->len,
        .world_size = generation->world_size,
        .address = g_strdup(member->address),
        .store_address = g_strdup(leader->address),
        .store_port = member == leader ? 0 : generation->store_port,
        .store_clients = member == leader ? store_clients(generation) : NULL,
        .gpus = g_memdup2(member->gpus, (g_strv_length(member->gpus) + 1) * sizeof(char *)),
        .is_in_home_order = generation->is_in_home_order,
    };
    if (generation->invitation)
        member_invite(core, member);
    if (generation->survey_serial)
        member_survey(core, member);
}

void member_stop(struct core *core, struct member *member) {
    struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_add_action(core, ACTION_STOP, member->allocation->host, job);
    action->grace_ms = member->loss ? 0 : MAX(generation->kill_ms - core->now_ms, 0);
    action->signo =
        generation->stop_is_planned && !job->outcome ? job->policy.notice_signal : SIGTERM;
    action->keeps_store = job->phase == PHASE_STOPPING && generation->stop_is_planned;
    action->text = g_strdup(generation->stop_reason);
    action->hung_rank = member->hang ? member->hung_rank : -1;
    int64_t left_ms = host_deadline(member->allocation->host) - core->now_ms;
    action->in_place = job->is_in_place && !job->outcome && !member->loss && left_ms > 0 &&
                       !generation->is_wrong_size;
    action->rejoin_ms = MIN(MAX(job->policy.grace_ms, FAILURE_GRACE_MS), left_ms);
}

void host_evict(struct core *core, struct host *host, uint64_t job) {
    g_array_append_val(host->evictions, job);
    core_add_action(core, ACTION_RELEASE, host, NULL)->job = job;
    core_reallocate(core);
}
