#include "worker/dedicated_agent.h"

#include "common/text.h"

#define CONGESTION_POLL_MS 5
#define TICK_MS SECOND_MS
/* Beyond their grace, for killed ranks to be gone. */
#define LAST_WAIT_MS (2 * SECOND_MS)

struct node {
    struct agent *agent;
    const struct dedicated_job *job;
    uint64_t key; /* 0 before the first enrolment. */
    bool has_ended;
    char *last_event;
    bool coordinator_is_durable;
    int64_t stranded_ms;
    char *unfit_detail; /* NULL unless its program cannot be started. */
    int unfit_exit_code;
    struct event *congestion, *exit_barrier, *tick, *unfit_departure;
};

static bool has_finished(const struct node *node) {
    const struct tenant *tenant = tenant_find(node->agent, node->key);
    if (!tenant || tenant->tenancy.size == 0)
        return false;
    for (int i = 0; i < tenant->tenancy.size; i++) {
        const struct place *place = &tenant->tenancy.places[i];
        if (place->state != PLACE_EXITED || place->is_alive || place->after_notice ||
            place->exit_code || place->signo)
            return false;
    }
    return true;
}

static void end(struct node *node, const Wire__JobEnd *how) {
    if (node->has_ended)
        return;
    node->has_ended = true;
    node->job->observer->on_end(how, node->job->context);
    departure_slip_away(node->agent->departure, FAILURE_GRACE_MS + LAST_WAIT_MS);
}

static void end_alone(struct node *node, int exit_code, const char *detail) {
    Wire__JobEnd how = WIRE__JOB_END__INIT;
    how.exit_code = exit_code;
    how.detail = (char *)detail;
    end(node, &how);
}

static void on_exit_barrier_passed(evutil_socket_t fd, short what, void *self) {
    if (has_finished(self))
        end_alone(self, 0, "this node's ranks have finished, and it waits no longer for the rest");
}

void node_lease_ended(struct node *node) {
    if (node && has_finished(node))
        end_alone(node, 0, "this node's ranks have finished, but the coordinator is gone");
    else if (node)
        end_alone(node, 1, "giving up: the lease has ended without word from the coordinator");
}

static void leave_as_unfit(evutil_socket_t fd, short what, void *self) {
    struct node *node = self;
    end_alone(node, node->unfit_exit_code, node->unfit_detail);
}

/* An agent would sit out, but a node has nothing else to stay for. The coordinator gets a tick to
 * end the whole job, as it does if no node is fit. By then it may have released the tenant. */
void node_spawn_failed(struct node *node, const struct tenancy *tenancy) {
    if (!node || node->unfit_detail || !tenancy->spawn_exit_code || tenancy->generation >= 0)
        return;
    node->unfit_detail =
        g_strconcat("this node cannot start its ranks: ", tenancy->spawn_error, NULL);
    node->unfit_exit_code = tenancy->spawn_exit_code;
    timer_after(node->unfit_departure, TICK_MS);
}

/* Ticks are counted rather than time, so that being suspended is not held against the link. */
static void on_tick(evutil_socket_t fd, short what, void *self) {
    struct node *node = self;
    const struct tenant *tenant = tenant_find(node->agent, node->key);
    bool is_stranded = !node->coordinator_is_durable && !uplink_link(node->agent->uplink) &&
                       !(tenant && tenancy_is_busy(&tenant->tenancy));
    node->stranded_ms = is_stranded ? node->stranded_ms + TICK_MS : 0;
    if (node->stranded_ms > node->job->outage_ms)
        node_lease_ended(node);
    timer_after(node->tick, TICK_MS);
}

static void check_congestion(evutil_socket_t fd, short what, void *self) {
    struct node *node = self;
    bool is_congested = node->job->observer->is_congested(node->job->context);
    supervisor_pause_output(node->agent->supervisor, READER_CONSOLE, is_congested);
    if (is_congested)
        timer_after(node->congestion, CONGESTION_POLL_MS);
}

struct node *node_new(struct agent *agent) {
    if (!agent->options->dedicated_job)
        return NULL;
    supervisor_share_stdin(agent->supervisor);
    struct node *node = g_new(struct node, 1);
    *node = (struct node){
        agent,
        agent->options->dedicated_job,
        .congestion = evtimer_new(agent->base, check_congestion, node),
        .exit_barrier = evtimer_new(agent->base, on_exit_barrier_passed, node),
        .tick = evtimer_new(agent->base, on_tick, node),
        .unfit_departure = evtimer_new(agent->base, leave_as_unfit, node),
    };
    timer_after(node->tick, TICK_MS);
    return node;
}

void node_free(struct node *node) {
    if (!node)
        return;
    event_free(node->congestion);
    event_free(node->exit_barrier);
    event_free(node->tick);
    event_free(node->unfit_departure);
    g_free(node->unfit_detail);
    g_free(node->last_event);
    g_free(node);
}

