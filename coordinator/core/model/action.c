#include "coordinator/core/model/action.h"

#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

struct action *core_add_action(struct core *core, enum action_kind kind, const struct host *host,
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

void core_add_event(struct core *core, const struct job *job, enum event_code code,
                    const char *format, ...) {
    struct action *action = core_add_action(core, ACTION_EVENT, NULL, job);
    action->event_code = code;
    action->event = event_code_name(code);
    va_list args;
    va_start(args, format);
    action->text = g_strdup_vprintf(format, args);
    va_end(args);
}

struct action *core_next_action(struct core *core) {
    const GList *node = g_queue_pop_head_link(&core->actions);
    return node ? node->data : NULL;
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
