/* A job whose ranks say that their state cannot be shared out anew runs at that one size. */
#include "common/text.h"
#include "coordinator/core/internal.h"

bool policy_allows_size(const struct job_policy *policy, int units) {
    return units >= policy->min && units <= policy->max && units % policy->multiple_of == 0;
}

static void refuse(struct core *core, struct job *job, int ranks, const char *obstacle) {
    job_conclude(core, job, OUTCOME_FAILED, 1,
                 "its state can only go on at %d rank%s, and %s; give it that size", ranks,
                 plural(ranks), obstacle);
}

void kept_size_take_report(struct core *core, struct job *job, const struct job_report *report) {
    struct generation *generation = &job->generation;
    int ranks = report->kept_size, world = generation->world_size;
    if (ranks == 0 || report->generation != generation->number || world == 0 || job->outcome ||
        generation->is_wrong_size || (job->kept_ranks && ranks == world))
        return;
    int64_t hosts = ((int64_t)ranks * generation->members->len + world - 1) / world;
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
            core_tell(core, job, "size_kept",
                      "keeps a size of %d rank%s, since its state cannot be shared out anew", ranks,
                      plural(ranks));
        core_reallocate(core);
    }
}
