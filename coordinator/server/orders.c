#include "coordinator/server/orders.h"

#include <stdlib.h>

#include "common/prefetch.h"
#include "coordinator/access/tokens.h"
#include "coordinator/api/outcome.h"
#include "coordinator/core/addresses.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "coordinator/server/cache/messages.h"
#include "coordinator/server/memories.h"

/* This many of a generation's nodes keep the job's counts, in case the journal is lost. */
#define NODES_WITH_PROGRESS 8

static void send_prepare(struct link *link, const struct action *action,
                         const struct job_record *record) {
    Wire__Prepare prepare = WIRE__PREPARE__INIT;
    prepare.job = action->job;
    prepare.job_id = record->job->id;
    prepare.spec = record->spec;
    prepare.serial = action->serial;
    prepare.slots = action->slots;
    prepare.gpus = action->placement.gpus;
    prepare.n_gpus = g_strv_length(prepare.gpus);
    prepare.is_in_place = action->in_place;
    prepare.warms = action->warms;
    prepare.is_spare = action->is_spare;
    if (action->import_plan)
        prepare.import_plan.data =
            (uint8_t *)g_bytes_get_data(action->import_plan, &prepare.import_plan.len);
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
                    const struct job_record *record) {
    const char *setting = version_missing_setting(record->spec, session->known);
    if (!setting)
        return true;
    g_autofree char *why =
        g_strdup_printf("its agent is too old for the job's '%s' setting; upgrade it", setting);
    struct job_report report = {.job = action->job,
                                .prepare_serial = action->serial,
                                .spawn_error = {why, EXIT_FAILURE},
                                .generation = -1};
    if (session_host(session))
        core_job_report(rounds_input(session->pool->rounds), session_host(session), &report);
    return false;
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
    session->started_gpus = count > 0 ? g_memdup2(gpus, (count + 1) * sizeof *gpus) : NULL;
}

static GByteArray *other_store_clients(const struct session *session, const struct action *action) {
    const struct job_record *record = job_records_find(session->pool->records, action->job);
    return record ? generation_other_addresses(&record->job->generation,
                                               action->placement.store_address)
                  : NULL;
}

/* The store's agent must wait for nobody who cannot, and the others need only mind that one. */
static bool is_to_vouch(const struct session *session, const struct action *action) {
    const struct job_record *record = job_records_find(session->pool->records, action->job);
    if (!record || action->placement.node_count == 1)
        return false;
    FOR_EACH (struct node, node, record->job->generation.nodes) {
        if (node_cannot_vouch(node))
            return false;
        if (action->placement.store_port)
            break;
    }
    return true;
}

static char *seal_of(const struct pool *pool, uint64_t job) {
    struct job_record *record = job_records_find(pool->records, job);
    if (record && !record->seal)
        record->seal = tokens_seal(pool->tokens, job, record->spec);
    return empty_if_null(record ? record->seal : NULL);
}

static void send_start(struct session *session, const struct action *action) {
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
    g_autoptr(GByteArray) others =
        start.store_clients ? other_store_clients(session, action) : NULL;
    if (others)
        start.other_store_clients = (ProtobufCBinaryData){others->len, others->data};
    start.vouches = is_to_vouch(session, action);
    start.seal = seal_of(session->pool, action->job);
    add_gpus(&start, session, placement->gpus);
    Wire__Progress progress;
    if (placement->node_rank < NODES_WITH_PROGRESS)
        start.progress = memories_progress(session->pool->core, action->job, &progress);
    struct offer_room offer;
    cache_add_offer(&start, session->pool->core, &offer);
    start.role_first_rank = placement->role_first_rank;
    start.role_world_size = placement->role_world_size;
    if (placement->cross_ranks) {
        start.cross_ranks = placement->cross_ranks;
        start.cross_sizes = placement->cross_ranks + action->slots;
        start.n_cross_ranks = start.n_cross_sizes = action->slots;
    }
    link_send_batched(session->link, &start.base);
}

static void send_stop(struct link *link, const struct core *core, const struct action *action) {
    Wire__Outcome outcome;
    Wire__Stop stop = WIRE__STOP__INIT;
    stop.job = action->job;
    stop.generation = action->generation;
    stop.signal = action->signo;
    stop.grace = action->grace_ms;
    stop.spares_signalled = action->spares_signalled;
    stop.write_grace = action->write_grace_ms;
    stop.keeps_store = action->keeps_store;
    stop.reason = empty_if_null(action->text);
    stop.keeps_ranks = action->in_place;
    stop.rejoin_within = action->rejoin_ms;
    stop.has_hung_rank = action->hung_rank >= 0;
    stop.hung_rank = MAX(action->hung_rank, 0);
    stop.outcome = memories_outcome(core, action->job, &outcome);
    link_send_batched(link, &stop.base);
}

static void offer_job(struct session *session, const struct action *action) {
    const struct job_record *record = job_records_find(session->pool->records, action->job);
    /* It may have expired while this waited for the journal. */
    if (record && can_run(session, action, record))
        send_prepare(session->link, action, record);
}

static void send_end(const struct session *session, const struct action *action) {
    const struct job_record *record = job_records_find(session->pool->records, action->job);
    if (!record)
        return;
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    Wire__Limit limit;
    outcome_describe(record->job, &end, &limit);
    link_send(session->link, &end.base);
}

