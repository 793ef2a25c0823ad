#include "coordinator/core/durability.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/admission.h"
#include "coordinator/core/model/host.h"

static struct changes changes_new(void) {
    return (struct changes){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                            g_array_new(FALSE, FALSE, sizeof(struct job_name))};
}

static void changes_clear(struct changes *changes) {
    g_hash_table_unref(changes->hosts);
    g_array_unref(changes->jobs);
}

static guint hash_receiver(const void *self) {
    const struct action *action = self;
    return g_direct_hash(action->connection) ^ (guint)action->job;
}

static gboolean have_same_receiver(const void *a, const void *b) {
    const struct action *first = a, *second = b;
    return first->connection == second->connection && first->job == second->job;
}

void durability_init(struct core *core) {
    core->unsaved = changes_new();
    core->saving = changes_new();
    core->last_held = g_hash_table_new(hash_receiver, have_same_receiver);
}

void durability_clear(struct core *core) {
    changes_clear(&core->unsaved);
    changes_clear(&core->saving);
    g_hash_table_unref(core->last_held);
    actions_clear(&core->held);
    actions_clear(&core->released);
    g_free(core->commit_failure);
}

enum commit_need core_commit_need(const struct core *core) {
    if (core->commits_wanted > core->commits_begun || core->pending->len > 0)
        return COMMIT_NOW;
    bool has_changes = g_hash_table_size(core->unsaved.hosts) > 0 || core->unsaved.jobs->len > 0;
    return has_changes ? COMMIT_SOON : COMMIT_NOT_NEEDED;
}

uint64_t core_request_commit(struct core *core) {
    return core->commits_wanted = core->commits_begun + 1;
}

/* It was stopped before its start went out. After a crash its number would be used again. */
static bool announces_unsaved_generation(const struct core *core, const struct action *action) {
    if (action->kind != ACTION_EVENT ||
        (action->event != EVENT_STARTED && action->event != EVENT_RESET))
        return false;
    const struct job *job = core_find_job(core, action->job);
    return job && job->saved.generation < action->generation;
}

static bool depends_on_journal(const struct core *core, const struct action *action) {
    return action->kind == ACTION_START || action->kind == ACTION_RELEASE ||
           action->kind == ACTION_JOB_DONE || announces_unsaved_generation(core, action) ||
           (action->kind == ACTION_ASK_HEARTBEAT && action->job) ||
           (action->kind == ACTION_EVENT && event_ends_job(action->event));
}

/* Whether the job has neither begun nor stopped a generation since, nor ended. */
static bool is_up_to_date(struct job_stage stage, const struct job *job) {
    bool has_stopped = stage.phase == PHASE_RUNNING && job->phase != PHASE_RUNNING;
    return !has_stopped && stage.generation == job->generation.number &&
           stage.outcome == job->outcome;
}

/* The number of the commit that the action itself depends on, or 0. */
static uint64_t commit_for(struct core *core, const struct action *action) {
    struct job *job = depends_on_journal(core, action) ? core_find_job(core, action->job) : NULL;
    if (!job || is_up_to_date(job->saved, job))
        return 0;
    if (job->is_being_saved && is_up_to_date(job->saving, job))
        return core->commit_failure ? 0 : core->commits_begun;
    core_mark_job_unsaved(core, job);
    return core->commit_failure ? 0 : core_request_commit(core);
}

/* The wait for a job's last output counts from when its agents are really told to release it. */
static void note_release(struct core *core, const struct action *action, int64_t sent_ms) {
    struct job *job = action->kind == ACTION_RELEASE ? core_find_job(core, action->job) : NULL;
    if (!job)
        return;
    job->release_sent_ms = sent_ms;
    core_request_round(core);
}

bool durability_hold(struct core *core, struct action *action) {
    /* Nothing is left of such a job for an earlier action to be about. */
    if (action->removed)
        return false;
    const struct action *ahead =
        core->held.length > 0 ? g_hash_table_lookup(core->last_held, action) : NULL;
    uint64_t commit = commit_for(core, action);
    action->awaited_commit = MAX(commit, ahead ? ahead->awaited_commit : 0);
    if (!action->awaited_commit)
        return false;
    g_queue_push_tail_link(&core->held, &action->list_link);
    g_hash_table_add(core->last_held, action);
    note_release(core, action, NEVER);
    return true;
}

