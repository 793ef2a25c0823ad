#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "coordinator/alerts.h"
#include "coordinator/coordinator.h"
#include "coordinator/http/http.h"
#include "launch/daemon.h"
#include "launch/flags/etcd_flags.h"
#include "os/disk/size.h"
#include "os/log.h"
#include "proto/message.h"
#include "proto/token.h"

#define DEFAULT_HTTP_PORT 29380
#define STATE_SIZE_MIN_BYTES MIB
#define HOST_TIMEOUT_MIN_MS 100
#define DISCOVERY_INTERVAL_MIN_MS 10

/* What is told of events, and decides nothing. */
struct observers {
    const char *on_event;
    int64_t on_event_timeout_ms;
    struct alerts *alerts;
    const char *http_at;
    struct endpoint http_endpoint;
    struct http *http;
};

static void on_event(const Wire__Event *event, void *self) {
    struct observers *observers = self;
    alerts_post(observers->alerts, event);
    http_count_event(observers->http, event);
}

static int check_observers(struct observers *observers, struct muster_error *err) {
    if (observers->on_event_timeout_ms <= 0)
        return muster_error_set(err, -EINVAL, "--on-event-timeout must be more than 0");
    if (observers->http_at &&
        endpoint_parse(observers->http_at, DEFAULT_HTTP_PORT, &observers->http_endpoint, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--http");
    return 0;
}

static int read_max_state_size(const char *text, int64_t *ret_bytes, struct muster_error *err) {
    if (text && size_parse_bytes(text, ret_bytes, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--max-state-size");
    if (text && *ret_bytes < STATE_SIZE_MIN_BYTES)
        return muster_error_set(err, -EINVAL, "--max-state-size must be at least %s",
                                size_format(STATE_SIZE_MIN_BYTES).text);
    return 0;
}

static int check_options(struct coordinator_options *options, const char *listen_at,
                         struct muster_error *err) {
    if (endpoint_parse(listen_at, DEFAULT_PORT, &options->listen, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--listen");
    if (options->host_timeout_ms < HOST_TIMEOUT_MIN_MS)
        return muster_error_set(err, -EINVAL, "--host-timeout must be at least %dms",
                                HOST_TIMEOUT_MIN_MS);
    if (options->lease_ms < options->host_timeout_ms)
        return muster_error_set(err, -EINVAL,
                                "--lease, %s, must be no shorter than --host-timeout, %s",
                                duration_format(options->lease_ms).text,
                                duration_format(options->host_timeout_ms).text);
    if (MIN(options->discovery_interval_ms, options->discovery_timeout_ms) <
        DISCOVERY_INTERVAL_MIN_MS)
        return muster_error_set(
            err, -EINVAL, "--discovery-interval and --discovery-timeout must be at least %dms",
            DISCOVERY_INTERVAL_MIN_MS);
    if (options->autoscale_timeout_ms <= 0)
        return muster_error_set(err, -EINVAL, "--autoscale-timeout must be more than 0");
    options->idle_timeout_ms = MAX(options->idle_timeout_ms, 1);
    if (options->launch_agent && !options->discovery)
        return muster_error_set(err, -EINVAL, "--launch-agent needs --discovery to name the hosts");
    return 0;
}

static void on_role(struct coordinator *leading, void *self) {
    http_show(((struct observers *)self)->http, leading);
    daemon_notify("STATUS=%s", leading ? "leading" : "standing by");
}

/* `standby` is NULL without --etcd. */
static int begin_serving(struct event_base *base, const struct coordinator_options *options,
                         const struct standby_status *standby, struct observers *observers,
                         struct muster_error *err) {
    if (observers->http_at &&
        !(observers->http = http_new(base, options, standby, &observers->http_endpoint, err)))
        return -EIO;
    log_set_style(LOG_DAEMON);
    log_line("coordinator listening on %s", endpoint_format(&options->listen).text);
    daemon_notify("READY=1\nSTATUS=%s on %s", standby ? "standing by" : "listening",
                  endpoint_format(&options->listen).text);
    return 0;
}

static int serve_alone(struct event_base *base, struct coordinator_options *options,
                       struct observers *observers, struct muster_error *err) {
    struct coordinator *coordinator = NULL;
    int r = candidate_check_moved_out(options->state_dir, err)
                ?: coordinator_new(base, options, &coordinator, err)
                ?: begin_serving(base, options, NULL, observers, err);
    if (r == 0) {
        http_show(observers->http, coordinator);
        daemon_run_until_stopped(base);
        if (coordinator_failure(coordinator))
            r = muster_error_set(err, -EIO, "%s", coordinator_failure(coordinator));
    }
    g_clear_pointer(&observers->http, http_free);
    coordinator_free(coordinator);
    return r;
}

static int serve_with_standbys(struct event_base *base, struct coordinator_options *options,
                               struct candidate_options standbys, struct observers *observers,
                               struct muster_error *err) {
    standbys.dashboard = observers->http_at ? &observers->http_endpoint : NULL;
    standbys.on_role = on_role;
    standbys.context = observers;
    struct candidate *candidate = NULL;
    int r = candidate_new(base, options, &standbys, &candidate, err)
                ?: begin_serving(base, options, candidate_status(candidate), observers, err);
    if (r == 0) {
        daemon_run_until_stopped(base);
        if (candidate_hand_over(candidate))
            daemon_run_until_stopped(base);
        if (candidate_failure(candidate))
            r = muster_error_set(err, -EIO, "%s", candidate_failure(candidate));
    }
    g_clear_pointer(&observers->http, http_free);
    candidate_free(candidate);
    return r;
}

static int serve(const struct command *command, struct coordinator_options *options,
                 const struct candidate_options *standbys, struct observers *observers) {
    struct muster_error err;
    daemon_notify_open();
    if (observers->on_event)
        observers->alerts = alerts_new(observers->on_event, observers->on_event_timeout_ms);
    struct event_base *base = daemon_loop_new();
    int r = standbys->etcd.urls ? serve_with_standbys(base, options, *standbys, observers, &err)
                                : serve_alone(base, options, observers, &err);
    alerts_free(observers->alerts);
    event_base_free(base);
    return r == 0         ? EXIT_SUCCESS
           : r == -EINVAL ? command_misused(command, &err)
                          : command_fail(&err);
}

static int run(const struct command *command, char **argv) {
    g_autofree char *state_dir = daemon_state_dir("coordinator");
    const char *listen_at = NULL, *max_state_size = NULL, *token_file = NULL;
    struct observers observers = {0};
    struct etcd_flags standbys = {0};
    struct coordinator_options options = {
        .state_dir = state_dir,
        .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
        .lease_ms = NEVER,
        .on_event = on_event,
        .context = &observers,
    };
    const struct flag flags[] = {
        {"listen", FLAG_TEXT, &listen_at, "ADDR:PORT", "Where to listen; port 0 takes a free one",
         "127.0.0.1:29300"},
        {"state-dir", FLAG_TEXT, &options.state_dir, "DIR",
         "Where to keep jobs and their logs (~/.local/state/muster/coordinator)"},
        {"max-state-size", FLAG_TEXT, &max_state_size, "SIZE",
         "Remove the oldest logs beyond this size (half the disk, up to 16G)"},
        {"token-file", FLAG_TEXT, &token_file, "FILE",
         "The shared secret; made if missing (~/.config/muster/token)"},
        {"host-timeout", FLAG_DURATION, &options.host_timeout_ms, "DURATION",
         "Silence after which a host is lost (10s)"},
        {"lease", FLAG_DURATION, &options.lease_ms, "DURATION",
         "How long ranks run on without the coordinator (15m)"},
        {"discovery", FLAG_TEXT, &options.discovery, "SOURCE",
         "script:CMD, file:PATH, dns:NAME, ray:URL or slurm:[JOB_NAME]"},
        {"discovery-interval", FLAG_DURATION, &options.discovery_interval_ms, "DURATION",
         "Time between polls of --discovery", "1s"},
        {"discovery-timeout", FLAG_DURATION, &options.discovery_timeout_ms, "DURATION",
         "Give up on a poll after this long", "30s"},
        {"launch-agent", FLAG_TEXT, &options.launch_agent, "TEMPLATE",
         "Starts an agent on a discovered {host}"},
        {"autoscale", FLAG_TEXT, &options.autoscale, "CMD",
         "Run by sh to start and stop hosts; it gets the demand as JSON on stdin"},
        {"autoscale-timeout", FLAG_DURATION, &options.autoscale_timeout_ms, "DURATION",
         "Kill that command after this long", "30s"},
        {"idle-timeout", FLAG_TIMEOUT, &options.idle_timeout_ms, "DURATION",
         "Time without work after which a host is idle, or never", "10m"},
        {"http", FLAG_TEXT, &observers.http_at, "ADDR:PORT",
         "Where to serve the dashboard, the JSON API and /metrics (off)"},
        {"on-event", FLAG_TEXT, &observers.on_event, "CMD",
         "Run by sh for each event, which it gets as JSON on stdin"},
        {"on-event-timeout", FLAG_DURATION, &observers.on_event_timeout_ms, "DURATION",
         "Kill that command after this long", "30s"},
        {"", FLAG_GROUP, (void *)etcd_flags_table(&standbys), .help = "With standbys"},
        {0},
    };
    flags_parse(command, flags, argv);
    if (options.lease_ms == NEVER)
        options.lease_ms = MAX(DEFAULT_LEASE_MS, options.host_timeout_ms);

    struct muster_error err;
    if (check_options(&options, listen_at, &err) < 0 || check_observers(&observers, &err) < 0 ||
        read_max_state_size(max_state_size, &options.max_state_bytes, &err) < 0 ||
        etcd_flags_finish(&standbys, &err) < 0)
        return command_misused(command, &err);
    G_GNUC_UNUSED g_autofree char *password = standbys.password;
    g_autofree char *token = NULL;
    if (token_read_or_make(token_file, &token, &err) < 0)
        return command_fail(&err);
    options.token = token;
    return serve(command, &options, &standbys.options, &observers);
}

const struct command coordinator_command = {
    .name = "coordinator",
    .arguments = "[FLAGS]",
    .summary = "Assign jobs to hosts; run one on the head node",
    .details =
        "Whoever has the token can run commands on every host.\n\n"
        "Examples:\n"
        "  muster coordinator --listen 0.0.0.0:29300\n"
        "  muster coordinator --listen 0.0.0.0:29300 --discovery file:hosts --launch-agent \\\n"
        "      'ssh {host} muster agent --coordinator head --name {host} --token-file -'\n",
    .is_daemon = true,
    .run = run,
};
