#include "worker/core/job/successors.h"

#include "common/each.h"

#define PAUSE_MS (2 * SECOND_MS)

static bool is_held(const struct process *process) {
    return process_is_available(process) && !process->has_begun && !process->is_discarded;
}

void successors_want(struct local_job *job, int count, int at_once) {
    job->successors.wanted = count;
    job->successors.at_once = at_once;
}

void successors_delay(struct local_job *job, int64_t now_ms) {
    job->successors.after_ms = now_ms + PAUSE_MS;
}

void successor_imports(struct process *process, bool is_importing) {
    process->is_importing = is_importing;
}

void successor_lost(struct process *process, int64_t now_ms) {
    process->is_discarded |= !process->has_begun;
    successors_delay(process->job, now_ms);
}

int successors_wanted(const struct local_job *job) {
    return job->is_released || job->spawn_error ? 0 : job->successors.wanted;
}

struct counts {
    int held, importing, warm;
};

static struct counts count(const struct local_job *job) {
    struct counts counts = {0};
    FOR_EACH (struct process, process, job->processes) {
        if (!is_held(process))
            continue;
        counts.held++;
        counts.importing += process->is_importing;
        counts.warm += process->is_early && !process->is_importing;
    }
    return counts;
}

bool successors_are_due(const struct local_job *job, int64_t now_ms) {
    if (successors_wanted(job) == 0 || now_ms < job->successors.after_ms)
        return false;
    struct counts counts = count(job);
    return counts.held < successors_wanted(job) && counts.importing < job->successors.at_once;
}

bool successors_are_warming(const struct local_job *job) {
    return successors_wanted(job) > 0 && count(job).warm < successors_wanted(job);
}

struct process *successors_find_cold(const struct local_job *job) {
    FOR_EACH (struct process, process, job->processes)
        if (successors_wanted(job) > 0 && is_held(process) && !process->is_early)
            return process;
    return NULL;
}

static int lowest_slot(const struct local_job *job, bool (*fills)(const struct process *)) {
    guint length = job->processes->len;
    g_autofree bool *is_filled = g_new0(bool, length + 1);
    FOR_EACH (struct process, process, job->processes)
        if (fills(process) && (guint)process->slot < length)
            is_filled[process->slot] = true;
    int slot = 0;
    while (is_filled[slot])
        slot++;
    return slot;
}

static bool has_begun(const struct process *process) {
    return process->has_begun;
}

int successors_missing_slot(const struct local_job *job) {
    return lowest_slot(job, is_held);
}

int successors_free_slot(const struct local_job *job) {
    return lowest_slot(job, has_begun);
}

struct process *successors_choose(const struct local_job *job) {
    int slot = successors_free_slot(job);
    struct process *last = NULL;
    FOR_EACH (struct process, process, job->processes) {
        if (!is_held(process))
            continue;
        if (process->slot == slot)
            return process;
        if (!last || process->slot > last->slot)
            last = process;
    }
    return last;
}
