#include "coordinator/core/model/state.h"

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"

int compare_naturally(const void *a, const void *b, void *unused) {
    return strverscmp(a, b);
}

struct host *core_find_host(const struct core *core, const char *name) {
    g_autofree char *key = g_ascii_strdown(name, -1);
    return g_tree_lookup(core->hosts, key);
}

struct job *core_find_job(const struct core *core, uint64_t key) {
    struct job *job = g_hash_table_lookup(core->jobs, &key);
    return job && !job->is_pending ? job : NULL;
}

struct job *core_find_pending_job(const struct core *core, uint64_t key) {
    struct job *job = g_hash_table_lookup(core->jobs, &key);
    return job && job->is_pending ? job : NULL;
}

void core_mark_host_unsaved(struct core *core, const struct host *host) {
    g_hash_table_add(core->unsaved.hosts, g_strdup(host->key));
}

void core_mark_job_unsaved(struct core *core, struct job *job) {
    if (job->is_unsaved)
        return;
    job->is_unsaved = true;
    struct job_name name = {job->key, job->id};
    g_array_append_val(core->unsaved.jobs, name);
}

bool core_due(struct core *core, int64_t moment_ms) {
    if (core->now_ms >= moment_ms)
        return true;
    core->jobs_wake_ms = MIN(core->jobs_wake_ms, moment_ms);
    return false;
}

void core_request_round(struct core *core) {
    core->jobs_are_stale = true;
}

void core_reallocate(struct core *core) {
    core->jobs_are_stale = core->grants_are_stale = true;
}

bool core_awaits_reconnects(const struct core *core) {
    return core->closed.length > 0 && core->now_ms < core->timeouts_resume_ms;
}

struct journal_mark core_mark(const struct core *core) {
    return (struct journal_mark){core->settings.term,
                                 core->recovery.first_position + core->commits_ended,
                                 core->recovery.journal};
}
