/* Jobs that their nodes bring along. The first node to name a rendezvous id makes the job, and the
 * rest join it until it has ended. Each hears the job's events and its end on its own link. */
#include <errno.h>
#include <inttypes.h>

#include "coordinator/api/job_spec.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/stream.h"
#include "os/random.h"

/* While no more nodes than this are waiting, all of them hear of each arrival. */
#define SMALL_GATHERING 16

static char *job_label(uint64_t key) {
    return g_strdup_printf(NODE_JOB_LABEL "=%016" PRIx64, key);
}

static uint64_t job_of(const struct host *host) {
    return g_ascii_strtoull(g_environ_getenv(host->labels, NODE_JOB_LABEL) ?: "0", NULL, 16);
}

static struct record *find_open(const struct coordinator *coordinator, const char *id) {
    FOR_EACH (struct job, job, coordinator->core->active) {
        struct record *record = record_find(coordinator, job->key);
        if (!job->outcome && g_str_equal(record->spec->rendezvous, id))
            return record;
    }
    return NULL;
}

static struct record *open_job(struct coordinator *coordinator, const Wire__JobSpec *brought,
                               struct muster_error *err) {
    uint64_t key = random_id();
    g_autofree char *label = job_label(key);
    Wire__JobSpec spec = *brought;
    spec.required_labels = &label;
    spec.n_required_labels = 1;
    spec.n_same_labels = 0;
    return record_new(coordinator, key, &spec, err);
}

static int check_agreement(const struct record *record, const Wire__JobSpec *brought,
                           struct muster_error *err) {
    const Wire__JobSpec *spec = record->spec;
    if (spec->ranks_are_fixed != brought->ranks_are_fixed)
        return muster_error_set(err, -EINVAL,
                                "this node has --rdzv-backend %s, but rendezvous '%.200s' was "
                                "opened with %s; give all nodes the same",
                                brought->ranks_are_fixed ? "static" : "c10d", spec->rendezvous,
                                spec->ranks_are_fixed ? "static" : "c10d");
    if (spec->min != brought->min || spec->max != brought->max)
        return muster_error_set(err, -EINVAL,
                                "this node has --nnodes %d:%d, but rendezvous '%.200s' was opened "
                                "with --nnodes %d:%d; give all nodes the same",
                                brought->min, brought->max, spec->rendezvous, spec->min, spec->max);
    return 0;
}

static int check_rank_is_free(const struct record *record, const Wire__Hello *hello,
                              struct muster_error *err) {
    if (!record->spec->ranks_are_fixed)
        return 0;
    FOR_EACH_HOST (host, record->coordinator->core)
        if (host->link == LINK_UP && !host->departure && job_of(host) == record->key &&
            node_fixed_rank(host) == hello->node_rank &&
            g_ascii_strcasecmp(host->name, hello->name) != 0)
            return muster_error_set(err, -EINVAL,
                                    "node %s has --node-rank %d already; give each node its own",
                                    host->name, hello->node_rank);
    return 0;
}

static struct record *find_or_open(struct coordinator *coordinator, const Wire__Hello *hello,
                                   struct muster_error *err) {
    const Wire__JobSpec *brought = hello->dedicated_job;
    if (job_spec_check(brought, err) < 0)
        return NULL;
    if (!*brought->rendezvous || !g_utf8_validate(hello->role, -1, NULL) ||
        (brought->ranks_are_fixed && (hello->node_rank < 0 || hello->node_rank >= brought->max)))
        return muster_error_set(err, NULL, "the node's id, role or rank is not valid");
    struct record *record = record_find(coordinator, hello->dedicated_job_key);
    if (!record || !g_str_equal(record->spec->rendezvous, brought->rendezvous))
        record = find_open(coordinator, brought->rendezvous);
    if (!record)
        return open_job(coordinator, brought, err);
    if (check_agreement(record, brought, err) < 0 || check_rank_is_free(record, hello, err) < 0)
        return NULL;
    return record;
}

char **rendezvous_enrol(struct session *session, const Wire__Hello *hello,
                        struct muster_error *err) {
    struct record *record = find_or_open(session->coordinator, hello, err);
    if (!record)
        return NULL;
    session->dedicated_job = record->key;
    record->has_roles |= !g_str_equal(hello->role, "default");
    Wire__Enrolment enrolment = WIRE__ENROLMENT__INIT;
    enrolment.job = record->key;
    enrolment.job_id = record->id;
    enrolment.max_failures = record->spec->max_failures;
    enrolment.is_durable = !session->coordinator->options->is_transient;
    link_send(session->link, &enrolment.base);
    char **labels = g_new0(char *, 4);
    labels[0] = job_label(record->key);
    labels[1] = g_strconcat(NODE_ROLE_LABEL "=", hello->role, NULL);
    if (record->spec->ranks_are_fixed)
        labels[2] = g_strdup_printf(NODE_RANK_LABEL "=%d", hello->node_rank);
    return labels;
}