#define SEND(link, Type, name, ...)                                                                \
    link_send(                                                                                     \
        link,                                                                                      \
        &(Wire__##Type){PROTOBUF_C_MESSAGE_INIT(&wire__##name##__descriptor), __VA_ARGS__}.base)

static void list_probes(const struct link_member *member, Wire__Probe *probes,
                        Wire__Examine *examine) {
    for (int i = 0; i < member->dial_count; i++) {
        const struct link_member *peer = member->dials[i].peer;
        if (!link_member_takes_part(peer))
            continue;
        Wire__Probe *probe = examine->probes[examine->n_probes++] = &probes[i];
        wire__probe__init(probe);
        probe->host = peer->name;
        probe->address = peer->address;
        probe->port = peer->port;
        probe->mark = peer->mark;
    }
}

static void send_link_order(const struct session *session, const struct link_order *order) {
    const struct core *core = session->pool->core;
    const struct link_test *test = core_find_link_test(core, order->id);
    const struct host *host = session_host(session);
    const struct link_member *member = test && host ? link_test_member(test, host) : NULL;
    if (!member && order->step != LINK_STEP_END)
        return;
    Wire__Probe probes[PEERS_DIALLED], *pointers[PEERS_DIALLED];
    Wire__TransferPeer source;
    Wire__Examine examine = WIRE__EXAMINE__INIT;
    examine.step = (Wire__Examine__Step)order->step;
    examine.id = order->id;
    examine.timeout = order->timeout_ms;
    examine.probes = pointers;
    if (order->step == LINK_STEP_LISTEN) {
        examine.address = member->address;
    } else if (order->step == LINK_STEP_DIAL) {
        list_probes(member, probes, &examine);
    } else if (order->step == LINK_STEP_MEASURE) {
        const struct host *peer = core_find_host(core, member->source->name);
        if (!peer)
            return;
        source = transfer_peer_of(peer, member->source->address);
        examine.source = &source;
        examine.bytes = link_member_fetch_size(member);
    }
    link_send(session->link, &examine.base);
}

void orders_send(struct session *session, const struct action *action) {
    struct link *link = session->link;
    Wire__Outcome outcome;
    Wire__Mark mark;
    switch (action->kind) {
    case ACTION_PREPARE:
        offer_job(session, action);
        break;
    case ACTION_START:
        send_start(session, action);
        break;
    case ACTION_STOP:
        send_stop(link, session->pool->core, action);
        break;
    case ACTION_INVITE:
        SEND(link, Invite, invite, .job = action->job, .generation = action->generation,
             .reason = action->text, .within = action->grace_ms);
        break;
    case ACTION_QUERY_RANKS:
        SEND(link, Survey, survey, .job = action->job, .serial = action->serial,
             .is_of_writes = action->is_of_writes);
        break;
    case ACTION_ASK_STACK:
        SEND(link, StackRequest, stack_request, .job = action->job, .rank = action->rank,
             .id = action->serial);
        break;
    case ACTION_SIGNAL:
        SEND(link, Signal, signal, .job = action->job, .signal = action->signo);
        break;
    case ACTION_WATCH_WRITES:
        SEND(link, WatchWrites, watch_writes, .job = action->job, .generation = action->generation);
        break;
    case ACTION_RELEASE:
        SEND(link, Release, release, .job = action->job,
             .outcome = memories_outcome(session->pool->core, action->job, &outcome));
        break;
    case ACTION_CACHE:
        cache_send_order(session, action);
        break;
    case ACTION_CHECK_HEALTH:
        SEND(link, CheckHealth, check_health, .serial = action->serial);
        break;
    case ACTION_TEST_LINKS:
        send_link_order(session, &action->link_order);
        break;
    case ACTION_CLEAR_FAULTS:
        SEND(link, ClearFaults, clear_faults, );
        break;
    case ACTION_ASK_HEARTBEAT:
        SEND(link, Heartbeat, heartbeat, .mark = memories_mark(session->pool->core, &mark),
             .challenge = action->serial);
        break;
    case ACTION_EVENT:
        SEND(link, Event, event, .kind = (char *)event_code_name(action->event),
             .text = action->text);
        break;
    case ACTION_JOB_DONE:
        send_end(session, action);
        break;
    default:
        g_assert_not_reached();
    }
    if (action->is_answered)
        rounds_expect_report(session->pool->rounds, &session->owes_report, true);
}

/* The way from an order to its link is loaded in steps, each while an earlier order is sent. */
void orders_prefetch(const GList *queued) {
    for (int turns = 1; queued && turns <= 4; queued = queued->next, turns++) {
        const struct action *action = queued->data;
        if (turns == 4) {
            prefetch(action->connection, 1);
            prefetch(action->placement.gpus, 1);
            return;
        }
        const struct session *session = action->connection ? action->connection->context : NULL;
        if (session && turns == 3) {
            prefetch(session, 1);
        } else if (session && turns == 2) {
            prefetch(session->link, 2);
            prefetch(session->started_gpus, 2);
        } else if (session) {
            link_prefetch(session->link);
        }
    }
}
