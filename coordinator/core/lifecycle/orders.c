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

static int *cross_ranks(const struct generation *generation, const struct member *own) {
    int *ranks = g_new0(int, 2 * (size_t)own->size), *sizes = ranks + own->size;
    FOR_EACH (struct member, member, generation->members) {
        for (int i = 0; i < MIN(member->size, own->size); i++) {
            ranks[i] += member->node_rank < own->node_rank;
            sizes[i]++;
        }
    }
    return ranks;
}

static const char *role_of(const struct member *member) {
    return member->allocation ? member->allocation->host->dedicated.role : NULL;
}

static void count_role(const struct generation *generation, const struct member *own,
                       struct placement *placement) {
    FOR_EACH (struct member, member, generation->members) {
        int size = g_strcmp0(role_of(member), role_of(own)) == 0 ? member->size : 0;
        placement->role_world_size += size;
        placement->role_first_rank += member->node_rank < own->node_rank ? size : 0;
    }
}

void member_start(struct core *core, struct member *member) {
    const struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    const struct member *leader = generation->members->pdata[0];
    member->state = MEMBER_RUNNING;
    struct action *action = core_add_action(core, ACTION_START, member->allocation->host, job);
    action->slots = member->size;
    action->is_answered = true;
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
        .cross_ranks = job->policy.needs_cross_ranks ? cross_ranks(generation, member) : NULL,
    };
    if (job->has_roles)
        count_role(generation, member, &action->placement);
    if (generation->invitation)
        member_invite(core, member);
    if (generation->survey_serial)
        member_survey(core, member);
}

void member_stop(struct core *core, struct member *member) {
    struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_add_action(core, ACTION_STOP, member->allocation->host, job);
    /* Rank 0's host gets a stop for its store even when its ranks are gone. */
    action->is_answered = job->phase == PHASE_STOPPING && member->state != MEMBER_STOPPED;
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
