#include "coordinator/core/schedule/topology/domains.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/topology/packing.h"

G_STATIC_ASSERT(TOPOLOGY_LABELS_MAX <= PACKING_DEPTH_MAX);

static int depth_of(const struct job *job) {
    return (int)g_strv_length(job->policy.topology_labels);
}

static const char *label_at(const struct job *job, const struct host *host, int level) {
    const char *key = job->policy.topology_labels[level];
    const char *value = g_environ_getenv(host->labels, key);
    return value ? value - strlen(key) - 1 : NULL;
}

/* A host that lacks a label is near only those that share a later one with it. */
static const char *group_at(const struct job *job, const struct host *host, int level) {
    for (; job->policy.topology_labels[level]; level++) {
        const char *label = label_at(job, host, level);
        if (label)
            return label;
    }
    return host->key;
}

const char *domain_label(const struct job *job, const struct host *host) {
    return job_has_topology(job) ? label_at(job, host, depth_of(job) - 1) : NULL;
}

int domain_compare(const struct job *job, const struct host *first, const struct host *second) {
    int order = 0;
    for (int level = 0; order == 0 && job->policy.topology_labels[level]; level++)
        order = strverscmp(group_at(job, first, level), group_at(job, second, level));
    return order;
}

static char *name_domain(const struct job *job, const struct host *host) {
    GString *name = g_string_new(NULL);
    for (int level = 0; level < depth_of(job); level++) {
        const char *label = label_at(job, host, level);
        g_string_append_printf(name, "%s%s%s", level ? " " : "", label ? "" : "no ",
                               label ?: job->policy.topology_labels[level]);
    }
    return g_string_free(name, FALSE);
}

GPtrArray *domains_name(const struct job *job) {
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    if (!job_has_topology(job))
        return names;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH (struct node, node, job->generation.nodes) {
        g_autofree char *name = node->allocation ? name_domain(job, node->allocation->host) : NULL;
        if (name && !g_hash_table_contains(seen, name)) {
            g_hash_table_add(seen, name);
            g_ptr_array_add(names, g_steal_pointer(&name));
        }
    }
    return names;
}

static int compare_keys(const void *first, const void *second, void *job) {
    return domain_compare(job, first, second);
}

/* In which any host finds the value for its domain. */
static GTree *by_domain(const struct job *job, GDestroyNotify free_value) {
    return g_tree_new_full(compare_keys, (void *)job, NULL, free_value);
}

static bool is_in_use(const struct allocation *allocation) {
    return allocation && (allocation->node || allocation->asked > 0 || allocation->granted > 0);
}

/* For each domain that the job is still in, the hosts that it has lost there and not replaced. */
static GTree *count_gaps(const struct job *job) {
    GTree *gaps = by_domain(job, g_free);
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->node && allocation->granted > 0)
            g_tree_insert(gaps, allocation->host, g_new0(int, 1));
    FOR_EACH (struct allocation, allocation, job->allocations) {
        int *count = g_tree_lookup(gaps, allocation->host);
        if (count)
            *count += allocation->node ? allocation->granted == 0 : -is_in_use(allocation);
    }
    return gaps;
}

GPtrArray *domains_pack(const struct job *job, const GPtrArray *hosts, int wanted,
                        int (*room_on)(const struct job *, const struct host *)) {
    int depth = depth_of(job);
    struct packing *packing = packing_new(depth, g_str_hash, g_str_equal);
    g_autoptr(GTree) gaps = count_gaps(job);
    for (int own = 1; own >= 0; own--) {
        FOR_EACH (struct host, host, hosts) {
            if (is_in_use(allocation_find(job, host)) != own)
                continue;
            const void *groups[PACKING_DEPTH_MAX];
            for (int level = 0; level < depth; level++)
                groups[level] = group_at(job, host, level);
            /* A replacement from the same domain keeps the ranks in the order of the domains. */
            int room = room_on(job, host);
            int *gap = !own && room > 0 ? g_tree_lookup(gaps, host) : NULL;
            packing_add(packing, groups, host, room, own || (gap && (*gap)-- > 0));
        }
    }
    return packing_finish(packing, wanted);
}

static int one_each(const struct job *job, const struct host *host) {
    return 1;
}

GPtrArray *domains_find_spares(struct core *core, const struct job *job, int count,
                               bool (*suits)(const struct job *, const struct host *, const void *),
                               const void *context) {
    GPtrArray *spares = g_ptr_array_new();
    FOR_EACH_HOST (host, core) {
        if (count <= (job_has_topology(job) ? 0 : (int)spares->len))
            break;
        if (host_is_idle(host) && suits(job, host, context) && job_could_use(job, host))
            g_ptr_array_add(spares, host);
    }
    if ((int)spares->len <= MAX(count, 0))
        return spares;
    g_autoptr(GPtrArray) hosts = g_steal_pointer(&spares);
    int wanted = count;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (allocation->granted > 0) {
            g_ptr_array_add(hosts, allocation->host);
            wanted++;
        }
    }
    g_autoptr(GPtrArray) order = domains_pack(job, hosts, wanted, one_each);
    spares = g_ptr_array_new();
    FOR_EACH (struct host, host, order)
        if (host_is_idle(host) && (int)spares->len < count)
            g_ptr_array_add(spares, host);
    return spares;
}

static struct allocation *take_from_domain_of(GTree *waiting, const struct allocation *neighbour) {
    GQueue *queue = neighbour ? g_tree_lookup(waiting, neighbour->host) : NULL;
    return queue ? g_queue_pop_head(queue) : NULL;
}

void domains_place_newcomers(const struct job *job, GPtrArray *order, const GPtrArray *newcomers) {
    g_autoptr(GTree) waiting = by_domain(job, (GDestroyNotify)g_queue_free);
    for (guint i = 0, next = 0; i < order->len && next < newcomers->len; i++) {
        struct allocation *newcomer = newcomers->pdata[next];
        if (order->pdata[i] != newcomer)
            continue;
        GQueue *queue = g_tree_lookup(waiting, newcomer->host);
        if (!queue)
            g_tree_insert(waiting, newcomer->host, queue = g_queue_new());
        g_queue_push_tail(queue, newcomer);
        order->pdata[i] = NULL;
        next++;
    }
    /* Each run of one domain grows into the gap after it, and then into the gap before it. */
    for (guint i = 1; i < order->len; i++)
        order->pdata[i] = order->pdata[i] ?: take_from_domain_of(waiting, order->pdata[i - 1]);
    for (guint i = order->len; i-- > 1;)
        order->pdata[i - 1] = order->pdata[i - 1] ?: take_from_domain_of(waiting, order->pdata[i]);
    GTreeNode *domain = g_tree_node_first(waiting);
    for (guint i = 0; i < order->len; i++)
        while (!order->pdata[i] && !(order->pdata[i] = g_queue_pop_head(g_tree_node_value(domain))))
            domain = g_tree_node_next(domain);
}
