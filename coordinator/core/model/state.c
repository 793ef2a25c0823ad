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
    return g_hash_table_lookup(core->jobs, &key);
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
