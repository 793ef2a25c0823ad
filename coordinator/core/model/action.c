#include "coordinator/core/model/action.h"

#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

struct action *action_new(enum action_kind kind, struct connection *connection) {
    struct action *action = g_new0(struct action, 1);
    action->kind = kind;
    action->list_link.data = action;
    action->is_for_agent = true;
    action->connection = connection ? g_rc_box_acquire(connection) : NULL;
    return action;
}

struct action *core_add_order(struct core *core, enum action_kind kind,
                              struct connection *connection) {
    struct action *action = action_new(kind, connection);
    g_queue_push_tail_link(&core->actions, &action->list_link);
    return action;
}

/* Whatever changes what the journal keeps of a job comes with one of these. */
static bool marks_a_change(enum action_kind kind) {
    return kind == ACTION_EVENT || kind == ACTION_STOP || kind == ACTION_INVITE ||
           kind == ACTION_JOB_DONE;
}

struct action *core_add_action(struct core *core, enum action_kind kind, const struct host *host,
                               const struct job *job) {
    struct action *action = core_add_order(core, kind, host ? host->connection : NULL);
    action->is_for_agent = host;
    if (!job)
        return action;
    action->job = job->key;
    action->generation = job->generation.number;
    if (marks_a_change(kind) && !job->is_unsaved)
        core_mark_job_unsaved(core, core_find_job(core, job->key));
    return action;
}

struct action *core_add_event(struct core *core, const struct job *job, enum event_code code,
                              const char *format, ...) {
    struct action *action = core_add_action(core, ACTION_EVENT, NULL, job);
    action->event = code;
    va_list args;
    va_start(args, format);
    action->text = g_strdup_vprintf(format, args);
    va_end(args);
    return action;
}

void event_credit(struct action *event, const char *by) {
    if (!by)
        return;
    g_autofree char *deed = event->text;
    event->text = g_strconcat(deed, " by ", by, NULL);
    event->by = g_strdup(by);
}

struct action *actions_pop(GQueue *actions) {
    const GList *at = g_queue_pop_head_link(actions);
    return at ? at->data : NULL;
}

void actions_clear(GQueue *actions) {
    for (struct action *action; (action = actions_pop(actions));)
        action_free(action);
}

void action_free(struct action *action) {
    g_clear_pointer(&action->past, generation_free);
    g_clear_pointer(&action->removed, job_free);
    g_clear_pointer(&action->connection, connection_release);
    g_clear_pointer(&action->spec, g_bytes_unref);
    g_bytes_unref(action->import_plan);
    g_free(action->text);
    g_free(action->by);
    g_free(action->culprit.host);
    g_free(action->culprit.stack);
    g_free(action->placement.address);
    g_free(action->placement.store_address);
    g_strfreev(action->placement.store_clients);
    g_free(action->placement.gpus);
    g_free(action->placement.cross_ranks);
    g_clear_pointer(&action->placement.home_ranks, g_array_unref);
    g_free(action);
}
