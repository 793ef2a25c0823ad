#include "worker/core/job/local_job.h"

#include "common/each.h"

void local_job_enter_generation(struct local_job *job, int generation, int size) {
    for (int i = 0; i < job->size; i++) {
        g_free(job->ranks[i].message);
        g_strfreev(job->ranks[i].gpus);
    }
    g_free(job->ranks);
    job->generation = generation;
    job->size = size;
    job->kept_size = 0;
    job->ranks = g_new0(struct local_rank, size);
    job->is_invited = job->is_stopping = job->keeps_ranks = false;
    job->wants_store = job->needs_notice_file = job->needs_stop_logged = false;
    job->kill_ms = job->write_kill_ms = job->rejoin_by_ms = NEVER;
}

struct local_job *local_job_new(const struct job_settings *settings, GHashTable *taken_gpus) {
    struct local_job *job = g_new(struct local_job, 1);
    *job = (struct local_job){
        *settings,
        taken_gpus,
        .granted_gpus = g_new0(char *, 1),
        .granted_homes = g_array_new(FALSE, FALSE, sizeof(int)),
        .code = settings->has_code ? CODE_MISSING : CODE_NONE,
        .gpus = g_new0(char *, 1),
        .processes = g_ptr_array_new(),
    };
    local_job_enter_generation(job, -1, 0);
    return job;
}

void local_job_free(struct local_job *job) {
    local_job_enter_generation(job, -1, 0);
    FOR_EACH (struct process, process, job->processes)
        process_free(process);
    g_ptr_array_unref(job->processes);
    g_array_unref(job->granted_homes);
    g_strfreev(job->granted_gpus);
    g_strfreev(job->gpus);
    g_free(job->spawn_error);
    g_free(job->reset_cause);
    g_free(job);
}

void process_free(struct process *process) {
    for (char **gpu = process->gpus; gpu && *gpu; gpu++)
        g_hash_table_remove(process->job->taken_gpus, *gpu);
    g_strfreev(process->gpus);
    g_free(process);
}

struct local_rank *process_rank(const struct process *process) {
    return process->local_rank >= 0 ? &process->job->ranks[process->local_rank] : NULL;
}

bool process_has_granted_gpus(const struct process *process) {
    for (char **gpu = process->gpus; gpu && *gpu; gpu++)
        if (!g_strv_contains((const char *const *)process->job->granted_gpus, *gpu))
            return false;
    return true;
}

bool process_stays(const struct process *process) {
    const struct local_job *job = process->job;
    return job->keeps_ranks && job->is_in_place && !process->is_hung &&
           (process->membership != MEMBERSHIP_ENDED || process->is_aborted);
}

bool process_is_warm(const struct process *process) {
    /* The coordinator waits for one that is stopped, and so for the program behind a wrapper. */
    if (process->is_stopped)
        return process->state != PROCESS_GONE && !process->is_killed;
    return process->state == PROCESS_RUNNING && !process->is_killed && !process->is_hung &&
           process->membership != MEMBERSHIP_NONE && process->membership != MEMBERSHIP_ENDED;
}

struct local_rank *local_job_open_rank(const struct local_job *job) {
    for (int i = 0; i < job->size && !job->is_stopping; i++)
        if (!job->ranks[i].gpus && job->ranks[i].state == LOCAL_RANK_STARTING)
            return &job->ranks[i];
    return NULL;
}

int local_job_count_assigned(const struct local_job *job) {
    int count = 0;
    FOR_EACH (struct process, process, job->processes)
        count += process->local_rank >= 0 && process->state != PROCESS_GONE;
    return count;
}

int local_job_count_warm(const struct local_job *job) {
    int count = 0;
    FOR_EACH (struct process, process, job->processes)
        count += process_is_warm(process) && process_has_granted_gpus(process);
    return count;
}

bool local_job_is_busy(const struct local_job *job) {
    return local_job_count_assigned(job) > 0 || local_job_open_rank(job);
}

static bool is_spared_for_write(const struct process *process) {
    const struct local_job *job = process->job;
    return job->write_kill_ms > job->kill_ms && process->wrote_ms >= job->writes.wanted_ms &&
           process->local_rank >= 0 && process->state != PROCESS_GONE;
}

bool local_job_awaits_rejoin(const struct local_job *job) {
    FOR_EACH (struct process, process, job->processes)
        if (!process->is_killed && ((process_is_running_rank(process) && process_stays(process)) ||
                                    is_spared_for_write(process)))
            return true;
    return job->writes.is_writing;
}

uint32_t local_job_answered_survey(const struct local_job *job) {
    return job->writes.answered && !job->writes.is_writing ? job->writes.answered
                                                           : job->watchdog.answered;
}

bool local_job_is_over(const struct local_job *job) {
    return job->is_released && job->processes->len == 0;
}

/* Survivors hold GPUs that need not be the first of the grant, so newcomers choose from all. But a
 * generation keeps its local ranks, and their GPUs, after the grant has shrunk. */
bool local_job_uses_grant(const struct local_job *job) {
    return job->is_in_place &&
           (job->wanted >= job->size || job->is_stopping || !local_job_is_busy(job));
}

char **local_job_gpus(const struct local_job *job) {
    return local_job_uses_grant(job) ? job->granted_gpus : job->gpus;
}

char **local_job_other_gpus(const struct local_job *job, const struct local_rank *rank) {
    size_t each = rank->gpus ? g_strv_length(rank->gpus) : 0;
    size_t first = (rank - job->ranks) * each, named = g_strv_length(job->gpus);
    for (size_t i = 0; i < each; i++)
        if (first + i >= named || !g_str_equal(rank->gpus[i], job->gpus[first + i]))
            return rank->gpus;
    return NULL;
}