static void release_actions(struct core *core, uint64_t last_commit) {
    for (GList *at = core->held.head, *next; at; at = next) {
        struct action *action = at->data;
        next = at->next;
        if (action->awaited_commit > last_commit)
            continue;
        if (g_hash_table_lookup(core->last_held, action) == action)
            g_hash_table_remove(core->last_held, action);
        g_queue_unlink(&core->held, at);
        g_queue_push_tail_link(&core->released, at);
        note_release(core, action, core->now_ms);
    }
}

static struct job *find_changed_job(const struct core *core, struct job_name name) {
    struct job *job = g_hash_table_lookup(core->jobs, &name.key);
    return job && job->id == name.id ? job : NULL;
}

const struct job *core_find_changed_job(const struct core *core, struct job_name name) {
    return find_changed_job(core, name);
}

/* A job that is giving up slots goes with any that takes them, or both might be found on them. */
static void mark_jobs_in_transition(struct core *core) {
    FOR_EACH (struct job, job, core->active) {
        if (job->phase == PHASE_WAITING && job->generation.number < 0)
            continue;
        if (job_is_stopping(job) || job->phase != job->saved.phase ||
            job->generation.number != job->saved.generation)
            core_mark_job_unsaved(core, job);
    }
}

const struct changes *core_begin_commit(struct core *core) {
    g_assert(core->commits_begun == core->commits_ended);
    core->commits_begun++;
    mark_jobs_in_transition(core);
    struct changes none = core->saving;
    core->saving = core->unsaved;
    core->unsaved = none;
    for (guint i = 0; i < core->saving.jobs->len; i++) {
        struct job *job =
            find_changed_job(core, g_array_index(core->saving.jobs, struct job_name, i));
        if (!job)
            continue;
        job->is_unsaved = false;
        job->is_being_saved = true;
        job->saving = job_stage(job);
    }
    return &core->saving;
}

static void note_job_saved(struct core *core, struct job_name name) {
    struct job *job = find_changed_job(core, name);
    if (!job)
        return;
    job->is_being_saved = false;
    job->saved = job->saving;
    job->has_unsaved_spec = false;
    if (job->is_pending)
        admission_accept_job(core, job);
}

static void note_job_not_saved(struct core *core, struct job_name name) {
    struct job *job = find_changed_job(core, name);
    if (!job) {
        g_array_append_val(core->unsaved.jobs, name);
        return;
    }
    job->is_being_saved = false;
    core_mark_job_unsaved(core, job);
    if (job->is_pending)
        core_reject_job(core, job->key, core->commit_failure);
}

void core_end_commit(struct core *core, const char *failure) {
    core->commits_ended++;
    /* Before anything is done that the journal lacks, so that any agent can tell the next term. */
    for (GList *at = core->up.head; at && failure && !core->commit_failure; at = at->next) {
        struct action *ask =
            action_new(ACTION_ASK_HEARTBEAT, ((struct host *)at->data)->connection);
        g_queue_push_tail_link(&core->released, &ask->list_link);
    }
    text_replace(&core->commit_failure, failure);
    release_actions(core, failure ? UINT64_MAX : core->commits_ended);
    for (guint i = 0; i < core->saving.jobs->len; i++)
        (failure ? note_job_not_saved
                 : note_job_saved)(core, g_array_index(core->saving.jobs, struct job_name, i));
    GHashTableIter hosts;
    g_hash_table_iter_init(&hosts, core->saving.hosts);
    for (void *key; failure && g_hash_table_iter_next(&hosts, &key, NULL);)
        g_hash_table_add(core->unsaved.hosts, g_strdup(key));
    g_hash_table_remove_all(core->saving.hosts);
    g_array_set_size(core->saving.jobs, 0);
}
