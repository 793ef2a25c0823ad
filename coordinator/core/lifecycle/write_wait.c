#include "coordinator/core/lifecycle/write_wait.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"

/* The rest are asked only if one of these is writing, so that a large job's reset is no slower. */
#define NODES_ASKED_FIRST 32
#define ANSWER_WAIT_MS (2 * SECOND_MS)

static void ask(struct core *core, struct generation *generation, guint count) {
    struct write_wait *wait = &generation->write_wait;
    for (; wait->nodes_asked < MIN(count, generation->nodes->len); wait->nodes_asked++) {
        struct node *node = generation->nodes->pdata[wait->nodes_asked];
        if (node->state == NODE_RUNNING)
            node_ask_of_writes(core, node);
    }
}

/* Whether all ranks are at work or have finished, so that a save can still come to an end. */
static bool is_undisturbed(const struct job *job, int *ret_finished) {
    *ret_finished = 0;
    FOR_EACH (struct node, node, job->generation.nodes) {
        const struct rank_summary *ranks = &node->summary;
        if (ranks->running + ranks->finished < node->size || node_evidence(node) != EVIDENCE_NONE ||
            (node->state == NODE_RUNNING ? node->allocation->host->link != LINK_UP
                                         : ranks->running > 0))
            return false;
        *ret_finished += ranks->finished;
    }
    return !job->outcome && *ret_finished < job->generation.world_size;
}

/* Half of the time to a host's deadline is left for the notice. */
static int64_t wait_end(const struct job *job) {
    int64_t began_ms = job->generation.write_wait.began_ms;
    int64_t left_ms = generation_deadline(&job->generation) - began_ms;
    return began_ms + MIN(job->policy.grace_ms, left_ms / 2);
}

/* Ranks that recover in place have been invited, and leave at a step of their own choice. */
bool write_wait_begin(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    struct write_wait *wait = &generation->write_wait;
    *wait = (struct write_wait){.began_ms = core->now_ms};
    if (job->is_in_place || generation->is_wrong_size ||
        !is_undisturbed(job, &wait->ranks_finished) || wait_end(job) <= core->now_ms)
        return false;
    wait->serial = ++core->serial;
    ask(core, generation, NODES_ASKED_FIRST);
    return true;
}

bool write_wait_goes_on(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    const struct write_wait *wait = &generation->write_wait;
    int finished;
    if (!is_undisturbed(job, &finished) || core_due(core, wait_end(job)))
        return false;
    bool is_writing = false, is_unanswered = false;
    for (guint i = 0; i < wait->nodes_asked; i++) {
        const struct node *node = generation->nodes->pdata[i];
        if (node->state != NODE_RUNNING || node->query_serial == wait->serial)
            continue;
        is_unanswered = true;
        is_writing |= node->rejoining_ms >= wait->began_ms;
    }
    if (is_writing) {
        generation->stop_began_ms = core->now_ms;
        ask(core, generation, G_MAXUINT);
    }
    /* Once a rank has finished the rest are about to, and the job need not run again. */
    return is_writing || finished > wait->ranks_finished ||
           (is_unanswered && !core_due(core, generation->stop_began_ms + ANSWER_WAIT_MS));
}
