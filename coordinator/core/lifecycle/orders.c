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

void node_invite(struct core *core, struct node *node) {
    const struct job *job = node->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_add_action(core, ACTION_INVITE, node->allocation->host, job);
    action->text = g_strdup(generation->invitation);
    action->grace_ms = generation->invitation_ends_ms < NEVER
                           ? MAX(generation->invitation_ends_ms - core->now_ms, 0)
                           : NEVER;
}

static char **store_clients(const struct generation *generation) {
    g_autoptr(GStrvBuilder) addresses = g_strv_builder_new();
    FOR_EACH (struct node, node, generation->nodes) {
        g_strv_builder_add(addresses, node->address);
        if (node->allocation && !g_str_equal(node->allocation->host->peer_address, node->address))
            g_strv_builder_add(addresses, node->allocation->host->peer_address);
    }
    return g_strv_builder_end(addresses);
}

static int *cross_ranks(const struct generation *generation, const struct node *own) {
    int *ranks = g_new0(int, 2 * (size_t)own->size), *sizes = ranks + own->size;
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < MIN(node->size, own->size); i++) {
            ranks[i] += node->node_rank < own->node_rank;
            sizes[i]++;
        }
    }
    return ranks;
}

static const char *role_of(const struct node *node) {
    return node->allocation ? node->allocation->host->dedicated.role : NULL;
}

static void count_role(const struct generation *generation, const struct node *own,
                       struct placement *placement) {
    FOR_EACH (struct node, node, generation->nodes) {
        int size = g_strcmp0(role_of(node), role_of(own)) == 0 ? node->size : 0;
        placement->role_world_size += size;
        placement->role_first_rank += node->node_rank < own->node_rank ? size : 0;
    }
}

void node_start(struct core *core, struct node *node) {
    const struct job *job = node->allocation->job;
    const struct generation *generation = &job->generation;
    const struct node *leader = generation->nodes->pdata[0];
    node->state = NODE_RUNNING;
    struct action *action = core_add_action(core, ACTION_START, node->allocation->host, job);
    action->slots = node->size;
    action->is_answered = true;
    action->placement = (struct placement){
        .first_rank = node->first_rank,
        .node_rank = node->node_rank,
        .node_count = (int)generation->nodes->len,
        .world_size = generation->world_size,
        .address = g_strdup(node->address),
        .store_address = g_strdup(leader->address),
        .store_port = node == leader ? 0 : generation->store_port,
        .store_clients = node == leader ? store_clients(generation) : NULL,
        .gpus = g_memdup2(node->gpus, (g_strv_length(node->gpus) + 1) * sizeof(char *)),
        .is_in_home_order = generation->is_in_home_order,
        .cross_ranks = job->policy.needs_cross_ranks ? cross_ranks(generation, node) : NULL,
    };
    if (job->has_roles)
        count_role(generation, node, &action->placement);
    if (generation->invitation)
        node_invite(core, node);
    if (generation->query_serial)
        node_query_ranks(core, node);
}

void node_ask_of_writes(struct core *core, struct node *node) {
    const struct job *job = node->allocation->job;
    struct action *action = core_add_action(core, ACTION_QUERY_RANKS, node->allocation->host, job);
    action->serial = job->generation.write_wait.serial;
    action->is_of_writes = true;
}

void node_stop(struct core *core, struct node *node) {
    struct job *job = node->allocation->job;
    const struct generation *generation = &job->generation;
    if (generation->write_wait.serial) {
        node_ask_of_writes(core, node);
        return;
    }
    struct action *action = core_add_action(core, ACTION_STOP, node->allocation->host, job);
    /* Rank 0's host gets a stop for its store even when its ranks are gone. */
    action->is_answered = job->phase == PHASE_STOPPING && node->state != NODE_STOPPED;
    action->grace_ms = node->loss ? 0 : MAX(generation->kill_ms - core->now_ms, 0);
    action->write_grace_ms = node->loss ? 0 : MAX(generation->write_kill_ms - core->now_ms, 0);
    action->spares_signalled = generation->stop_began_unasked && !job->outcome;
    action->signo =
        generation->stop_is_planned && !job->outcome ? job->policy.notice_signal : SIGTERM;
    action->keeps_store = job->phase == PHASE_STOPPING && generation->stop_is_planned;
    action->text = g_strdup(generation->stop_reason);
    action->hung_rank = node->hang ? node->hung_rank : -1;
    int64_t left_ms = host_deadline(node->allocation->host) - core->now_ms;
    action->in_place = job->is_in_place && !job->outcome && !node->loss && left_ms > 0 &&
                       !generation->is_wrong_size;
    action->rejoin_ms = MIN(MAX(job->policy.grace_ms, FAILURE_GRACE_MS), left_ms);
}

void host_evict(struct core *core, struct host *host, uint64_t job) {
    g_array_append_val(host->evictions, job);
    core_add_action(core, ACTION_RELEASE, host, NULL)->job = job;
    core_reallocate(core);
}
