/* Puts the coordinator's parts together, and has the core decide after each burst of events. */
#include <errno.h>

#include "coordinator/journal/journal.h"
#include "coordinator/logs/stream.h"
#include "os/cleanup.h"
#include "os/files.h"
#include "os/listener.h"
#include "os/random.h"
#include "os/socket.h"

/* However many connect, logs must still be written and discovery run. */
#define RESERVED_DESCRIPTORS 12
/* A round walks all hosts and jobs, so a burst of events that each got one would cost their
 * product. Rounds that are costly therefore rest for a multiple of their cost. */
#define REST_PER_COST 16
#define LONGEST_REST_MS 250
/* With more answers to a start or a stop than this on their way, little can be decided yet. The
 * last of them ends the rest. */
#define WAVE_REPORTS 256

struct core *coordinator_core(struct coordinator *coordinator) {
    int64_t now_ms = clock_now_ms();
    core_set_time(coordinator->core, now_ms);
    if (now_ms >= coordinator->rests_until_ms)
        event_active(coordinator->round, EV_TIMEOUT, 0);
    else if (!coordinator->awaits_end_of_rest)
        timer_at(coordinator->round, coordinator->rests_until_ms);
    coordinator->awaits_end_of_rest = true;
    return coordinator->core;
}

void coordinator_wake(struct coordinator *coordinator) {
    coordinator->rests_until_ms = 0;
    event_active(coordinator->round, EV_TIMEOUT, 0);
}

/* The cheaper of two rounds sets the pace, so that a single large step of a reset delays nothing.
 * A small pool's rest rounds down to none. */
static void rest(struct coordinator *coordinator, int64_t cost_us) {
    int64_t rest_ms = coordinator->reports_due > WAVE_REPORTS
                          ? LONGEST_REST_MS
                          : MIN(cost_us, coordinator->round_cost_us) * REST_PER_COST / 1000;
    coordinator->round_cost_us = cost_us;
    coordinator->rests_until_ms = clock_now_ms() + MIN(rest_ms, LONGEST_REST_MS);
}

void coordinator_decide(struct coordinator *coordinator) {
    struct core *core = coordinator->core;
    core_set_time(core, clock_now_ms());
    bool walks_jobs = core->jobs_are_stale;
    int64_t before_us = walks_jobs ? clock_cpu_us() : 0;
    int64_t wake_ms = core_advance(core);
    int64_t cost_us = walks_jobs ? clock_cpu_us() - before_us : 0;
    /* Setting a timer would take back an activation, so this precedes whatever may make one. */
    evtimer_del(coordinator->round);
    coordinator->awaits_end_of_rest = false;
    timer_at(coordinator->round, wake_ms);
    orders_carry_out(coordinator);
    if (walks_jobs)
        rest(coordinator, cost_us);
}

static void on_round(evutil_socket_t fd, short what, void *self) {
    struct coordinator *coordinator = self;
    link_read_batch(coordinator->key);
    coordinator_decide(coordinator);
}

static int open_parts(struct coordinator *coordinator, struct coordinator_options *options,
                      struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = endpoint_listen(&options->listen, err);
    if (fd < 0)
        return -EIO;
    bool was_used = false;
    if ((coordinator->lock_fd = state_dir_lock(options->state_dir, "coordinator", err)) < 0 ||
        records_open(coordinator, &was_used, err) < 0 ||
        !(coordinator->journal = journal_open(coordinator, err)))
        return -EIO;
    if (options->discovery &&
        !(coordinator->discovery_sync = discovery_sync_new(coordinator, was_used, err)))
        return -EINVAL;
    coordinator->listener =
        listener_new(coordinator->base, g_steal_fd(&fd),
                     options->is_transient ? store_relay_accept : session_accept, coordinator);
    listener_reserve(coordinator->listener, RESERVED_DESCRIPTORS);
    coordinator_core(coordinator);
    return 0;
}

int coordinator_new(struct event_base *base, struct coordinator_options *options,
                    struct coordinator **ret, struct muster_error *err) {
    struct core_settings settings = {options->host_timeout_ms, options->lease_ms,
                                     (uint32_t)random_id(), options->discovery != NULL,
                                     options->matches_names_only};
    struct coordinator *coordinator = g_new(struct coordinator, 1);
    *coordinator = (struct coordinator){
        options,
        base,
        core_new(&settings, clock_now_ms()),
        evtimer_new(base, on_round, coordinator),
        .lock_fd = -1,
        .key = link_key_new(options->token),
    };
    coordinator->capacity = capacity_new(coordinator);
    int r = open_parts(coordinator, options, err);
    if (r < 0)
        coordinator_free(coordinator);
    else
        *ret = coordinator;
    return r;
}

const char *coordinator_failure(const struct coordinator *coordinator) {
    return coordinator->failure;
}

bool coordinator_has_callers(const struct coordinator *coordinator) {
    return coordinator->sessions.length > 0;
}

void coordinator_free(struct coordinator *coordinator) {
    if (!coordinator)
        return;
    listener_free(coordinator->listener);
    for (GList *node = coordinator->sessions.head; node; node = node->next)
        ((struct session *)node->data)->is_closing = true;
    while (coordinator->sessions.head)
        session_free(coordinator->sessions.head->data);
    capacity_free(coordinator->capacity);
    discovery_sync_free(coordinator->discovery_sync);
    journal_close(coordinator->journal);
    g_clear_pointer(&coordinator->records, g_hash_table_unref);
    stream_free(coordinator->timeline);
    link_key_free(coordinator->key);
    core_free(coordinator->core);
    event_free(coordinator->round);
    muster_close(&coordinator->lock_fd);
    g_free(coordinator->jobs_dir);
    g_free(coordinator->failure);
    g_free(coordinator);
}
