#include "coordinator/core/links/partners.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/schedule/fit.h"

#define LEAST_HOSTS 3
#define RETEST_PARTNERS 4

static bool has_failed(const struct allocation *allocation) {
    return allocation && (allocation->unreachable || allocation->slow_link);
}

static void add_once(GPtrArray *hosts, struct host *host) {
    if (host && host->link == LINK_UP && !g_ptr_array_find(hosts, host, NULL))
        g_ptr_array_add(hosts, host);
}

static void add_others(const struct core *core, const struct job *job, GPtrArray *hosts) {
    if (hosts->len == 0 || hosts->len >= LEAST_HOSTS)
        return;
    g_autofree char *own_group = job_label_group(job, hosts->pdata[0]);
    FOR_EACH_HOST (host, core) {
        g_autofree char *group = job_could_use(job, host) ? job_label_group(job, host) : NULL;
        if (g_strcmp0(group, own_group) == 0)
            add_once(hosts, host);
        if (hosts->len == LEAST_HOSTS)
            return;
    }
}

GPtrArray *partners_choose(const struct core *core, const struct job *job, bool is_retest) {
    GPtrArray *hosts = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (has_failed(allocation) && allocation->host->link == LINK_UP)
            g_ptr_array_add(hosts, allocation->host);
    guint failed = hosts->len;
    if (is_retest && failed == 0)
        return hosts;
    guint most = is_retest ? failed + MAX(failed + 1, RETEST_PARTNERS) : G_MAXUINT;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (hosts->len < most && !has_failed(allocation) && allocation->host->link == LINK_UP &&
            (allocation->node || allocation->granted > 0))
            g_ptr_array_add(hosts, allocation->host);
    /* The fault may lie between just those two. */
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (is_retest && allocation->unreachable && allocation->unreachable_peer)
            add_once(hosts, core_find_host(core, allocation->unreachable_peer));
    add_others(core, job, hosts);
    return hosts;
}

bool partners_have_links(const struct job *job, const GPtrArray *hosts) {
    bool has_several = false, has_sound = false;
    FOR_EACH (struct host, host, hosts) {
        const struct allocation *allocation = allocation_find(job, host);
        has_several |= !g_str_equal(host->address, ((struct host *)hosts->pdata[0])->address);
        has_sound |= !allocation || !allocation->unreachable;
    }
    return has_several && has_sound;
}