static void tell_nodes(const struct record *record, const ProtobufCMessage *body) {
    for (GList *node = record->coordinator->sessions.head; node; node = node->next) {
        const struct session *session = node->data;
        if (session->dedicated_job == record->key)
            link_send(session->link, body);
    }
}

static void tell_end(const struct record *record, struct session *only) {
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    stream_describe_end(record->job, &end);
    if (only)
        link_send(only->link, &end.base);
    else
        tell_nodes(record, &end.base);
}

/* To one node, or with NULL to all. */
static void tell_event(const struct record *record, struct session *only, const char *kind,
                       const char *text) {
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind = (char *)kind;
    event.text = (char *)text;
    if (only)
        link_send(only->link, &event.base);
    else
        tell_nodes(record, &event.base);
}

void rendezvous_greet(struct session *session) {
    struct coordinator *coordinator = session->coordinator;
    const struct record *record = record_find(coordinator, session->dedicated_job);
    const struct job *job = record->job;
    if (job->phase == PHASE_DONE) {
        tell_end(record, session);
        return;
    }
    if (job->phase == PHASE_RUNNING && session->host->allocations->len == 0 &&
        (int)job->generation.members->len >= (job->kept_units ?: job->policy.max))
        tell_event(record, session, "spare", "the job has all its nodes, so this one is a spare");
    /* The core says only once what a job waits for. */
    if (job->phase != PHASE_WAITING || !job->shortage || job->pool_offers + 1 >= job->policy.min)
        return;
    coordinator_decide(coordinator);
    g_autofree char *lack = explain_job(coordinator->core, job);
    g_autofree char *text = g_strconcat("waiting: ", lack, NULL);
    if (job->phase == PHASE_WAITING && job->shortage)
        tell_event(record, job->pool_offers > SMALL_GATHERING ? session : NULL, "waiting", text);
}

static bool may_be_running(const struct host *host) {
    return host->link != LINK_LEFT && host->link != LINK_DIED;
}

/* Nodes have no life beyond their job. One that is still connected is left alone. */
static void forget_nodes(struct core *core, uint64_t key) {
    struct muster_error unused;
    for (struct host *host = host_at(g_tree_node_first(core->hosts)), *next; host; host = next) {
        next = host_after(host);
        if (job_of(host) == key)
            core_forget(core, host, &unused);
    }
}

/* A job that all have left must not be there for the next launch with its id. */
static void note_departure(struct coordinator *coordinator, const char *name) {
    struct core *core = coordinator->core;
    struct host *gone = core_find_host(core, name);
    uint64_t key = gone ? job_of(gone) : 0;
    if (!key)
        return;
    struct job *job = core_find_job(coordinator_core(coordinator), key);
    struct muster_error unused;
    if (!job || job->phase == PHASE_DONE) {
        core_forget(core, gone, &unused);
        return;
    }
    FOR_EACH_HOST (host, core)
        if (job_of(host) == key && may_be_running(host))
            return;
    core_cancel(core, job, true);
}

void rendezvous_follow(struct coordinator *coordinator, const struct action *action) {
    if (action->kind == ACTION_DISCONNECT)
        note_departure(coordinator, action->host->key);
    if (action->kind != ACTION_EVENT && action->kind != ACTION_JOB_DONE)
        return;
    const struct record *record = record_find(coordinator, action->job);
    if (!record || !*record->spec->rendezvous)
        return;
    if (action->kind == ACTION_JOB_DONE) {
        tell_end(record, NULL);
        forget_nodes(coordinator_core(coordinator), record->key);
    } else if (record->job->phase != PHASE_DONE) {
        tell_event(record, NULL, action->event, action->text);
    }
}

static const char *role_of(const struct member *member) {
    return member->allocation ? g_environ_getenv(member->allocation->host->labels, NODE_ROLE_LABEL)
                              : NULL;
}

void rendezvous_count_role(const struct record *record, Wire__Start *start) {
    const struct generation *generation = &record->job->generation;
    if (!record->has_roles || generation->number != start->generation)
        return;
    const char *role = role_of(generation->members->pdata[start->node_rank]);
    FOR_EACH (struct member, member, generation->members) {
        int size = g_strcmp0(role_of(member), role) == 0 ? member->size : 0;
        start->role_world_size += size;
        start->role_first_rank += member->node_rank < start->node_rank ? size : 0;
    }
}
