#include "worker/core/job/assignment.h"

#include "common/each.h"

void assign_rank(struct process *process, struct local_rank *rank) {
    process->local_rank = (int)(rank - process->job->ranks);
    process->home_rank = rank->home_rank;
    process->is_invited = process->is_aborted = false;
    rank->gpus = g_strdupv(process->gpus);
    rank->pid = process->pid;
    if (process->state == PROCESS_RUNNING)
        rank->state = LOCAL_RANK_RUNNING;
}

void unassign_rank(struct process *process) {
    process->local_rank = -1;
    process->job->needs_report |= !local_job_is_busy(process->job);
}

static bool has_home(const struct process *process) {
    return process->home_rank >= 0 && process_is_wanted(process);
}

static bool is_free(const struct local_job *job, int rank, int above) {
    FOR_EACH (struct process, process, job->processes)
        if (process->home_rank == rank && has_home(process) &&
            (process->local_rank >= 0 || process_has_granted_gpus(process)))
            return false;
    return rank > above;
}

int unused_home_rank(const struct local_job *job, int above) {
    for (guint i = 0; i < job->granted_homes->len; i++)
        if (is_free(job, g_array_index(job->granted_homes, int, i), above))
            return g_array_index(job->granted_homes, int, i);
    int rank = job->spare_home;
    while (!is_free(job, rank, above))
        rank++;
    return rank;
}

static int compare_homes(const void *a, const void *b) {
    return ((const struct local_rank *)a)->home_rank - ((const struct local_rank *)b)->home_rank;
}

/* Gives the local ranks to those processes, and to ones that are yet to begin, in that order. */
static void assign_by_home_rank(struct local_job *job, const GPtrArray *processes) {
    struct local_rank *ranks = job->ranks;
    int count = 0;
    FOR_EACH (struct process, process, processes)
        ranks[count++].home_rank = process->home_rank;
    for (int last = -1; count < job->size; count++)
        last = ranks[count].home_rank = unused_home_rank(job, last);
    qsort(ranks, count, sizeof *ranks, compare_homes);
    FOR_EACH (struct process, process, processes) {
        struct local_rank *rank = ranks;
        while (rank->home_rank != process->home_rank || rank->gpus)
            rank++;
        assign_rank(process, rank);
    }
    /* Its GPUs may be granted again before it is removed, but its home rank is gone. */
    FOR_EACH (struct process, process, job->processes)
        for (int i = 0; i < count && process_is_available(process); i++)
            process->is_discarded |= process->home_rank == ranks[i].home_rank;
}

/* Survivors in their former order, then those that have joined, then those that are on the way. */
static int compare_claims(const void *a, const void *b) {
    const struct process *first = *(struct process *const *)a;
    const struct process *second = *(struct process *const *)b;
    if ((first->former_rank < 0) != (second->former_rank < 0))
        return first->former_rank < 0 ? 1 : -1;
    return first->former_rank - second->former_rank
               ?: process_is_warm(second) - process_is_warm(first);
}

/* Survivors keep their local ranks where all of them can, and newcomers fill the gaps. */
static void assign_as_before(struct local_job *job, const GPtrArray *begun, int first_rank,
                             bool serves_store) {
    for (int i = 0; i < job->size; i++)
        job->ranks[i].home_rank = first_rank + i;
    bool can_keep = true;
    int last = -1;
    FOR_EACH (struct process, process, begun) {
        can_keep &= process->former_rank < 0 ||
                    (process->former_rank > last && process->former_rank < job->size);
        last = MAX(last, process->former_rank);
    }
    FOR_EACH (struct process, process, begun) {
        bool keeps =
            can_keep && process->former_rank >= 0 && !(serves_store && process == begun->pdata[0]);
        assign_rank(process, keeps ? &job->ranks[process->former_rank] : local_job_open_rank(job));
    }
}

void assign_survivors(struct local_job *job, int first_rank, bool serves_store,
                      bool is_in_home_order) {
    g_autoptr(GPtrArray) begun = g_ptr_array_new();
    FOR_EACH (struct process, process, job->processes)
        if (process->has_begun && process_is_available(process) &&
            process_has_granted_gpus(process))
            g_ptr_array_add(begun, process);
    g_ptr_array_sort(begun, compare_claims);
    g_ptr_array_set_size(begun, MIN((int)begun->len, job->size));
    if (is_in_home_order)
        assign_by_home_rank(job, begun);
    else
        assign_as_before(job, begun, first_rank, serves_store);
    job->needs_report |= begun->len > 0;
}

void unassign_survivors(struct local_job *job) {
    FOR_EACH (struct process, process, job->processes) {
        /* One that has had notice keeps its local rank, and so the time of its kill. */
        if (job->is_in_place && process->local_rank >= 0 && !process->is_told &&
            process->state <= PROCESS_RUNNING && process->membership < MEMBERSHIP_ADMITTED) {
            process_rank(process)->state = LOCAL_RANK_NOT_SPAWNED;
            unassign_rank(process);
        }
    }
}

size_t local_job_home_ranks(const struct local_job *job, int *ret) {
    size_t count = 0;
    FOR_EACH (struct process, process, job->processes)
        if (job->keeps_home_ranks && has_home(process))
            ret[count++] = process->home_rank;
    return count;
}
