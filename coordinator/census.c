/* Brings discovery's list to the core, and the hosts that lack an agent to the launcher. */
#include "common/text.h"
#include "coordinator/internal.h"
#include "discovery/discovery.h"
#include "discovery/launcher.h"

/* Finding the hosts without agents is a pass over all, so changes within this time share one. */
#define REVIEW_MS 50
/* Agents that outlived the last coordinator dial again within this time. */
#define REDIAL_MS (6 * SECOND_MS)

struct census {
    struct coordinator *coordinator;
    struct discovery *discovery;
    struct launcher *launcher; /* NULL without --launch-agent. */
    struct event *review;
    bool has_listed;
    char *failure;
    struct log_throttle warnings;
};

static void on_review(evutil_socket_t fd, short what, void *self) {
    struct census *census = self;
    g_autoptr(GPtrArray) missing = listing_without_agents(census->coordinator->core, true);
    g_ptr_array_add(missing, NULL);
    launcher_set_missing(census->launcher, (const char *const *)missing->pdata);
}

void census_note_change(struct census *census) {
    if (census && census->launcher && !evtimer_pending(census->review, NULL))
        timer_after(census->review, REVIEW_MS);
}

static void on_hosts(const struct discovered_host *hosts, size_t count, void *self) {
    struct census *census = self;
    g_autofree struct listed_host *listed = g_new(struct listed_host, count + 1);
    int default_slots = census->coordinator->options->default_slots ?: DISCOVERY_NO_CAP;
    for (size_t i = 0; i < count; i++)
        listed[i] = (struct listed_host){
            hosts[i].name, hosts[i].slots == DISCOVERY_NO_CAP ? default_slots : hosts[i].slots};
    core_set_listing(coordinator_core(census->coordinator), listed, count);
    log_line("discovery %slists %zu host%s", census->failure ? "works again, and " : "", count,
             plural((long long)count));
    census->has_listed = true;
    census->warnings = (struct log_throttle){0};
    g_clear_pointer(&census->failure, g_free);
    census_note_change(census);
}

static void on_failure(const char *message, void *self) {
    struct census *census = self;
    struct coordinator *coordinator = census->coordinator;
    text_replace(&census->failure, message);
    if (census->has_listed || coordinator->core->active->len > 0) {
        log_throttled(&census->warnings, "discovery failed, so the last good list stands: %s",
                      message);
        return;
    }
    g_free(coordinator->failure);
    coordinator->failure = g_strconcat("discovery failed: ", message, NULL);
    event_base_loopbreak(coordinator->base);
}

struct census *census_new(struct coordinator *coordinator, bool agents_may_survive,
                          struct muster_error *err) {
    static const struct discovery_observer observer = {on_hosts, on_failure};
    const struct coordinator_options *options = coordinator->options;
    struct event_base *base = coordinator->base;
    struct census *census = g_new(struct census, 1);
    *census = (struct census){coordinator, .review = evtimer_new(base, on_review, census)};
    if (options->launch_agent)
        census->launcher = launcher_new(base, options->launch_agent, options->token, err);
    if (census->launcher || !options->launch_agent)
        census->discovery =
            discovery_start(base, options->discovery, options->discovery_interval_ms,
                            options->discovery_timeout_ms, &observer, census, err);
    if (!census->discovery) {
        census_free(census);
        return NULL;
    }
    if (census->launcher && agents_may_survive)
        timer_after(census->review, REDIAL_MS);
    return census;
}

void census_free(struct census *census) {
    if (!census)
        return;
    g_clear_pointer(&census->discovery, discovery_free);
    g_clear_pointer(&census->launcher, launcher_free);
    event_free(census->review);
    g_free(census->failure);
    g_free(census);
}

const char *census_failure(const struct census *census) {
    return census ? census->failure : NULL;
}

const char *census_launch_failure(const struct census *census, const char *host) {
    return census && census->launcher ? launcher_failure(census->launcher, host) : NULL;
}
