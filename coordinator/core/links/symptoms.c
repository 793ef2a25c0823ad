#include "coordinator/core/links/symptoms.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/pace.h"

#define LOOK_INTERVAL_MS (10 * SECOND_MS)

static bool spans_machines(const struct generation *generation) {
    const struct node *first = generation->nodes->pdata[0];
    FOR_EACH (struct node, node, generation->nodes)
        if (!g_str_equal(node->address, first->address))
            return true;
    return false;
}

/* A straggler does not wait. */
static bool all_ranks_wait(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes)
        for (int i = 0; i < node->size; i++)
            if (!node->paces || node->paces[i].wait_share <= 0.5)
                return false;
    return true;
}

bool symptoms_show_new_stall(struct job *job) {
    const struct stall *stall = &job->generation.stall;
    if (job->phase != PHASE_RUNNING || stall->is_of_stop ||
        stall->found_ms <= job->links.symptoms.stall_ms)
        return false;
    job->links.symptoms.stall_ms = stall->found_ms;
    return true;
}

bool symptoms_are_new(struct core *core, struct job *job) {
    const struct generation *generation = &job->generation;
    struct link_symptoms *seen = &job->links.symptoms;
    if (job->phase != PHASE_RUNNING || !spans_machines(generation))
        return false;
    if (seen->started_ms != generation->started_ms)
        *seen = (struct link_symptoms){generation->started_ms, core->now_ms + LOOK_INTERVAL_MS,
                                       seen->stall_ms};
    if (!core_due(core, seen->look_ms))
        return false;
    core_due(core, seen->look_ms = core->now_ms + LOOK_INTERVAL_MS);
    const struct node *first = generation->nodes->pdata[0];
    double rate = first->paces ? first->paces->steps_per_second : 0;
    if (rate <= 0)
        return false;
    bool has_halved = rate < seen->best_rate / 2;
    bool begins_to_wait = !seen->has_waited && all_ranks_wait(generation);
    seen->best_rate = has_halved ? rate : MAX(seen->best_rate, rate);
    seen->has_waited |= begins_to_wait;
    return has_halved || begins_to_wait;
}

bool symptoms_show_steps(const struct job *job, int64_t since_ms) {
    FOR_EACH (struct node, node, job->generation.nodes)
        if (!node->paces || node->paces->steps == 0 || node->paces->last_step_ms <= since_ms)
            return false;
    return true;
}
