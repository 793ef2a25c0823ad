#include "coordinator/core/restart.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/lifecycle/stopping.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/snapshot.h"

/* Agents hear of a position only with their next heartbeat, so the last few may be unknown. */
#define UNHEARD_POSITIONS 1000
#define CLOCK_TOLERANCE_MS MINUTE_MS

/* Returns false if it was already. */
static bool settle(struct core *core, uint64_t key) {
    return g_hash_table_add(core->recovery.settled_jobs, g_memdup2(&key, sizeof key));
}

static void note_restored(struct core *core, const struct job *job) {
    core->recovery.restored_job_id = MAX(core->recovery.restored_job_id, job->id);
    settle(core, job->key);
}

void core_restore_position(struct core *core, uint64_t journal, uint64_t position,
                           unsigned last_job_id, int64_t epoch_ms) {
    core->recovery.epoch_ms = epoch_ms;
    core->recovery.journal = journal ?: core->settings.term;
    core->recovery.first_position = core->recovery.restored_position = position;
    core->recovery.restored_job_id = last_job_id;
    core_skip_job_ids(core, last_job_id);
    FOR_EACH (struct job, job, core->active) {
        note_restored(core, job);
        job->recovery.is_unconfirmed = job->recovery.has_unchecked_moments = true;
        if (!job->recovery.is_in_doubt)
            job->recovery.position = position;
    }
    for (GList *at = core->history.head; at; at = at->next)
        note_restored(core, at->data);
    core->recovery.arrivals_end_ms = core->now_ms + core->settings.host_timeout_ms;
    if (core->active->len > 0)
        core->timeouts_resume_ms = core->recovery.arrivals_end_ms;
}

void core_elected(struct core *core, const char *address) {
    core_add_event(core, NULL, EVENT_ELECTED, "the coordinator at %s leads", address);
}

void core_clock_was_set(struct core *core) {
    FOR_EACH (struct job, job, core->active)
        core_mark_job_unsaved(core, job);
    FOR_EACH_HOST (host, core)
        if (host->drain)
            core_mark_host_unsaved(core, host);
}

bool core_may_recall(const struct core *core, uint64_t key) {
    return key && core->settings.term && !g_hash_table_contains(core->jobs, &key) &&
           core->now_ms < core->recovery.arrivals_end_ms;
}

static bool has_future_moments(const struct core *core) {
    FOR_EACH (struct job, job, core->active) {
        int64_t latest_ms =
            MAX(job->submitted_ms, MAX(job->generation.started_ms, job->last_failure.at_ms));
        if (job->recovery.has_unchecked_moments && latest_ms > core->now_ms)
            return true;
    }
    return false;
}

/* A host's wall clock may be as wrong as ours, or be the wrong one. Its word must end no job. */
static bool shows_a_jump(const struct core *core, int64_t lead_ms) {
    return lead_ms >= CLOCK_TOLERANCE_MS ||
           (lead_ms <= -CLOCK_TOLERANCE_MS && has_future_moments(core));
}

/* The journal has wall times. An agent that has kept the journal's clock going knows how long we
 * were really away. */
static void check_clock(struct core *core, const struct host_hello *hello) {
    const struct host *host = core_find_host(core, hello->name);
    bool was_in_touch =
        (host && host->awaits_reconnect &&
         (host->incarnation == hello->incarnation || hello->clock_is_rough)) ||
        (hello->clock_lead_ms && hello->mark.position >= core->recovery.restored_position);
    if (core->recovery.has_checked_clock || !was_in_touch ||
        (hello->clock_is_rough && !shows_a_jump(core, hello->clock_lead_ms)))
        return;
    core->recovery.has_checked_clock = true;
    core_request_round(core);
    if (ABS(hello->clock_lead_ms) < CLOCK_TOLERANCE_MS)
        return;
    core_add_event(core, NULL, EVENT_CLOCK_CHANGED,
                   "according to host %s, this machine's clock has jumped %s by %s since the last "
                   "coordinator ran; limits and cooldowns go by the time that has really passed",
                   hello->name, hello->clock_lead_ms > 0 ? "ahead" : "back",
                   duration_format(ABS(hello->clock_lead_ms)).text);
    core_shift_restored(core, hello->clock_lead_ms);
    core->recovery.epoch_ms -= hello->clock_lead_ms;
    core_clock_was_set(core);
}

static void note_journal_is_behind(struct core *core, const struct host_hello *hello) {
    struct recovery *recovery = &core->recovery;
    if (recovery->first_position == recovery->restored_position) {
        core_add_event(core, NULL, EVENT_JOURNAL_BEHIND,
                       "host %s knows more than the journal, which was lost, put back from a copy, "
                       "or could not be written; jobs are taken as agents report them",
                       hello->name);
        recovery->arrivals_end_ms = core->now_ms + core->settings.host_timeout_ms;
        FOR_EACH (struct job, job, core->active) {
            job->recovery.is_in_doubt = job->recovery.is_unconfirmed;
            core_mark_job_unsaved(core, job);
        }
    }
    recovery->first_position =
        MAX(recovery->first_position,
            MAX(hello->mark.position, recovery->restored_position) + UNHEARD_POSITIONS);
    core_request_round(core);
}

