/* Puts the coordinator's parts together, and carries out the core's actions. */
#include "coordinator/coordinator.h"

#include <errno.h>

#include "coordinator/access/tokens.h"
#include "coordinator/api/outcome.h"
#include "coordinator/api/pool.h"
#include "coordinator/autoscale.h"
#include "coordinator/code/store.h"
#include "coordinator/discovery_sync.h"
#include "coordinator/journal/journal.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "coordinator/server/server.h"
#include "coordinator/takeover.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "os/random.h"
#include "os/socket.h"

struct coordinator {
    struct pool pool;
    struct core *core;
    struct server *server;
    int lock_fd;
    uint64_t last_commit; /* While it hands over. */
    bool has_stopped;
};

static bool may_act(const struct coordinator *coordinator) {
    return !coordinator->has_stopped && leadership_holds(coordinator->pool.options->leadership);
}

static void publish_event(const struct pool *pool, const struct action *action,
                          struct job_record *record) {
    Wire__Event event = WIRE__EVENT__INIT;
    Wire__Limit limit;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = (char *)event_code_name(action->event);
    event.text = action->text;
    event.by = empty_if_null(action->by);
    event.generation = action->generation;
    event.job_id = record ? record->job->id : 0;
    event.limit =
        record && action->event == EVENT_FAILED ? outcome_limit(record->job, &limit) : NULL;
    Wire__Culprit culprit = WIRE__CULPRIT__INIT;
    culprit.rank = action->culprit.rank;
    culprit.host = action->culprit.host;
    culprit.stack = empty_if_null(action->culprit.stack);
    culprit.cost = action->culprit.cost;
    event.culprit = culprit.host ? &culprit : NULL;
    stream_add(pool->records->timeline, &event.base);
    if (pool->options->on_event)
        pool->options->on_event(&event, pool->options->context);
    if (!record) {
        log_line("%s", action->text);
        return;
    }
    log_line("job %u: %s", record->job->id, action->text);
    job_record_add_event(record, &event);
}

static Wire__JobSpec *unpack_spec(const struct action *action) {
    gsize size = 0;
    const uint8_t *packed = g_bytes_get_data(action->spec, &size);
    return wire__job_spec__unpack(NULL, size, packed);
}

static void open_record(const struct pool *pool, const struct action *action) {
    Wire__JobSpec *spec = unpack_spec(action);
    code_store_note_job(pool->code, spec, true);
    if (action->kind == ACTION_JOB_SUBMITTED)
        job_records_create(pool->records, core_find_pending_job(pool->core, action->job), spec);
    else
        job_records_restore(pool->records, rounds_input(pool->rounds),
                            core_find_job(pool->core, action->job), spec);
}

static void remove_record(const struct pool *pool, struct job_record *record) {
    code_store_note_job(pool->code, record->spec, false);
    job_records_remove(pool->records, record);
}

static bool changes_who_is_connected(const struct action *action) {
    return action->kind == ACTION_WELCOME ||
           (action->kind == ACTION_EVENT &&
            (action->event == EVENT_HOST_LEFT || action->event == EVENT_HOST_LOST));
}

static void carry_out(struct coordinator *coordinator, struct action *action, const GList *next) {
    const struct pool *pool = &coordinator->pool;
    if (changes_who_is_connected(action))
        discovery_sync_note_change(pool->discovery_sync);
    if (action->is_for_agent) {
        server_send_order(action, next);
        return;
    }
    /* No order is to wait for an event to be published. */
    server_flush_orders(coordinator->server);
    struct job_record *record = job_records_find(pool->records, action->job);
    switch (action->kind) {
    case ACTION_EVENT:
        publish_event(pool, action, record);
        break;
    case ACTION_JOB_SUBMITTED:
    case ACTION_JOB_RECALLED:
        open_record(pool, action);
        break;
    case ACTION_GENERATION_OVER:
        journal_add_past_generation(pool->journal, record->job->id, g_steal_pointer(&action->past),
                                    pool->epoch_ms);
        break;
    case ACTION_JOB_DONE:
        if (record) /* It may have expired while this waited for the journal. */
            job_record_end(record);
        break;
    case ACTION_JOB_REJECTED:
        server_note_rejection(coordinator->server, action);
        remove_record(pool, record);
        break;
    case ACTION_LINKS_TESTED:
        server_note_link_test(coordinator->server, action);
        break;
    case ACTION_JOB_EXPIRED:
        remove_record(pool, record);
        break;
    default:
        g_assert_not_reached();
    }
}

/* One reading of the clocks' offset stands for long, so that a moment reads the same each time. */
static void update_epoch(struct pool *pool) {
    int64_t epoch_ms = clock_to_wall_ms(0);
    if (ABS(epoch_ms - pool->epoch_ms) <= SECOND_MS)
        return;
    pool->epoch_ms = epoch_ms;
    core_clock_was_set(rounds_input(pool->rounds));
}

static void write_journal(struct pool *pool) {
    const struct core *core = pool->core;
    if (core->commits_begun == core->commits_ended)
        wait_meter_end(&pool->commits, clock_now_ms());
    journal_write_changes(pool->journal);
    if (core->commits_begun > core->commits_ended && !pool->commits.is_waiting)
        wait_meter_begin(&pool->commits, clock_now_ms());
}

/* The one place where actions leave the core. Only the loop calls it. An action may lead to an
 * input, such as a link that closes, and that to more actions. */
