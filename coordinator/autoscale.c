#include "coordinator/autoscale.h"

#include "common/text.h"
#include "coordinator/api/demand_json.h"
#include "coordinator/api/event_json.h"
#include "coordinator/coordinator.h"
#include "coordinator/core/scaling/offers.h"
#include "coordinator/rounds.h"
#include "os/clock.h"
#include "os/command.h"
#include "os/log.h"

#define LOOK_MS 250
/* Each look walks the pool, so a large one gets fewer. */
#define HOSTS_FOR_EACH_MS 5
#define RETRY_MS (5 * SECOND_MS)
/* So that a command without a memory makes up for a host that never came. */
#define REMIND_MS MINUTE_MS
/* A host that is still there after this long is not going to be stopped. */
#define OFFER_MS (10 * MINUTE_MS)

struct autoscale {
    const struct pool *pool;
    struct event *timer;
    struct running_command *running;
    char *told; /* The last input. */
    int64_t began_ms, ended_ms;
    char *failure;
    struct log_throttle failures;
};

/* It may have stopped some hosts before it failed, but they then leave as any other does. */
static void note_end(struct autoscale *autoscale, const char *failure) {
    autoscale->ended_ms = clock_now_ms();
    if (autoscale->failure && !failure)
        log_line("the --autoscale command works again");
    text_replace(&autoscale->failure, failure);
    if (!failure)
        return;
    log_throttled(&autoscale->failures, "%s", failure);
    core_withdraw_offers(rounds_input(autoscale->pool->rounds), NEVER,
                         "the --autoscale command failed");
}

static void on_end(void *self, const struct command_result *result) {
    note_end(self, result->error ? result->message : NULL);
}

static void on_gone(void *self) {
    struct autoscale *autoscale = self;
    g_clear_pointer(&autoscale->running, command_free);
}

static void run_command(struct autoscale *autoscale) {
    static const struct command_observer observer = {.on_end = on_end, .on_gone = on_gone};
    const struct coordinator_options *options = autoscale->pool->options;
    g_autofree char *script = g_strconcat("exec >/dev/null; ", options->autoscale, NULL);
    char *argv[] = {"/bin/sh", "-c", script, NULL};
    struct command_spec spec = {"the --autoscale command", argv,
                                .timeout_ms = options->autoscale_timeout_ms,
                                .input = autoscale->told};
    struct muster_error err;
    autoscale->began_ms = clock_now_ms();
    autoscale->running = command_start(autoscale->pool->base, &spec, &observer, autoscale, &err);
    if (!autoscale->running)
        note_end(autoscale, err.message);
}

/* With the hosts that have joined, so that the command can tell which are still to come. */
static char *describe(const struct core *core, const struct demand *demand) {
    json_auto_t *described = demand_describe(demand);
    json_t *hosts = json_array();
    FOR_EACH_HOST (host, core)
        if (host_is_connected(host))
            json_array_append_new(hosts, json_of_bytes(host->name, -1));
    json_object_set_new(described, "hosts", hosts);
    g_autofree char *line = json_dumps(described, JSON_COMPACT);
    return g_strconcat(line, "\n", NULL);
}

static bool has_old_offer(const struct demand *demand, int64_t offered_by_ms) {
    FOR_EACH (struct host, host, demand->idle_hosts)
        if (host->is_offered && host->offered_ms <= offered_by_ms)
            return true;
    return false;
}

static void look(struct autoscale *autoscale) {
    const struct pool *pool = autoscale->pool;
    int64_t now_ms = clock_now_ms();
    g_auto(Demand) demand = demand_of_pool(pool);
    if (demand.slots > 0 && has_old_offer(&demand, now_ms - OFFER_MS)) {
        core_withdraw_offers(rounds_input(pool->rounds), now_ms - OFFER_MS,
                             "it was not stopped, and jobs lack slots");
        return;
    }
    /* Only a command that is known to work gets hosts, or one that hangs would hold jobs up. */
    if (autoscale->failure || !autoscale->told)
        g_ptr_array_set_size(demand.idle_hosts, 0);
    FOR_EACH (struct host, host, demand.idle_hosts)
        if (!host->is_offered)
            core_offer_host(rounds_input(pool->rounds), host);
    g_autofree char *input = describe(pool->core, &demand);
    bool is_due = autoscale->failure || ((demand.slots > 0 || demand.idle_hosts->len > 0) &&
                                         now_ms >= autoscale->began_ms + REMIND_MS);
    if (!is_due && g_strcmp0(input, autoscale->told) == 0)
        return;
    text_replace(&autoscale->told, input);
    run_command(autoscale);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
    struct autoscale *autoscale = self;
    const struct core *core = autoscale->pool->core;
    bool rests = autoscale->failure && clock_now_ms() < autoscale->ended_ms + RETRY_MS;
    /* Before a round that is due, jobs lack the slots that it will grant. */
    if (!autoscale->running && !rests && !core->grants_are_stale && !core_awaits_reconnects(core))
        look(autoscale);
    timer_after(autoscale->timer, LOOK_MS + g_tree_nnodes(core->hosts) / HOSTS_FOR_EACH_MS);
}

struct autoscale *autoscale_new(const struct pool *pool) {
    if (!pool->options->autoscale) {
        core_withdraw_offers(rounds_input(pool->rounds), NEVER, "there is no --autoscale command");
        return NULL;
    }
    struct autoscale *autoscale = g_new(struct autoscale, 1);
    *autoscale = (struct autoscale){pool, evtimer_new(pool->base, on_timer, autoscale)};
    timer_after(autoscale->timer, LOOK_MS);
    return autoscale;
}

void autoscale_free(struct autoscale *autoscale) {
    if (!autoscale)
        return;
    g_clear_pointer(&autoscale->running, command_free);
    event_free(autoscale->timer);
    g_free(autoscale->told);
    g_free(autoscale->failure);
    g_free(autoscale);
}

const char *autoscale_failure(const struct autoscale *autoscale) {
    return autoscale ? autoscale->failure : NULL;
}
