/* The round of decisions, the time, and the queue of actions. */
#include "coordinator/core/internal.h"

#define HISTORY_JOBS 1000
/* Being this late for our own timer means that we, not the hosts, were away. */
#define STALL_MS 500

int compare_naturally(const void *a, const void *b, void *unused) {
    return strverscmp(a, b);
}

struct core *core_new(const struct core_settings *settings, int64_t now_ms) {
    struct core *core = g_new0(struct core, 1);
    core->settings = *settings;
    core->random = g_rand_new_with_seed(settings->seed);
    /* Agents may still answer with the serials of an earlier coordinator. */
    core->serial = g_rand_int(core->random) / 2;
    core->now_ms = now_ms;
    core->wake_ms = core->jobs_wake_ms = NEVER;
    core->hosts = g_tree_new_full(compare_naturally, NULL, NULL, host_release);
    core->jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, job_free);
    core->active = g_ptr_array_new();
    return core;
}

void core_free(struct core *core) {
    if (!core)
        return;
    for (struct action *action; (action = core_next_action(core));)
        action_free(action);
    g_queue_clear(&core->history);
    g_ptr_array_unref(core->active);
    g_hash_table_unref(core->jobs);
    g_tree_unref(core->hosts);
    g_clear_pointer(&core->listing, g_tree_unref);
    g_clear_pointer(&core->listing_by_short_name, g_tree_unref);
    g_rand_free(core->random);
    g_free(core);
}

void core_set_time(struct core *core, int64_t now_ms) {
    if (now_ms > core->wake_ms + STALL_MS) {
        core->patient_until_ms = now_ms + core->settings.host_timeout_ms;
        core->wake_ms = NEVER;
        if (core_is_regrouping(core))
            core_reallocate(core);
    }
    core->now_ms = now_ms;
}

bool core_due(struct core *core, int64_t moment_ms) {
    if (core->now_ms >= moment_ms)
        return true;
    core->jobs_wake_ms = MIN(core->jobs_wake_ms, moment_ms);
    return false;
}

void core_reconsider(struct core *core) {
    core->jobs_are_stale = true;
}

void core_reallocate(struct core *core) {
    core->jobs_are_stale = core->grants_are_stale = true;
}

static void retire_done_jobs(struct core *core) {
    for (guint i = 0; i < core->active->len;) {
        const struct job *job = core->active->pdata[i];
        if (job->phase == PHASE_DONE)
            g_queue_push_tail(&core->history, g_ptr_array_remove_index(core->active, i));
        else
            i++;
    }
    while (core->history.length > HISTORY_JOBS) {
        struct job *oldest = g_queue_pop_head(&core->history);
        core_act(core, ACTION_JOB_EXPIRED, NULL, oldest);
        g_hash_table_remove(core->jobs, &oldest->key);
    }
}

int64_t core_advance(struct core *core) {
    int64_t hosts_wake_ms = hosts_expire(core);
    if (core->now_ms >= core->jobs_wake_ms)
        core_reconsider(core);
    while (core->jobs_are_stale) {
        core->jobs_are_stale = false;
        core->jobs_wake_ms = NEVER;
        if (core->grants_are_stale)
            allocate(core);
        core->grants_are_stale = false;
        FOR_EACH (struct job, job, core->active)
            job_advance(core, job);
        retire_done_jobs(core);
    }
    return core->wake_ms = MIN(hosts_wake_ms, core->jobs_wake_ms);
}

struct action *core_act(struct core *core, enum action_kind kind, const struct host *host,
                        const struct job *job) {
    struct action *action = g_new0(struct action, 1);
    action->kind = kind;
    action->host = host ? g_rc_box_acquire((struct host *)host) : NULL;
    action->job = job ? job->key : 0;
    action->generation = job ? job->generation.number : 0;
    action->node.data = action;
    g_queue_push_tail_link(&core->actions, &action->node);
    return action;
}

void core_tell(struct core *core, const struct job *job, const char *event, const char *format,
               ...) {
    struct action *action = core_act(core, ACTION_EVENT, NULL, job);
    action->event = event;
    va_list args;
    va_start(args, format);
    action->text = g_strdup_vprintf(format, args);
    va_end(args);
}

struct action *core_next_action(struct core *core) {
    const GList *node = g_queue_pop_head_link(&core->actions);
    return node ? node->data : NULL;
}

void generation_free(struct generation *past) {
    generation_clear(past);
    g_free(past);
}

void action_free(struct action *action) {
    g_clear_pointer(&action->past, generation_free);
    g_clear_pointer(&action->host, host_release);
    g_free(action->text);
    g_free(action->placement.address);
    g_free(action->placement.store_address);
    g_strfreev(action->placement.store_clients);
    g_free(action->placement.gpus);
    g_clear_pointer(&action->placement.home_ranks, g_array_unref);
    g_free(action);
}

void stopwatch_run(struct stopwatch *watch, bool is_running, int64_t now_ms) {
    if (watch->is_running)
        watch->elapsed_ms += now_ms - watch->since_ms;
    watch->since_ms = now_ms;
    watch->is_running = is_running;
}

int64_t stopwatch_read(const struct stopwatch *watch, int64_t now_ms) {
    return watch->elapsed_ms + (watch->is_running ? now_ms - watch->since_ms : 0);
}

int64_t stopwatch_reaches(const struct stopwatch *watch, int64_t elapsed_ms) {
    return watch->is_running ? watch->since_ms + elapsed_ms - watch->elapsed_ms : NEVER;
}
