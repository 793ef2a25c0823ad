#include "coordinator/core/schedule/gpu_default.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/size.h"

/* Ranks that recover in place hold the job's state, and cannot be given a GPU afterwards. */
static bool is_open(const struct job *job) {
    return job->has_default_gpus && job->policy.gpus_per_rank < 1 && job->phase == PHASE_WAITING &&
           !job->outcome && !job->is_in_place && !job->recovery.is_being_adopted;
}

static GPtrArray *list_gpu_hosts(const struct core *core) {
    GPtrArray *hosts = g_ptr_array_new();
    FOR_EACH_HOST (host, core)
        if (host->gpu_count > 0 && host_is_connected(host))
            g_ptr_array_add(hosts, host);
    return hosts;
}

static bool has_free_gpus_for_minimum(const struct job *job, const GPtrArray *hosts) {
    g_autoptr(GHashTable) offers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH (struct host, host, hosts) {
        const struct allocation *allocation = allocation_find(job, host);
        if (!job_could_use(job, host) ||
            (allocation && (allocation->cooldown_until_ms || allocation->unreachable ||
                            allocation->spawn_error.message)))
            continue;
        char *group = job_label_group(job, host);
        int offer = GPOINTER_TO_INT(g_hash_table_lookup(offers, group)) +
                    job_units_of(job, job_room_on(job, host, OTHERS_HELD));
        g_hash_table_replace(offers, group, GINT_TO_POINTER(offer));
        if (offer >= job_min_units(job))
            return true;
    }
    return false;
}

static void choose(const struct core *core, struct job *job, const GPtrArray *gpu_hosts) {
    struct job_policy *policy = &job->policy;
    /* One that has run without GPUs is not made to wait for them. */
    if (job->generation.number >= 0) {
        policy->gpus_per_rank = 1;
        policy->gpus_per_rank = has_free_gpus_for_minimum(job, gpu_hosts);
        return;
    }
    FOR_EACH (struct host, host, gpu_hosts) {
        if (job_labels_fit(job, host)) {
            policy->gpus_per_rank = 1;
            return;
        }
    }
    FOR_EACH_HOST (host, core) {
        if (policy->gpus_per_rank == 0)
            return;
        if (host_is_connected(host) && job_labels_fit(job, host))
            policy->gpus_per_rank = 0;
    }
}

void gpu_default_choose(struct core *core) {
    g_autoptr(GPtrArray) gpu_hosts = NULL;
    FOR_EACH (struct job, job, core->active) {
        if (!is_open(job))
            continue;
        gpu_hosts = gpu_hosts ?: list_gpu_hosts(core);
        choose(core, job, gpu_hosts);
    }
}
