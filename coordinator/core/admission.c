#include "coordinator/core/admission.h"

#include "common/each.h"
#include "coordinator/core/adoption.h"
#include "coordinator/core/dedicated.h"
#include "coordinator/core/lifecycle/hosts.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/restart.h"

/* The addresses of this many fit in the one message that a job's store gets. */
#define HOSTS_MAX 50000

static void refuse(struct core *core, struct connection *connection, enum refusal refusal,
                   const char *why) {
    /* Another agent speaks for the host, so no generation counts on this one's ranks. */
    for (size_t i = 0; refusal <= REFUSAL_NAME_NOT_FREE_YET && i < connection->hello->job_count;
         i++)
        core_add_order(core, ACTION_RELEASE, connection)->job = connection->hello->jobs[i].job;
    struct action *action = core_add_order(core, ACTION_REFUSE, connection);
    action->refusal = refusal;
    action->text = g_strdup(why);
    connection->hello = NULL;
}

static void welcome(struct core *core, struct connection *connection, struct job *dedicated_job) {
    const struct host_hello *hello = g_steal_pointer(&connection->hello);
    struct host *host = core_find_host(core, hello->name) ?: host_add(core, hello->name);
    host->connection = connection;
    connection->host = host;
    core_add_action(core, ACTION_WELCOME, host, dedicated_job);
    dedicated_assign(core, host, dedicated_job, hello->dedicated);
    host_join(core, host, hello);
    adoption_take_hello(core, host, hello);
    host_reconcile(core, host, hello);
    if (dedicated_job)
        dedicated_greet(core, host, dedicated_job);
}

static void admit_dedicated(struct core *core, struct connection *connection, struct job *job) {
    struct muster_error err;
    if (dedicated_check(core, job, connection->hello, &err) < 0) {
        refuse(core, connection, REFUSAL_JOB, err.message);
    } else if (job->is_pending) {
        connection->awaited_job = job->key;
        g_queue_push_tail(&core->awaiting_jobs, connection);
    } else {
        welcome(core, connection, job);
    }
}

static void challenge(struct core *core, struct connection *connection,
                      struct connection *incumbent) {
    connection->incumbent = incumbent;
    incumbent->challengers = g_slist_append(incumbent->challengers, connection);
    connection->challenge = ++incumbent->last_challenge;
    core_add_order(core, ACTION_ASK_HEARTBEAT, incumbent)->serial = connection->challenge;
}

static struct connection *end_challenge(struct connection *challenger) {
    struct connection *incumbent = g_steal_pointer(&challenger->incumbent);
    incumbent->challengers = g_slist_remove(incumbent->challengers, challenger);
    return challenger;
}

static void refuse_challenger(struct core *core, struct connection *challenger) {
    const struct host *host = challenger->incumbent->host;
    g_autofree char *why = g_strdup_printf(
        "an agent named %s is already connected, from %s; stop it, or choose another --name",
        host->name, host->peer_address);
    refuse(core, end_challenge(challenger), REFUSAL_NAME_IN_USE, why);
}

/* Only an agent that has taken over another's state directory knows that its ranks are gone. */
static bool may_be_another_machine(const struct host *host, const struct host_hello *hello) {
    for (size_t i = 0; i < hello->incarnation_count; i++)
        if (hello->incarnations[i] == host->incarnation)
            return false;
    return host->keeps_history && hello->incarnation_count > 0;
}

static const struct job *job_with_ranks_on(const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation_busy_node(allocation) || allocation->found)
            return allocation->job;
    return NULL;
}

static void put_off_namesake(struct core *core, struct connection *connection,
                             const struct host *host) {
    g_autofree char *why = g_strdup_printf(
        "job %u may still have ranks under another agent named %s, from %s; choose another --name, "
        "or run 'muster forget %s' if that agent and its ranks are gone",
        job_with_ranks_on(host)->id, host->name, host->peer_address, host->name);
    refuse(core, connection, REFUSAL_NAME_NOT_FREE_YET, why);
}

