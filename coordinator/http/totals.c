#include "coordinator/http/totals.h"

#include "coordinator/api/states.h"
#include "coordinator/core/core.h"

static int compare_names(const void *a, const void *b, void *unused) {
    return strcmp(a, b);
}

GTree *counts_new(void) {
    return g_tree_new_full(compare_names, NULL, g_free, g_free);
}

void counts_add(GTree *counts, const char *name, size_t amount) {
    size_t *count = g_tree_lookup(counts, name);
    if (count)
        *count += amount;
    else
        g_tree_insert(counts, g_strdup(name), g_memdup2(&amount, sizeof amount));
}

static GTree *zero_counts(const char *const *names) {
    GTree *counts = counts_new();
    for (; *names; names++)
        counts_add(counts, *names, 0);
    return counts;
}

static void count_host(struct totals *totals, const struct host *host) {
    const char *state = host_state_name(host);
    counts_add(totals->hosts, state, 1);
    if (g_str_equal(state, "lost") || g_str_equal(state, "absent"))
        return;
    int used = host_slots_used(host);
    totals->slots += MAX(g_str_equal(state, "ready") ? host_slots(host) : 0, used);
    totals->slots_used += used;
    for (size_t i = 0; i < host->gpu_count; i++) {
        totals->gpus++;
        totals->faulty_gpus += host->gpus[i].fault != NULL;
        totals->gpu_memory_total += (int64_t)host->gpus[i].memory_total;
        totals->gpu_memory_free += (int64_t)host->gpus[i].memory_free;
    }
}

struct totals totals_count(const struct core *core) {
    struct totals totals = {zero_counts(host_states), zero_counts(job_states)};
    FOR_EACH_HOST (host, core)
        count_host(&totals, host);
    g_autoptr(GPtrArray) absent = listing_without_agents(core, false);
    counts_add(totals.hosts, "absent", absent->len);
    FOR_EACH (struct job, job, core->active)
        counts_add(totals.jobs, job_state_name(job), 1);
    for (const GList *at = core->history.head; at; at = at->next)
        counts_add(totals.jobs, job_state_name(at->data), 1);
    return totals;
}

void totals_clear(struct totals *totals) {
    g_tree_unref(totals->hosts);
    g_tree_unref(totals->jobs);
}
