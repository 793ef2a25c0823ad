#include "coordinator/core/model/generation.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"

void node_free(void *self) {
    struct node *node = self;
    if (node->allocation && node->allocation->node == node)
        node->allocation->node = NULL;
    for (int i = 0; i < node->size; i++) {
        g_free(node->ranks[i].progress);
        g_free(node->ranks[i].message);
    }
    g_free(node->ranks);
    g_free(node->paces);
    g_free(node->host);
    g_free(node->address);
    g_free(node->loss);
    g_free(node->hardware_fault);
    g_free(node->hang);
    g_free(node->gpus);
    g_free(node);
}

struct generation generation_new(int number) {
    return (struct generation){
        .number = number,
        .nodes = g_ptr_array_new_with_free_func(node_free),
        .last_output_ms = NEVER,
        .first_error_ms = NEVER,
        .in_touch_ms = NEVER,
        .warm_wait.began_ms = NEVER,
    };
}

void awaited_clear(struct awaited *awaited) {
    g_free(awaited->stack);
    *awaited = (struct awaited){0};
}

void generation_clear(struct generation *generation) {
    awaited_clear(&generation->awaited);
    g_free(generation->stall.busy_ms);
    g_free(generation->stall.cause);
    g_free(generation->own_times);
    g_ptr_array_unref(generation->nodes);
    g_free(generation->stop_reason);
    g_free(generation->invitation);
}

void generation_free(struct generation *past) {
    generation_clear(past);
    g_free(past);
}

int64_t generation_deadline(const struct generation *generation) {
    int64_t deadline_ms = NEVER;
    FOR_EACH (struct node, node, generation->nodes)
        if (node->state == NODE_RUNNING)
            deadline_ms = MIN(deadline_ms, host_deadline(node->allocation->host));
    return deadline_ms;
}

int64_t generation_lease_end(const struct core *core, const struct generation *generation) {
    int64_t end_ms = 0;
    FOR_EACH (struct node, node, generation->nodes) {
        if (node->state == NODE_STOPPED)
            continue;
        const struct host *host = node->allocation->host;
        int64_t own_ms = host->heard_ms + MAX(host->lease_ms, core->settings.lease_ms);
        /* An agent that has announced a deadline ends its own lease then. */
        end_ms = MAX(end_ms, host->shutdown_reason ? MIN(own_ms, host->shutdown_ms) : own_ms);
    }
    return end_ms + FAILURE_GRACE_MS;
}

bool node_has_living_rank(const struct node *node) {
    for (int i = 0; i < node->size; i++)
        if (rank_lives(&node->ranks[i]))
            return true;
    return false;
}

bool node_is_silent(const struct node *node) {
    return node->state != NODE_STOPPED && node->allocation->host->link == LINK_LOST;
}

void node_lose(struct node *node, const char *loss) {
    if (node->state == NODE_STOPPED)
        return;
    node->state = NODE_STOPPED;
    node->is_blameless |= node->allocation->host->shutdown_reason != NULL;
    if (!node->loss)
        node->loss = g_strdup(loss);
}