/* Job ids tell only if the agent has them from this journal, as far as it has come. */
static bool journal_has_seen(const struct core *core, const struct host_hello *hello, unsigned id) {
    const struct recovery *recovery = &core->recovery;
    return id <= recovery->restored_job_id && hello->mark.journal == recovery->journal &&
           hello->mark.position <= recovery->restored_position;
}

/* A job that the journal has seen and no longer has, has ended. */
static bool is_news(struct core *core, const struct host_hello *hello, struct job_name name) {
    return !journal_has_seen(core, hello, name.id) &&
           !g_hash_table_contains(core->jobs, &name.key) && settle(core, name.key);
}

static void take_start(struct core *core, const struct host_hello *hello, struct job_name name,
                       int generation) {
    struct job *job = core_find_job(core, name.key);
    if (job ? job->generation.number >= generation || job->outcome
            : journal_has_seen(core, hello, name.id))
        return;
    note_journal_is_behind(core, hello);
    if (job)
        job->least_generation = MAX(job->least_generation, generation + 1);
    g_hash_table_add(core->recovery.started_jobs, g_memdup2(&name.key, sizeof name.key));
}

static void take_outcome(struct core *core, const struct host_hello *hello,
                         const struct job_end *end) {
    struct job *job = core_find_job(core, end->name.key);
    if (!end->outcome) {
        take_start(core, hello, end->name, end->generation);
    } else if (job && !job->outcome) {
        /* A stop waits for no commit, so this alone does not put other jobs in doubt. */
        job_conclude(core, job, end->outcome, end->exit_code, "%s", end->detail);
        core_mark_job_unsaved(core, job);
        stop_for_outcome(core, job);
    } else if (!job) {
        settle(core, end->name.key);
        core_skip_job_ids(core, end->name.id);
    }
}

static bool is_taken(const struct core *core, unsigned id) {
    GHashTableIter all;
    g_hash_table_iter_init(&all, core->jobs);
    for (void *job; g_hash_table_iter_next(&all, NULL, &job);)
        if (((struct job *)job)->id == id)
            return true;
    return false;
}

static struct job *recall_job(struct core *core, const struct host_hello *hello,
                              const struct job_memory *memory) {
    struct job_name name = memory->name;
    if (is_taken(core, name.id))
        name.id = core->last_job_id + 1;
    struct job *job = job_add(core, name, &memory->policy);
    job_activate(core, job);
    job->recovery = (struct job_recovery){true, true, .position = hello->mark.position};
    core_add_action(core, ACTION_JOB_RECALLED, NULL, job)->spec = g_bytes_ref(memory->spec);
    core_add_event(core, job, EVENT_ADOPTED,
                   "host %s has it as job %u, and the journal had no record of it", hello->name,
                   memory->name.id);
    return job;
}

/* The agent may have the clock of a later journal, which shows no jump since this one's. */
static void take_age(struct core *core, struct job *job, const struct node_memory *node) {
    if (job->recovery.is_in_doubt && core->recovery.has_checked_clock && node && node->progress)
        job->started_ms = core->now_ms - node->age_ms - node->progress->age_ms;
}

static void take_job(struct core *core, const struct host_hello *hello,
                     const struct job_report *report) {
    const struct job_memory *memory = report->memory;
    struct job *job = core_find_job(core, report->job);
    if (!job && memory && memory->spec && is_news(core, hello, memory->name)) {
        note_journal_is_behind(core, hello);
        job = recall_job(core, hello, memory);
    }
    if (job && report->generation > job->generation.number)
        note_journal_is_behind(core, hello);
    if (job && memory && report->generation == job->generation.number)
        take_age(core, job, memory->node);
    if (job)
        job->least_generation = MAX(job->least_generation, report->generation + 1);
}

void restart_take_hello(struct core *core, const struct host_hello *hello) {
    if (!core->settings.term || hello->mark.term == core->settings.term)
        return;
    check_clock(core, hello);
    if (hello->mark.position > core->recovery.restored_position)
        note_journal_is_behind(core, hello);
    /* Jobs first: one whose ranks are stopping for its outcome is adopted, so that they can save.
     */
    for (size_t i = 0; i < hello->job_count; i++)
        take_job(core, hello, &hello->jobs[i]);
    for (size_t i = 0; i < hello->end_count; i++)
        take_outcome(core, hello, &hello->ends[i]);
}
