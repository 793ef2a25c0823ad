#include "coordinator/core/schedule/preempt.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/size.h"

struct cut {
    struct allocation *allocation;
    int granted; /* Before it. */
};

struct attempt {
    const struct job *queued;
    GHashTable *hosts; /* That it could use. */
    int lacking;       /* In its own unit. */
    GArray *cuts;
};

static int granted_slots(const struct allocation *allocation) {
    return allocation->granted;
}

static int offer_on(const struct job *job, const struct host *host) {
    return job_units_of(job, job_room_on(job, host, OTHERS_GRANTED));
}

/* Takes one unit of the allocation's job. */
static void cut_allocation(struct attempt *attempt, struct allocation *allocation) {
    struct cut cut = {allocation, allocation->granted};
    g_array_append_val(attempt->cuts, cut);
    int before = offer_on(attempt->queued, allocation->host);
    allocation->granted = allocation->job->policy.whole_hosts ? 0 : allocation->granted - 1;
    if (g_hash_table_contains(attempt->hosts, allocation->host))
        attempt->lacking -= offer_on(attempt->queued, allocation->host) - before;
}

/* From its last rank backwards, so that few ranks move. */
static void cut_job(struct attempt *attempt, const struct job *job) {
    const GPtrArray *nodes = job->generation.nodes;
    int surplus = job_units(job, granted_slots) - job_min_units(job);
    for (guint i = nodes->len; i-- > 0;) {
        struct allocation *allocation = ((struct node *)nodes->pdata[i])->allocation;
        if (!allocation || !g_hash_table_contains(attempt->hosts, allocation->host))
            continue;
        for (; allocation->granted > 0 && surplus > 0 && attempt->lacking > 0; surplus--)
            cut_allocation(attempt, allocation);
    }
}

void preempt_for(struct core *core, const struct job *queued, const GPtrArray *hosts) {
    g_autoptr(GHashTable) usable = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) cuts = g_array_new(FALSE, FALSE, sizeof(struct cut));
    struct attempt attempt = {queued, usable, job_min_units(queued), cuts};
    FOR_EACH (struct host, host, hosts) {
        g_hash_table_add(usable, host);
        attempt.lacking -= offer_on(queued, host);
    }
    for (guint i = core->active->len; i-- > 0 && attempt.lacking > 0;) {
        const struct job *job = core->active->pdata[i];
        if (job != queued && job->policy.is_preemptible &&
            job->policy.priority <= queued->policy.priority)
            cut_job(&attempt, job);
    }
    for (guint i = cuts->len; i-- > 0;) {
        const struct cut *cut = &g_array_index(cuts, struct cut, i);
        if (attempt.lacking > 0)
            cut->allocation->granted = cut->granted;
        else if (cut->allocation->job->phase == PHASE_RUNNING)
            cut->allocation->job->generation.yields_to = queued->id;
    }
}
