#include "coordinator/core/schedule/fit.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"

static const char *label_value(const struct host *host, const char *key) {
    return g_environ_getenv(host->labels, key);
}

bool job_labels_fit(const struct job *job, const struct host *host) {
    for (char **label = job->policy.required_labels; *label; label++)
        if (!g_strv_contains((const char *const *)host->labels, *label))
            return false;
    for (char **key = job->policy.same_labels; *key; key++)
        if (!label_value(host, *key))
            return false;
    return host->dedicated.job == job_dedication(job);
}

char *job_label_group(const struct job *job, const struct host *host) {
    GString *group = g_string_new(NULL);
    for (char **key = job->policy.same_labels; *key; key++)
        g_string_append_printf(group, "%s\n", label_value(host, *key));
    return g_string_free(group, FALSE);
}

int job_room_on(const struct job *job, const struct host *host, enum others others) {
    int cpus = host->cpus, gpus = host_healthy_gpus(host), ranks = host->slot_cap;
    FOR_EACH (struct allocation, other, host->allocations) {
        if (other->job == job || others == OTHERS_IGNORED)
            continue;
        const struct job_policy *policy = &other->job->policy;
        const struct node *node = others == OTHERS_HELD ? allocation_busy_node(other) : NULL;
        int slots = MAX(other->granted, node ? node->size : 0);
        if (slots > 0 && (policy->whole_hosts || job->policy.whole_hosts))
            return 0;
        ranks -= slots;
        cpus -= slots * policy->cpus_per_rank;
        gpus -=
            MAX(other->granted * policy->gpus_per_rank, node ? allocation_healthy_gpus(other) : 0);
    }
    ranks = MIN(ranks, cpus / job->policy.cpus_per_rank);
    if (job->policy.gpus_per_rank > 0)
        ranks = MIN(ranks, gpus / job->policy.gpus_per_rank);
    return MAX(ranks, 0);
}

bool job_could_use(const struct job *job, const struct host *host) {
    return host_takes_work(host) && job_labels_fit(job, host) &&
           job_room_on(job, host, OTHERS_IGNORED) > 0;
}
