/* The whole pool in a few numbers. */
#include "coordinator/http/internal.h"

const char *const host_states[] = {"ready",    "draining", "drained", "unhealthy",
                                   "unlisted", "absent",   "lost",    NULL};
const char *const job_states[] = {"queued", "waiting",   "running", "succeeded",
                                  "failed", "cancelled", NULL};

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

static void count_host(struct tally *tally, const struct host *host) {
    const char *state = host_state_name(host);
    counts_add(tally->hosts, state, 1);
    if (g_str_equal(state, "lost") || g_str_equal(state, "absent"))
        return;
    int used = host_slots_used(host);
    tally->slots += MAX(g_str_equal(state, "ready") ? host_slots(host) : 0, used);
    tally->slots_used += used;
    for (size_t i = 0; i < host->gpu_count; i++) {
        tally->gpus++;
        tally->faulty_gpus += host->gpus[i].fault != NULL;
        tally->gpu_memory_total += (int64_t)host->gpus[i].memory_total;
        tally->gpu_memory_free += (int64_t)host->gpus[i].memory_free;
    }
}

struct tally tally_take(const struct coordinator *coordinator) {
    struct tally tally = {zero_counts(host_states), zero_counts(job_states)};
    FOR_EACH_HOST (host, coordinator->core)
        count_host(&tally, host);
    g_autoptr(GPtrArray) absent = listing_without_agents(coordinator->core, false);
    counts_add(tally.hosts, "absent", absent->len);
    FOR_EACH (struct job, job, coordinator->core->active)
        counts_add(tally.jobs, job_state_name(job), 1);
    for (const GList *node = coordinator->core->history.head; node; node = node->next)
        counts_add(tally.jobs, job_state_name(node->data), 1);
    return tally;
}

void tally_clear(struct tally *tally) {
    g_tree_unref(tally->hosts);
    g_tree_unref(tally->jobs);
}
