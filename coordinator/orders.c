/* Carries out the core's actions. */
#include <stdlib.h>

#include "common/each.h"
#include "common/prefetch.h"
#include "coordinator/journal/journal.h"
#include "coordinator/logs/stream.h"

static void send_prepare(struct link *link, const struct action *action,
                         const struct record *record) {
    Wire__Prepare prepare = WIRE__PREPARE__INIT;
    prepare.job = action->job;
    prepare.job_id = record->id;
    prepare.spec = record->spec;
    prepare.serial = action->serial;
    prepare.slots = action->slots;
    prepare.gpus = action->placement.gpus;
    prepare.n_gpus = g_strv_length(prepare.gpus);
    prepare.is_in_place = action->in_place;
    prepare.warms = action->warms;
    prepare.newcomer_rank = action->placement.first_rank;
    prepare.keeps_home_ranks = action->placement.is_in_home_order;
    prepare.job_slots = action->placement.world_size;
    if (action->placement.home_ranks) {
        prepare.home_ranks = &g_array_index(action->placement.home_ranks, int, 0);
        prepare.n_home_ranks = action->placement.home_ranks->len;
    }
    link_send(link, &prepare.base);
}

/* An agent that would ignore part of a job never hears of it, and is answered for. */
static bool can_run(struct session *session, const struct action *action,
                    const struct record *record) {
    const char *setting = version_missing_setting(record->spec, session->known);
    if (!setting)
        return true;
    g_autofree char *why =
        g_strdup_printf("its agent is too old for the job's '%s' setting; upgrade it", setting);
    struct job_report report = {.job = action->job,
                                .prepare_serial = action->serial,
                                .spawn_error = {why, EXIT_FAILURE},
                                .generation = -1};
    core_job_report(coordinator_core(session->coordinator), session->host, &report);
    return false;
}

/* Returns the memory that `start` then borrows. */
static int32_t *add_cross_ranks(Wire__Start *start, const struct generation *generation) {
    start->n_cross_ranks = start->n_cross_sizes = start->slots;
    start->cross_ranks = g_new0(int32_t, 2 * start->n_cross_ranks);
    start->cross_sizes = start->cross_ranks + start->slots;
    FOR_EACH (struct member, member, generation->members) {
        for (int i = 0; i < MIN(member->size, start->slots); i++) {
            start->cross_ranks[i] += member->node_rank < start->node_rank;
            start->cross_sizes[i]++;
        }
    }
    return start->cross_ranks;
}

/* Their ids would be most of a start, and a reset seldom changes them. */
static void add_gpus(Wire__Start *start, struct session *session, char **gpus) {
    char **last = session->started_gpus;
    size_t count = g_strv_length(gpus);
    start->repeats_gpus =
        last && g_strv_length(last) == count && memcmp(last, gpus, count * sizeof *gpus) == 0;
    if (start->repeats_gpus)
        return;
    start->gpus = gpus;
    start->n_gpus = count;
    g_free(last);
    session->started_gpus =
        session->recalls_gpus && count > 0 ? g_memdup2(gpus, (count + 1) * sizeof *gpus) : NULL;
}

static void send_start(struct session *session, const struct action *action,
                       const struct record *record) {
    const struct placement *placement = &action->placement;
    Wire__Start start = WIRE__START__INIT;
    start.job = action->job;
    start.generation = action->generation;
    start.slots = action->slots;
    start.first_rank = placement->first_rank;
    start.node_rank = placement->node_rank;
    start.node_count = placement->node_count;
    start.world_size = placement->world_size;
    start.is_in_home_order = placement->is_in_home_order;
    start.address = placement->address;
    start.store_address = placement->store_address;
    start.store_port = placement->store_port;
    start.store_clients = placement->store_clients;
    start.n_store_clients = start.store_clients ? g_strv_length(start.store_clients) : 0;
    add_gpus(&start, session, placement->gpus);
    rendezvous_count_role(record, &start);
    G_GNUC_UNUSED g_autofree int32_t *borrowed =
        record->spec->horovod ? add_cross_ranks(&start, &record->job->generation) : NULL;
    link_send_batched(session->link, &start.base);
}

static void send_stop(struct link *link, const struct action *action) {
    Wire__Stop stop = WIRE__STOP__INIT;
    stop.job = action->job;
    stop.generation = action->generation;
    stop.signal = action->signo;
    stop.grace = action->grace_ms;
    stop.keeps_store = action->keeps_store;
    stop.reason = empty_if_null(action->text);
    stop.keeps_ranks = action->in_place;
    stop.rejoin_within = action->rejoin_ms;
    stop.has_hung_rank = action->hung_rank >= 0;
    stop.hung_rank = MAX(action->hung_rank, 0);
    link_send_batched(link, &stop.base);
}

/* Rank 0's host gets a stop for its store even when its ranks are gone, and need not answer it. */
static bool will_answer_stop(const struct host *host, const struct job *job) {
    const struct member *leader = job->generation.members->pdata[0];
    bool is_leader = leader->allocation && leader->allocation->host == host;
    return job->phase == PHASE_STOPPING && !(is_leader && leader->state == MEMBER_STOPPED);
}