static void drain(struct coordinator *coordinator) {
    if (!may_act(coordinator))
        return;
    update_epoch(&coordinator->pool);
    for (GQueue due; (due = core_take_actions(coordinator->core)).length > 0;) {
        for (struct action *action; (action = actions_pop(&due)); action_free(action))
            carry_out(coordinator, action, due.head);
        server_flush_orders(coordinator->server);
    }
    write_journal(&coordinator->pool);
    server_answer_requests(coordinator->server);
}

static void on_drain(evutil_socket_t fd, short what, void *self) {
    drain(self);
}

static void on_round(evutil_socket_t fd, short what, void *self) {
    struct coordinator *coordinator = self;
    const struct leadership *leadership = coordinator->pool.options->leadership;
    server_read_pending(coordinator->server);
    if (leadership)
        core_set_time(coordinator->core, clock_now_ms());
    if (leadership && core_is_cut_off(coordinator->core))
        leadership->resign(leadership->context, "no host can reach it, so a standby may take over");
    if (!may_act(coordinator))
        return;
    rounds_begin(coordinator->pool.rounds);
    drain(coordinator);
    rounds_end(coordinator->pool.rounds);
}

/* Returns the listening socket. */
static int claim_port_and_folder(struct coordinator *coordinator,
                                 struct coordinator_options *options, struct muster_error *err) {
    if (options->leadership)
        return socket_share(options->leadership->listen_fd, err);
    MUSTER_AUTOCLOSE int fd = endpoint_listen(&options->listen, err);
    if (fd < 0 ||
        (coordinator->lock_fd = state_dir_lock(options->state_dir, "coordinator", err)) < 0)
        return -EIO;
    return g_steal_fd(&fd);
}

static int open_parts(struct coordinator *coordinator, struct coordinator_options *options,
                      struct muster_error *err) {
    struct pool *pool = &coordinator->pool;
    MUSTER_AUTOCLOSE int fd = claim_port_and_folder(coordinator, options, err);
    if (fd < 0 ||
        !(pool->records = job_records_open(pool->base, options->state_dir, options->max_state_bytes,
                                           pool->rounds->drain, err)))
        return -EIO;
    core_skip_job_ids(rounds_input(pool->rounds), pool->records->last_id_found);
    pool->journal =
        journal_open(pool->base, options->state_dir, options->is_transient, options->leadership,
                     pool->rounds, pool->records, pool->tokens, err);
    if (!pool->journal)
        return -EIO;
    if (options->discovery && !(pool->discovery_sync = discovery_sync_new(
                                    pool->base, options, pool->rounds,
                                    pool->records->was_used || options->leadership, err)))
        return -EINVAL;
    pool->code = code_store_new(pool);
    pool->autoscale = autoscale_new(pool);
    coordinator->server = server_new(pool, g_steal_fd(&fd));
    if (options->leadership)
        takeover_announce(pool);
    return 0;
}

int coordinator_check_options(struct event_base *base, const struct coordinator_options *options,
                              struct muster_error *err) {
    if (!options->discovery)
        return 0;
    struct discovery_sync *sync = discovery_sync_new(base, options, NULL, false, err);
    int r = sync ? 0 : -EINVAL;
    discovery_sync_free(sync);
    return r;
}

int coordinator_new(struct event_base *base, struct coordinator_options *options,
                    struct coordinator **ret, struct muster_error *err) {
    struct core_settings settings = {
        options->host_timeout_ms,    options->lease_ms,
        (uint32_t)random_id(),       options->discovery != NULL,
        options->matches_names_only, options->is_transient ? 0 : random_id()};
    struct core *core = core_new(&settings, clock_now_ms());
    struct coordinator *coordinator = g_new(struct coordinator, 1);
    *coordinator = (struct coordinator){
        {options, base, core, rounds_new(base, core, on_round, on_drain, coordinator),
         .tokens = tokens_new(options->token), .epoch_ms = clock_to_wall_ms(0)},
        core,
        .lock_fd = -1,
    };
    int r = open_parts(coordinator, options, err);
    if (r < 0)
        coordinator_free(coordinator);
    else
        *ret = coordinator;
    return r;
}

const struct pool *coordinator_pool(const struct coordinator *coordinator) {
    return &coordinator->pool;
}

const char *coordinator_failure(const struct coordinator *coordinator) {
    return discovery_sync_fatal_failure(coordinator->pool.discovery_sync);
}

bool coordinator_has_callers(const struct coordinator *coordinator) {
    return server_has_callers(coordinator->server);
}

void coordinator_adopt_link(struct coordinator *coordinator, struct link *link) {
    server_adopt_link(coordinator->server, link);
}

void coordinator_hand_over(struct coordinator *coordinator) {
    server_ignore_callers(coordinator->server);
    coordinator->last_commit = core_request_commit(rounds_urgent_input(coordinator->pool.rounds));
}

bool coordinator_has_handed_over(struct coordinator *coordinator) {
    if (coordinator->core->commits_ended < coordinator->last_commit)
        return false;
    drain(coordinator);
    coordinator->has_stopped = true;
    return server_finish_log_feeds(coordinator->server);
}

void coordinator_free(struct coordinator *coordinator) {
    if (!coordinator)
        return;
    server_free(coordinator->server);
    code_store_free(coordinator->pool.code);
    autoscale_free(coordinator->pool.autoscale);
    discovery_sync_free(coordinator->pool.discovery_sync);
    journal_close(coordinator->pool.journal);
    tokens_free(coordinator->pool.tokens);
    job_records_free(coordinator->pool.records);
    rounds_free(coordinator->pool.rounds);
    core_free(coordinator->core);
    muster_close(&coordinator->lock_fd);
    g_free(coordinator);
}
