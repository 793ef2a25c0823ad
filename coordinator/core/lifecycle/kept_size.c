#include "coordinator/core/lifecycle/kept_size.h"

#include "common/text.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/stopping.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

static void refuse(struct core *core, struct job *job, int ranks, const char *obstacle) {
    job_conclude(core, job, OUTCOME_FAILED, 1,
                 "its state can only go on at %d rank%s, and %s; give it that size", ranks,
                 plural(ranks), obstacle);
    stop_for_outcome(core, job);
}

void kept_size_take_report(struct core *core, struct job *job, const struct job_report *report) {
    struct generation *generation = &job->generation;
    int ranks = report->kept_size, world = generation->world_size;
    if (ranks == 0 || report->generation != generation->number || world == 0 || job->outcome ||
        generation->is_wrong_size || (job->kept_ranks && ranks == world))
        return;
    int64_t hosts = ((int64_t)ranks * generation->nodes->len + world - 1) / world;
    int units = job->policy.whole_hosts ? (int)hosts : ranks;
    if (ranks == job->kept_ranks) {
        refuse(core, job, ranks, "its hosts have another number of slots");
    } else if (!policy_allows_size(&job->policy, units)) {
        g_autofree char *range = explain_range(&job->policy);
        g_autofree char *obstacle = g_strconcat("it was asked to have ", range, NULL);
        refuse(core, job, ranks, obstacle);
    } else {
        job->kept_ranks = ranks;
        job->kept_units = units;
        generation->is_wrong_size = ranks != world;
        if (job->policy.min < job->policy.max)
            core_add_event(core, job, EVENT_SIZE_KEPT,
                           "keeps a size of %d rank%s, since its state cannot be redistributed",
                           ranks, plural(ranks));
        core_reallocate(core);
    }
}