#define SEND(link, Type, name, ...)                                                                \
    link_send(                                                                                     \
        link,                                                                                      \
        &(Wire__##Type){PROTOBUF_C_MESSAGE_INIT(&wire__##name##__descriptor), __VA_ARGS__}.base)

static void order_agent(struct session *session, const struct action *action,
                        const struct record *record) {
    struct link *link = session->link;
    switch (action->kind) {
    case ACTION_PREPARE:
        if (can_run(session, action, record))
            send_prepare(link, action, record);
        break;
    case ACTION_START:
        send_start(session, action, record);
        session_expect_report(session, true);
        break;
    case ACTION_STOP:
        send_stop(link, action);
        if (will_answer_stop(session->host, record->job))
            session_expect_report(session, true);
        break;
    case ACTION_INVITE:
        SEND(link, Invite, invite, .job = action->job, .generation = action->generation,
             .reason = action->text, .within = action->grace_ms);
        break;
    case ACTION_SURVEY:
        SEND(link, Survey, survey, .job = action->job, .serial = action->serial);
        break;
    case ACTION_SIGNAL:
        SEND(link, Signal, signal, .job = action->job, .signal = action->signo);
        break;
    case ACTION_WATCH_WRITES:
        SEND(link, WatchWrites, watch_writes, .job = action->job, .generation = action->generation);
        break;
    case ACTION_RELEASE:
        SEND(link, Release, release, .job = action->job);
        break;
    case ACTION_CHECK_HEALTH:
        SEND(link, CheckHealth, check_health, .serial = action->serial);
        break;
    case ACTION_CLEAR_FAULTS:
        SEND(link, ClearFaults, clear_faults, );
        break;
    case ACTION_DISCONNECT:
        session_free(session);
        break;
    default:
        break;
    }
}

static void tell(struct coordinator *coordinator, const struct action *action,
                 struct record *record) {
    Wire__Event event = WIRE__EVENT__INIT;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = (char *)action->event;
    event.text = action->text;
    event.generation = action->generation;
    event.job_id = record ? record->id : 0;
    stream_add(coordinator->timeline, &event.base);
    if (coordinator->options->on_event)
        coordinator->options->on_event(&event, coordinator->options->context);
    if (!record) {
        log_line("%s", action->text);
        return;
    }
    log_line("job %u: %s", record->id, action->text);
    record_add_event(record, &event);
}

/* Agents forget a job once it is released, and a start cannot be taken back. */
static void keep_journal(struct journal *journal, struct action *action,
                         const struct record *record) {
    if (action->host && action->kind == ACTION_HOST_CHANGED)
        journal_note_host(journal, action->host->key);
    if (!record)
        return;
    if (action->kind == ACTION_GENERATION_OVER)
        journal_note_generation(journal, record, g_steal_pointer(&action->past));
    else if (action->kind == ACTION_START || action->kind == ACTION_RELEASE ||
             action->kind == ACTION_JOB_DONE)
        journal_secure(journal, record);
    if (action->kind == ACTION_EVENT || action->kind == ACTION_STOP ||
        action->kind == ACTION_INVITE || action->kind == ACTION_JOB_DONE)
        journal_note_job(journal, record);
}

static void carry_out(struct coordinator *coordinator, struct action *action) {
    struct record *record = record_find(coordinator, action->job);
    struct session *session = action->host ? action->host->session : NULL;
    keep_journal(coordinator->journal, action, record);
    if (action->kind == ACTION_DISCONNECT)
        discovery_sync_note_change(coordinator->discovery_sync);
    if (session)
        order_agent(session, action, record);
    else if (action->kind == ACTION_EVENT)
        tell(coordinator, action, record);
    else if (action->kind == ACTION_JOB_DONE)
        record_publish(record);
    else if (action->kind == ACTION_JOB_EXPIRED)
        record_expire(record);
    rendezvous_follow(coordinator, action);
}

/* The way from an order to its link is loaded in steps, each while an earlier order is sent. */
static void prefetch_orders(const GList *queued) {
    for (int turns = 1; queued && turns <= 4; queued = queued->next, turns++) {
        const struct action *action = queued->data;
        if (turns == 4) {
            prefetch(action->host, 1);
            prefetch(action->placement.gpus, 1);
        } else if (!action->host || !action->host->session) {
            continue;
        } else if (turns == 3) {
            prefetch(action->host->session, 2);
        } else if (turns == 2) {
            prefetch(action->host->session->link, 2);
            prefetch(action->host->session->started_gpus, 2);
        } else {
            link_prefetch(action->host->session->link);
        }
    }
}

void orders_carry_out(struct coordinator *coordinator) {
    struct core *core = coordinator->core;
    for (struct action *action; (action = core_next_action(core)); action_free(action)) {
        prefetch_orders(core->actions.head);
        carry_out(coordinator, action);
        /* What comes next may wait for the journal. */
        const struct action *next = g_queue_peek_head(&core->actions);
        if (!next || next->kind != action->kind || next->job != action->job)
            link_flush_batch(coordinator->key);
    }
}
