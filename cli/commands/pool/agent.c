#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/probe.h"
#include "common/duration.h"
#include "compat/horovod/agent/adapter.h"
#include "launch/daemon.h"
#include "launch/flags/flags.h"
#include "os/log.h"
#include "proto/message.h"
#include "proto/token.h"
#include "store/service.h"
#include "worker/agent.h"

#define CHECK_INTERVAL_MIN_MS 10
#define DEFAULT_TRANSFER_PORT 29301
#define DEFAULT_PROBE_PORT 29381

static int resolve_own_address(const char *given, struct address_text *ret,
                               struct muster_error *err) {
    int port = daemon_resolve_address(given, ret, err);
    if (port < 0)
        return port;
    if (port || g_str_equal(ret->text, "0.0.0.0") || g_str_equal(ret->text, "::"))
        return muster_error_set(err, -EINVAL,
                                "give one address by which other hosts reach this one, and no "
                                "port, rather than '%s'",
                                given);
    return 0;
}

static int check_options(const struct agent_options *options, struct muster_error *err) {
    if (host_name_check(options->name, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--name");
    if (labels_check(options->labels, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--label");
    for (char **entry = options->store_allow; entry && *entry; entry++)
        if (store_check_allowed(*entry, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--store-allow");
    if (options->drain_signal == SIGKILL || options->drain_signal == SIGSTOP ||
        options->drain_signal == SIGCHLD)
        return muster_error_set(err, -EINVAL,
                                "--drain-signal cannot be KILL, STOP or CHLD; try TERM or USR1");
    if (MIN(options->health_timeout_ms,
            MIN(options->health_interval_ms, options->preemption_interval_ms)) <
        CHECK_INTERVAL_MIN_MS)
        return muster_error_set(err, -EINVAL,
                                "the intervals and time-outs of checks must be at least %dms",
                                CHECK_INTERVAL_MIN_MS);
    return 0;
}

/* Whether the agent has joined, for the probe and the service manager. */
struct readiness {
    const char *dialled;
    struct probe *probe;
    bool has_joined;
};

static void on_link(const struct endpoint *joined, void *self) {
    struct readiness *readiness = self;
    bool has_joined = joined != NULL;
    if (has_joined == readiness->has_joined)
        return;
    readiness->has_joined = has_joined;
    probe_set_ready(readiness->probe, has_joined);
    daemon_notify("STATUS=%s %s", has_joined ? "joined" : "connecting to",
                  joined ? endpoint_format(joined).text : readiness->dialled);
}

static int run_agent(struct event_base *base, const struct agent_options *options,
                     const char *dialled, struct muster_error *err) {
    struct agent *agent = agent_new(base, options, err);
    if (!agent)
        return -EIO;
    log_set_style(LOG_DAEMON);
    /* Before it has joined, so that a host can boot while the coordinator is down. */
    daemon_notify("READY=1\nSTATUS=connecting to %s", dialled);
    event_base_dispatch(base);
    int r = agent_failure(agent) ? muster_error_set(err, -EIO, "%s", agent_failure(agent)) : 0;
    agent_free(agent);
    return r;
}

static int serve(struct agent_options options, const char *given, struct endpoint *probe_at) {
    struct muster_error err;
    struct address_text only = endpoint_format(&options.coordinators.at[0]);
    struct readiness readiness = {options.coordinators.count > 1 ? given : only.text};
    options.on_link = on_link;
    options.context = &readiness;
    daemon_notify_open();
    struct event_base *base = daemon_loop_new();
    int r = probe_at && !(readiness.probe = probe_new(base, probe_at, &err))
                ? muster_error_prefix(&err, -EIO, "--probe-listen")
                : run_agent(base, &options, readiness.dialled, &err);
    probe_free(readiness.probe);
    event_base_free(base);
    return r < 0 ? command_fail(&err) : EXIT_SUCCESS;
}

static int run(const struct command *command, char **argv) {
    const char *coordinator = NULL, *token_file = NULL, *advertised = NULL, *probe_at = NULL;
    const char *transfer_at = NULL;
    struct agent_options options = {.name = g_get_host_name(),
                                    .slots = -1,
                                    .drain_signal = SIGTERM,
                                    .adapter = &horovod_adapter};
    const struct flag flags[] = {
        {"coordinator", FLAG_TEXT, &coordinator, "HOST:PORT",
         "The coordinator, or several separated by commas", "127.0.0.1:29300"},
        {"token-file", FLAG_TEXT, &token_file, "FILE",
         "The pool's token or an agent token; - for stdin (~/.config/muster/token)"},
        {"name", FLAG_TEXT, &options.name, "NAME",
         "This host's name, which must be unique in the pool (the host name)"},
        {"state-dir", FLAG_TEXT, &options.state_dir, "DIR",
         "Where to keep locks and ranks' files (~/.local/state/muster/agent-NAME)"},
        {"slots", FLAG_COUNT, &options.slots, "N",
         "The most ranks to run here (its GPUs, or CPUs)"},
        {"gpus", FLAG_TEXT, &options.gpus, "LIST",
         "The GPUs to use, as indices or UUIDs, which are not checked (all)"},
        {"advertise-addr", FLAG_TEXT, &advertised, "ADDR",
         "How other hosts reach this one (the address from which it reaches the coordinator)"},
        {"transfer-listen", FLAG_TEXT, &transfer_at, "ADDR:PORT",
         "Where other agents copy state to and from this one (a free port at its address)"},
        {"label", FLAG_LIST, &options.labels, "K=V", "For --require and --same; may be repeated"},
        {"store-allow", FLAG_LIST, &options.store_allow, "CIDR",
         "Also let these addresses use a job's store; may be repeated"},
        {"health-check", FLAG_TEXT, &options.health_check, "CMD",
         "A command that must exit 0 before the first rank, and after this host is blamed"},
        {"health-timeout", FLAG_DURATION, &options.health_timeout_ms, "DURATION",
         "Fail that check after this long", "60s"},
        {"health-interval", FLAG_DURATION, &options.health_interval_ms, "DURATION",
         "Time between checks while it fails", "30s"},
        {"preemption-check", FLAG_TEXT, &options.preemption_check, "CMD",
         "A command that exits 0 when the host is about to be preempted; it may print the time "
         "left"},
        {"preemption-interval", FLAG_DURATION, &options.preemption_interval_ms, "DURATION",
         "Time between those checks", "5s"},
        {"drain-signal", FLAG_SIGNAL, &options.drain_signal, "SIG",
         "Makes the agent leave gracefully, as TERM and INT do"},
        {"probe-listen", FLAG_TEXT, &probe_at, "ADDR:PORT",
         "Where to serve /healthz and /readyz (off)"},
        {0},
    };
    flags_parse(command, flags, argv);

    struct muster_error err;
    struct address_text address;
    if (check_options(&options, &err) < 0)
        return command_misused(command, &err);
    if (endpoint_list_parse(coordinator, DEFAULT_PORT, &options.coordinators, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--coordinator"));
    if (advertised && resolve_own_address(advertised, &address, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--advertise-addr"));
    struct endpoint probe_endpoint;
    if (probe_at && endpoint_parse(probe_at, DEFAULT_PROBE_PORT, &probe_endpoint, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--probe-listen"));
    struct endpoint transfer_endpoint;
    if (transfer_at &&
        endpoint_parse(transfer_at, DEFAULT_TRANSFER_PORT, &transfer_endpoint, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--transfer-listen"));
    options.transfer_listen = transfer_at ? &transfer_endpoint : NULL;
    options.address = advertised ? address.text : NULL;
    g_autofree char *own_name = g_strconcat("agent-", options.name, NULL);
    g_autofree char *state_dir = daemon_state_dir(own_name);
    options.state_dir = options.state_dir ?: state_dir;
    g_autofree char *token = NULL;
    if (token_read(token_file, &token, &err) < 0)
        return command_fail(&err);
    options.token = token;
    return serve(options, coordinator, probe_at ? &probe_endpoint : NULL);
}

const struct command agent_command = {
    .name = "agent",
    .arguments = "[FLAGS]",
    .summary = "Offer this host to a coordinator, and run the ranks that it sends",
    .details = "Ranks run as this user, in this environment; but root runs the job of a user's\n"
               "token as that user. SIGUSR1 and SIGUSR2 are passed on to the ranks.\n"
               "SIGTERM lets them save and then leaves; a second one kills them.\n\n"
               "Examples:\n"
               "  muster agent --coordinator head\n"
               "  muster agent --coordinator head --gpus 0,1 --label zone=a \\\n"
               "      --health-check 'nvidia-smi -L'\n",
    .is_daemon = true,
    .run = run,
};