static void admit(struct core *core, struct connection *connection) {
    const struct host_hello *hello = connection->hello;
    struct host *host = core_find_host(core, hello->name);
    if (!host && g_tree_nnodes(core->hosts) >= HOSTS_MAX) {
        refuse(core, connection, REFUSAL_POOL_IS_FULL,
               "the coordinator has its limit of " G_STRINGIFY(
                   HOSTS_MAX) " hosts; 'muster forget HOST' removes one that is gone");
        return;
    }
    if (host && host->connection && host->incarnation != hello->incarnation) {
        challenge(core, connection, host->connection);
        return;
    }
    if (host && may_be_another_machine(host, hello) && job_with_ranks_on(host)) {
        put_off_namesake(core, connection, host);
        return;
    }
    /* The same agent has dialled again, before we noticed that its old link broke. It may have died
     * since, so those that wait for its name go on to challenge the new link. */
    if (host && host->connection) {
        host_hang_up(core, host);
        host_link_closed(core, host);
    }
    if (!hello->dedicated) {
        welcome(core, connection, NULL);
        return;
    }
    struct muster_error err;
    struct job *job = dedicated_find_or_submit(core, hello, &err);
    if (job)
        admit_dedicated(core, connection, job);
    else
        refuse(core, connection, REFUSAL_JOB, err.message);
}

struct connection *core_connect(struct core *core, const struct host_hello *hello, void *context) {
    struct connection *connection = g_rc_box_new0(struct connection);
    connection->context = context;
    connection->hello = hello;
    restart_take_hello(core, hello);
    admit(core, connection);
    return connection;
}

/* Any other heartbeat may have been held up in the network, and be from an agent that has died
 * since. One of 0.2.0, which keeps no history, has no other kind. */
void core_heartbeat(struct core *core, struct connection *connection, uint32_t challenge) {
    for (GSList *at = connection->challengers, *next; at; at = next) {
        struct connection *challenger = at->data;
        next = at->next;
        if (challenge >= challenger->challenge || !connection->host->keeps_history)
            refuse_challenger(core, challenger);
    }
}

void core_disconnect(struct core *core, struct connection *connection) {
    connection->context = NULL;
    if (connection->incumbent)
        end_challenge(connection);
    if (connection->awaited_job)
        g_queue_remove(&core->awaiting_jobs, connection);
    struct host *host = g_steal_pointer(&connection->host);
    if (host) {
        host->connection = NULL;
        host_link_closed(core, host);
    }
    while (connection->challengers)
        admit(core, end_challenge(connection->challengers->data));
    connection_release(connection);
}

void core_agent_exited(struct core *core, struct host *host, bool was_planned) {
    if (host->link == LINK_DIED || host->link == LINK_LEFT)
        return;
    host_agent_exited(core, host, was_planned);
    dedicated_note_exit(core, host);
}

bool core_needs_agent(const struct core *core, const char *name) {
    const struct host *host = core_find_host(core, name);
    return host && (host->allocations->len > 0 || host->link == LINK_UP);
}

static GQueue take_waiting_agents(struct core *core, const struct job *job) {
    GQueue taken = G_QUEUE_INIT;
    for (GList *at = core->awaiting_jobs.head, *next; at; at = next) {
        struct connection *connection = at->data;
        next = at->next;
        if (connection->awaited_job != job->key)
            continue;
        connection->awaited_job = 0;
        g_queue_unlink(&core->awaiting_jobs, at);
        g_queue_push_tail_link(&taken, at);
    }
    return taken;
}

void admission_accept_job(struct core *core, struct job *job) {
    g_autofree char *submitter = g_steal_pointer(&job->commander);
    job_activate(core, job);
    if (submitter)
        event_credit(core_add_event(core, job, EVENT_SUBMITTED, "submitted"), submitter);
    GQueue waiting = take_waiting_agents(core, job);
    for (struct connection *connection; (connection = g_queue_pop_head(&waiting));)
        admit(core, connection);
    if (job->policy.rendezvous)
        dedicated_cancel_if_deserted(core, job);
}

void core_reject_job(struct core *core, uint64_t key, const char *why) {
    struct job *job = core_find_pending_job(core, key);
    struct action *action = core_add_action(core, ACTION_JOB_REJECTED, NULL, job);
    action->text = g_strconcat(NOT_SUBMITTED, why, NULL);
    GQueue waiting = take_waiting_agents(core, job);
    for (struct connection *connection; (connection = g_queue_pop_head(&waiting));)
        refuse(core, connection, REFUSAL_JOB, action->text);
    g_ptr_array_remove(core->pending, job);
    action->removed = job_remove(core, job);
}
