#include "discovery/discovery.h"

#include <errno.h>

#include "common/text.h"
#include "discovery/source.h"
#include "discovery/sources/dns.h"
#include "discovery/sources/file.h"
#include "discovery/sources/ray.h"
#include "discovery/sources/script.h"
#include "discovery/sources/slurm.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/command.h"

#define UNSETTLED_RETRY_MS 100
/* A source that can enforce the time-out itself knows more about the cause, so it speaks first. */
#define OVERDUE_MARGIN_MS SECOND_MS

static const struct source *const sources[] = {&source_script, &source_file, &source_dns,
                                               &source_ray, &source_slurm};

/* Counted references, because a hung poll may outlive the discovery. */
struct poller {
    const struct source *source;
    struct query query;
    struct command_stop stop;
    struct discovery *discovery; /* Only for the loop. */
    int result;
    GArray *hosts;
    struct muster_error err;
};

struct discovery {
    struct event_base *base;
    struct discovery_observer observer;
    void *context;
    int64_t interval_ms;
    struct poller *poller;
    struct background *running;
    int64_t started_ms;
    struct event *timer; /* For the next poll or, while one runs, for its being overdue. */
    GArray *reported;    /* NULL before the first good poll, and after a failure. */
};

static void poller_clear(void *self) {
    struct poller *poller = self;
    g_free(poller->query.argument);
    if (poller->query.memory)
        poller->source->free_memory(poller->query.memory);
    g_clear_pointer(&poller->hosts, g_array_unref);
    g_mutex_clear(&poller->stop.lock);
}

static void poller_release(void *self) {
    g_atomic_rc_box_release_full(self, poller_clear);
}

static void poller_work(void *self) {
    struct poller *poller = self;
    g_autoptr(GHashTable) list = host_list_new();
    poller->result = poller->source->poll(&poller->query, list, &poller->err);
    if (poller->result == 0)
        poller->hosts = host_list_sort(list);
}

static bool hosts_equal(const GArray *a, const GArray *b) {
    if (a->len != b->len)
        return false;
    const struct discovered_host *left = (void *)a->data, *right = (void *)b->data;
    for (size_t i = 0; i < a->len; i++)
        if (left[i].slots != right[i].slots || !g_str_equal(left[i].name, right[i].name))
            return false;
    return true;
}

static void report_hosts(struct discovery *discovery, GArray *hosts) {
    if (discovery->reported && hosts_equal(discovery->reported, hosts))
        return;
    g_clear_pointer(&discovery->reported, g_array_unref);
    discovery->reported = g_array_ref(hosts);
    discovery->observer.on_hosts((void *)hosts->data, hosts->len, discovery->context);
}

static void report_failure(struct discovery *discovery, const struct muster_error *err) {
    g_clear_pointer(&discovery->reported, g_array_unref);
    g_autofree char *line = text_one_line(err->message);
    discovery->observer.on_failure(line, discovery->context);
}

static void poller_done(void *self) {
    struct poller *poller = self;
    struct discovery *discovery = poller->discovery;
    g_autoptr(GArray) hosts = g_steal_pointer(&poller->hosts);
    discovery->running = NULL;
    if (poller->result == SOURCE_UNSETTLED) {
        timer_after(discovery->timer, UNSETTLED_RETRY_MS);
        return;
    }
    timer_after(discovery->timer, discovery->interval_ms);
    if (hosts)
        report_hosts(discovery, hosts);
    else
        report_failure(discovery, &poller->err);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
    static const struct background_task task = {poller_work, poller_done, poller_release};
    struct discovery *discovery = self;
    struct poller *poller = discovery->poller;
    struct muster_error err;
    timer_at(discovery->timer, clock_now_ms() + poller->query.timeout_ms + OVERDUE_MARGIN_MS);
    if (discovery->running) {
        /* A system call cannot be taken back, and a second thread would only hang beside it. */
        muster_error_format(&err, "%s:%.200s has not answered for %s", poller->source->scheme,
                            poller->query.argument,
                            duration_format(clock_now_ms() - discovery->started_ms).text);
        report_failure(discovery, &err);
        return;
    }
    discovery->started_ms = clock_now_ms();
    discovery->running =
        background_start(discovery->base, &task, g_atomic_rc_box_acquire(poller), &err);
    if (!discovery->running) {
        timer_after(discovery->timer, discovery->interval_ms);
        report_failure(discovery, &err);
    }
}

struct discovery *discovery_start_source(struct event_base *base, const struct source *source,
                                         const char *argument, int64_t interval_ms,
                                         int64_t timeout_ms,
                                         const struct discovery_observer *observer, void *context) {
    struct discovery *discovery = g_new(struct discovery, 1);
    struct poller *poller = g_atomic_rc_box_new0(struct poller);
    poller->source = source;
    poller->query = (struct query){g_strdup(argument), timeout_ms, NULL, &poller->stop};
    poller->discovery = discovery;
    g_mutex_init(&poller->stop.lock);
    *discovery = (struct discovery){
        .base = base,
        .observer = *observer,
        .context = context,
        .interval_ms = interval_ms,
        .poller = poller,
        .timer = evtimer_new(base, on_timer, discovery),
    };
    timer_after(discovery->timer, 0);
    return discovery;
}

struct discovery *discovery_start(struct event_base *base, const char *source, int64_t interval_ms,
                                  int64_t timeout_ms, const struct discovery_observer *observer,
                                  void *context, struct muster_error *err) {
    g_autofree char *scheme = g_strndup(source, strcspn(source, ":"));
    const char *argument = source + strlen(scheme);
    argument += *argument == ':';
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        if (g_str_equal(scheme, sources[i]->scheme) &&
            (*argument || sources[i]->allows_no_argument))
            return discovery_start_source(base, sources[i], argument, interval_ms, timeout_ms,
                                          observer, context);
    return muster_error_set(err, NULL,
                            "'%s' is not a discovery source; write script:CMD, file:PATH, "
                            "dns:NAME, ray:URL or slurm:[JOB_NAME]",
                            source);
}

void discovery_free(struct discovery *discovery) {
    if (!discovery)
        return;
    command_stop_request(&discovery->poller->stop);
    background_abandon(discovery->running);
    poller_release(discovery->poller);
    event_free(discovery->timer);
    g_clear_pointer(&discovery->reported, g_array_unref);
    g_free(discovery);
}
