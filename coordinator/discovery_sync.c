#include "coordinator/discovery_sync.h"

#include "common/text.h"
#include "coordinator/coordinator.h"
#include "coordinator/rounds.h"
#include "discovery/discovery.h"
#include "discovery/launcher.h"
#include "os/clock.h"
#include "os/log.h"

/* Finding the hosts without agents is a pass over all, so changes within this time share one. */
#define REVIEW_MS 50
/* Agents that outlived the last coordinator dial again within this time. */
#define REDIAL_MS (6 * SECOND_MS)

struct discovery_sync {
    struct event_base *base;
    const struct coordinator_options *options;
    struct rounds *rounds;
    struct discovery *discovery;
    struct launcher *launcher; /* NULL without --launch-agent. */
    struct event *review;
    bool has_listed;
    char *failure, *fatal_failure;
    struct log_throttle warnings;
};

static void on_review(evutil_socket_t fd, short what, void *self) {
    struct discovery_sync *sync = self;
    g_autoptr(GPtrArray) missing = listing_without_agents(sync->rounds->core, true);
    g_ptr_array_add(missing, NULL);
    launcher_set_missing(sync->launcher, (const char *const *)missing->pdata);
}

void discovery_sync_note_change(struct discovery_sync *sync) {
    if (sync && sync->launcher && !evtimer_pending(sync->review, NULL))
        timer_after(sync->review, REVIEW_MS);
}

static void on_hosts(const struct discovered_host *hosts, size_t count, void *self) {
    struct discovery_sync *sync = self;
    g_autofree struct listed_host *listed = g_new(struct listed_host, count + 1);
    int default_slots = sync->options->default_slots ?: DISCOVERY_NO_CAP;
    for (size_t i = 0; i < count; i++)
        listed[i] = (struct listed_host){
            hosts[i].name, hosts[i].slots == DISCOVERY_NO_CAP ? default_slots : hosts[i].slots};
    core_set_listing(rounds_input(sync->rounds), listed, count);
    log_line("discovery %slists %zu host%s", sync->failure ? "works again, and " : "", count,
             plural((long long)count));
    sync->has_listed = true;
    sync->warnings = (struct log_throttle){0};
    g_clear_pointer(&sync->failure, g_free);
    discovery_sync_note_change(sync);
}

static void on_failure(const char *message, void *self) {
    struct discovery_sync *sync = self;
    text_replace(&sync->failure, message);
    if (sync->has_listed || sync->rounds->core->active->len > 0) {
        log_throttled(&sync->warnings, "discovery failed, so the last good list stands: %s",
                      message);
        return;
    }
    g_free(sync->fatal_failure);
    sync->fatal_failure = g_strconcat("discovery failed: ", message, NULL);
    event_base_loopbreak(sync->base);
}

struct discovery_sync *discovery_sync_new(struct event_base *base,
                                          const struct coordinator_options *options,
                                          struct rounds *rounds, bool agents_may_survive,
                                          struct muster_error *err) {
    static const struct discovery_observer observer = {on_hosts, on_failure};
    struct discovery_sync *sync = g_new(struct discovery_sync, 1);
    *sync = (struct discovery_sync){base, options, rounds,
                                    .review = evtimer_new(base, on_review, sync)};
    if (options->launch_agent)
        sync->launcher = launcher_new(base, options->launch_agent, options->token, err);
    if (sync->launcher || !options->launch_agent)
        sync->discovery = discovery_start(base, options->discovery, options->discovery_interval_ms,
                                          options->discovery_timeout_ms, &observer, sync, err);
    if (!sync->discovery) {
        discovery_sync_free(sync);
        return NULL;
    }
    if (sync->launcher && agents_may_survive)
        timer_after(sync->review, REDIAL_MS);
    return sync;
}

void discovery_sync_free(struct discovery_sync *sync) {
    if (!sync)
        return;
    g_clear_pointer(&sync->discovery, discovery_free);
    g_clear_pointer(&sync->launcher, launcher_free);
    event_free(sync->review);
    g_free(sync->failure);
    g_free(sync->fatal_failure);
    g_free(sync);
}

const char *discovery_sync_failure(const struct discovery_sync *sync) {
    return sync ? sync->failure : NULL;
}

const char *discovery_sync_fatal_failure(const struct discovery_sync *sync) {
    return sync ? sync->fatal_failure : NULL;
}

const char *discovery_sync_launch_failure(const struct discovery_sync *sync, const char *host) {
    return sync && sync->launcher ? launcher_failure(sync->launcher, host) : NULL;
}
