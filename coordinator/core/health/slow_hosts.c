#include "coordinator/core/health/slow_hosts.h"

#include "coordinator/core/model/job.h"

void slow_host_replace(struct core *core, struct allocation *allocation, const char *why) {
    if (!allocation->job->policy.replaces_stragglers || allocation->slowness)
        return;
    allocation->slowness = g_strdup(why);
    core_mark_job_unsaved(core, allocation->job);
    core_reallocate(core);
}

void slow_host_clear(struct core *core, struct allocation *allocation) {
    if (!allocation->slowness)
        return;
    g_clear_pointer(&allocation->slowness, g_free);
    allocation->had_straggler = false;
    core_mark_job_unsaved(core, allocation->job);
    core_reallocate(core);
}
