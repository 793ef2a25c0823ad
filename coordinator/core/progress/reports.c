#include "coordinator/core/progress/reports.h"

#include "common/duration.h"
#include "coordinator/core/health/steps/stalls.h"
#include "coordinator/core/health/steps/stragglers.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/progress/step_history.h"

#define REPORTS_PER_SECOND 1000
#define LONGEST_PERIOD_MS (10 * SECOND_MS)

int64_t core_pace_period_ms(const struct core *core) {
    int64_t period_ms = core->up.length * SECOND_MS / REPORTS_PER_SECOND;
    return CLAMP(period_ms, SECOND_MS, LONGEST_PERIOD_MS);
}

void core_pace_report(struct core *core, const struct host *host,
                      const struct pace_report *report) {
    struct job *job = core_find_job(core, report->job);
    const struct allocation *allocation = job ? allocation_find(job, host) : NULL;
    struct node *node = allocation ? allocation->node : NULL;
    if (!node || report->generation != job->generation.number ||
        report->rank_count != (size_t)node->size)
        return;
    if (!node->paces)
        node->paces = g_new0(struct pace, node->size);
    for (int i = 0; i < node->size; i++) {
        const struct rank_pace_report *rank = &report->ranks[i];
        stalls_take_pace(core, job, node->first_rank + i, &node->paces[i], &rank->pace);
        stragglers_take_samples(core, job, node->first_rank + i, rank);
        goodput_take_pace(core, job, &node->paces[i], &rank->pace);
        node->paces[i] = rank->pace;
        step_history_add(job, node->first_rank + i, rank);
    }
}