void node_introduce(const struct node *node, Wire__Hello *hello, Wire__JobSpec *room) {
    if (!node)
        return;
    *room = *node->job->spec;
    room->n_env = 0;
    /* The command is only for show there, and its arguments may be secret. */
    if (node->job->key_is_guessable)
        room->n_argv = 1;
    hello->dedicated_job = room;
    hello->dedicated_job_key = node->key;
    hello->node_rank = node->job->node_rank;
    hello->role = (char *)node->job->role;
}

bool node_is_enrolled(const struct node *node) {
    return node->key != 0;
}

bool node_keeps_lines(const struct node *node) {
    return node && !node->coordinator_is_durable;
}

static void take_enrolment(struct node *node, const Wire__Enrolment *enrolment) {
    node->coordinator_is_durable = enrolment->is_durable && !node->job->key_is_guessable;
    if (enrolment->job == node->key)
        return;
    node->key = enrolment->job;
    node->job->observer->on_enrolled(enrolment, node->job->context);
}

static void take_event(struct node *node, const Wire__Event *event) {
    if (g_strcmp0(event->text, node->last_event) != 0 && !g_str_equal(event->kind, "started"))
        node->job->observer->on_event(event, node->job->context);
    text_replace(&node->last_event, event->text);
}

/* Whatever command came with it is never looked at. */
static void take_prepare(struct node *node, const Wire__Message *message) {
    Wire__Prepare prepare = *message->prepare;
    if (prepare.job != node->key || node->has_ended)
        return;
    prepare.spec = (Wire__JobSpec *)node->job->spec;
    prepare.slots = CLAMP(prepare.slots, 0, node->agent->options->slots);
    prepare.n_gpus = 0;
    Wire__Message own = *message;
    own.prepare = &prepare;
    tenants_obey(node->agent, &own);
}

/* Ranks are given these, so they must be numbers and no text of the sender's choosing. */
static bool is_plain_start(const struct node *node, const Wire__Start *start) {
    struct address_text unused;
    return start->job == node->key && start->slots <= node->agent->options->slots &&
           start->n_gpus == 0 && address_normalize(start->address, &unused) &&
           address_normalize(start->store_address, &unused);
}

bool node_take(struct node *node, const Wire__Message *message) {
    if (!node)
        return false;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_ENROLMENT:
        take_enrolment(node, message->enrolment);
        return true;
    case WIRE__MESSAGE__BODY_EVENT:
        take_event(node, message->event);
        return true;
    case WIRE__MESSAGE__BODY_JOB_END:
        end(node, message->job_end);
        return true;
    case WIRE__MESSAGE__BODY_PREPARE:
        take_prepare(node, message);
        return true;
    case WIRE__MESSAGE__BODY_START:
        return node->has_ended || !is_plain_start(node, message->start);
    case WIRE__MESSAGE__BODY_EXAMINE:
        return node->job->key_is_guessable;
    default:
        return false;
    }
}

static bool slot_is_held(const struct tenant *tenant, int slot) {
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        const struct occupant *other = resident->process;
        if (other->own && other->own->slot == slot && resident->state < RESIDENT_EXITED &&
            !resident->is_killed)
            return true;
    }
    return false;
}

/* Processes that recover in place keep theirs, so a newcomer's need not be its local rank. */
static int free_slot(const struct occupant *occupant) {
    int slot = occupant->resident->local_rank;
    if (slot >= 0 && !slot_is_held(occupant->tenant, slot))
        return slot;
    for (slot = 0; slot_is_held(occupant->tenant, slot);)
        slot++;
    return slot;
}

void node_rank_begins(struct occupant *occupant, char ***variables) {
    const struct dedicated_job *job = occupant->tenant->agent->options->dedicated_job;
    struct dedicated_rank rank = {
        .slot = free_slot(occupant),
        .attempt = occupant->tenant->tenancy.generation + (occupant->resident->local_rank < 0),
        .rank = occupant->rank,
    };
    occupant->own = g_memdup2(&rank, sizeof rank);
    job->observer->on_begin(occupant->own, variables, job->context);
    if (occupant->own->error_file)
        text_replace(&occupant->error_file, occupant->own->error_file);
}

void node_rank_wrote(struct occupant *occupant, bool is_stderr, const char *bytes, size_t length) {
    struct node *node = occupant->tenant->agent->node;
    if (!occupant->own)
        return;
    occupant->own->rank = occupant->rank;
    node->job->observer->on_output(occupant->own, is_stderr, bytes, length, node->job->context);
    if (node->job->observer->is_congested(node->job->context))
        check_congestion(-1, 0, node);
}

void node_rank_is_gone(struct occupant *occupant) {
    struct node *node = occupant->tenant->agent->node;
    if (!occupant->own)
        return;
    node->job->observer->on_gone(occupant->own, node->job->context);
    g_clear_pointer(&occupant->own, g_free);
    if (has_finished(node))
        timer_at(node->exit_barrier, clock_now_ms() + node->job->exit_barrier_ms);
}
