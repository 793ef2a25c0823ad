/* Brings discovery's list to the core, and the hosts that lack an agent to the launcher. */
#include "common/text.h"
#include "coordinator/internal.h"
#include "discovery/discovery.h"
#include "discovery/launcher.h"

/* Finding the hosts without agents is a pass over all, so changes within this time share one. */
#define REVIEW_MS 50
/* Agents that outlived the last coordinator dial again within this time. */
#define REDIAL_MS (6 * SECOND_MS)

struct discovery_sync {
    struct coordinator *coordinator;
    struct discovery *discovery;
    struct launcher *launcher; /* NULL without --launch-agent. */
    struct event *review;
    bool has_listed;
    char *failure;
    struct log_throttle warnings;
};

static void on_review(evutil_socket_t fd, short what, void *self) {
    struct discovery_sync *discovery_sync = self;
    g_autoptr(GPtrArray) missing = listing_without_agents(discovery_sync->coordinator->core, true);
    g_ptr_array_add(missing, NULL);
    launcher_set_missing(discovery_sync->launcher, (const char *const *)missing->pdata);
}

void discovery_sync_note_change(struct discovery_sync *discovery_sync) {
    if (discovery_sync && discovery_sync->launcher &&
        !evtimer_pending(discovery_sync->review, NULL))
        timer_after(discovery_sync->review, REVIEW_MS);
}

static void on_hosts(const struct discovered_host *hosts, size_t count, void *self) {
    struct discovery_sync *discovery_sync = self;
    g_autofree struct listed_host *listed = g_new(struct listed_host, count + 1);
    int default_slots = discovery_sync->coordinator->options->default_slots ?: DISCOVERY_NO_CAP;
    for (size_t i = 0; i < count; i++)
        listed[i] = (struct listed_host){
            hosts[i].name, hosts[i].slots == DISCOVERY_NO_CAP ? default_slots : hosts[i].slots};
    core_set_listing(coordinator_core(discovery_sync->coordinator), listed, count);
    log_line("discovery %slists %zu host%s", discovery_sync->failure ? "works again, and " : "",
             count, plural((long long)count));
    discovery_sync->has_listed = true;
    discovery_sync->warnings = (struct log_throttle){0};
    g_clear_pointer(&discovery_sync->failure, g_free);
    discovery_sync_note_change(discovery_sync);
}

static void on_failure(const char *message, void *self) {
    struct discovery_sync *discovery_sync = self;
    struct coordinator *coordinator = discovery_sync->coordinator;
    text_replace(&discovery_sync->failure, message);
    if (discovery_sync->has_listed || coordinator->core->active->len > 0) {
        log_throttled(&discovery_sync->warnings,
                      "discovery failed, so the last good list stands: %s", message);
        return;
    }
    g_free(coordinator->failure);
    coordinator->failure = g_strconcat("discovery failed: ", message, NULL);
    event_base_loopbreak(coordinator->base);
}

struct discovery_sync *discovery_sync_new(struct coordinator *coordinator, bool agents_may_survive,
                                          struct muster_error *err) {
    static const struct discovery_observer observer = {on_hosts, on_failure};
    const struct coordinator_options *options = coordinator->options;
    struct event_base *base = coordinator->base;
    struct discovery_sync *discovery_sync = g_new(struct discovery_sync, 1);
    *discovery_sync = (struct discovery_sync){
        coordinator, .review = evtimer_new(base, on_review, discovery_sync)};
    if (options->launch_agent)
        discovery_sync->launcher = launcher_new(base, options->launch_agent, options->token, err);
    if (discovery_sync->launcher || !options->launch_agent)
        discovery_sync->discovery =
            discovery_start(base, options->discovery, options->discovery_interval_ms,
                            options->discovery_timeout_ms, &observer, discovery_sync, err);
    if (!discovery_sync->discovery) {
        discovery_sync_free(discovery_sync);
        return NULL;
    }
    if (discovery_sync->launcher && agents_may_survive)
        timer_after(discovery_sync->review, REDIAL_MS);
    return discovery_sync;
}

void discovery_sync_free(struct discovery_sync *discovery_sync) {
    if (!discovery_sync)
        return;
    g_clear_pointer(&discovery_sync->discovery, discovery_free);
    g_clear_pointer(&discovery_sync->launcher, launcher_free);
    event_free(discovery_sync->review);
    g_free(discovery_sync->failure);
    g_free(discovery_sync);
}

const char *discovery_sync_failure(const struct discovery_sync *discovery_sync) {
    return discovery_sync ? discovery_sync->failure : NULL;
}

const char *discovery_sync_launch_failure(const struct discovery_sync *discovery_sync,
                                          const char *host) {
    return discovery_sync && discovery_sync->launcher
               ? launcher_failure(discovery_sync->launcher, host)
               : NULL;
}
