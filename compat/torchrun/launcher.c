#include "compat/torchrun/launcher.h"

#include <errno.h>
#include <sys/un.h>

#include "compat/torchrun/agent/dedicated_agent.h"
#include "compat/torchrun/bootstrap.h"
#include "compat/torchrun/logs.h"
#include "compat/torchrun/messages.h"
#include "compat/torchrun/node_address.h"
#include "compat/torchrun/writer.h"
#include "launch/command.h"
#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/files.h"
#include "os/log.h"
#include "worker/agent.h"

#define NAME_TRIES_MAX 10000

struct launcher {
    const struct torchrun_args *args;
    const struct settings *settings;
    struct event_base *base;
    struct address_text address; /* To advertise, or "". */
    struct logs *logs;
    struct bootstrap bootstrap;
    bool has_run;
    Wire__JobEnd *end;
};

static void on_enrolled(const Wire__Enrolment *enrolment, void *self) {
    struct launcher *launcher = self;
    bootstrap_release_link(&launcher->bootstrap);
    logs_begin_run(launcher->logs);
    if (enrolment->max_failures != launcher->settings->spec->max_failures)
        log_line("the job keeps the --max-restarts of its first node, %d", enrolment->max_failures);
}

static void on_event(const Wire__Event *event, void *self) {
    messages_log_event(event);
}

static void on_begin(struct dedicated_rank *rank, char ***variables, void *self) {
    struct launcher *launcher = self;
    launcher->has_run = true;
    logs_open_rank(launcher->logs, rank);
    settings_add_rank_variables(launcher->settings, rank->slot, variables);
}

static void on_guess(int slot, char ***variables, void *self) {
    settings_add_rank_variables(((struct launcher *)self)->settings, slot, variables);
}

static void on_output(struct dedicated_rank *rank, bool is_stderr, const char *bytes, size_t length,
                      void *self) {
    logs_add(rank, is_stderr, bytes, length);
}

static void on_gone(struct dedicated_rank *rank, void *self) {
    logs_close_rank(rank);
}

static bool is_congested(void *self) {
    return writer_is_behind();
}

static void on_end(const Wire__JobEnd *end, void *self) {
    ((struct launcher *)self)->end = message_copy(&end->base);
}

/* Unique among nodes, even on one machine or on machines of one name, and the same for a node that
 * is started again, which so replaces its earlier run at once. It is held while `lock_fd` is. */
static char *take_name(const struct launcher *launcher, int lock_fd) {
    const char *host = daemon_host_name("node");
    const struct bootstrap *bootstrap = &launcher->bootstrap;
    const struct rendezvous *rendezvous = &launcher->settings->rendezvous;
    int port = (rendezvous->etcd.members ? rendezvous->endpoint : bootstrap->coordinator).port;
    for (int i = 0;; i++) {
        g_autofree char *facts =
            g_strdup_printf("%s %s %d %d", rendezvous->id, bootstrap->own_address.text, port, i);
        g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, facts, -1);
        struct sockaddr_un lock = {AF_UNIX};
        g_snprintf(lock.sun_path + 1, sizeof lock.sun_path - 1, "muster-node-%s", digest);
        if (bind(lock_fd, (struct sockaddr *)&lock, sizeof lock) == 0 || errno != EADDRINUSE ||
            i == NAME_TRIES_MAX)
            return g_strdup_printf("%s:%.6s", host, digest);
    }
}

/* Ctrl-C also ends a `tee` that reads it, which must not cut short the ranks' time to save. */
static void on_stdout_closed(evutil_socket_t fd, short what, void *agent) {
    log_line("cannot write to stdout, so this node leaves");
    agent_leave(agent);
}

static int run_agent(struct launcher *launcher, const struct agent_options *options,
                     struct muster_error *err) {
    struct agent *agent = agent_new(launcher->base, options, err);
    if (!agent)
        return -EIO;
    writer_start(launcher->base, on_stdout_closed, agent);
    event_base_dispatch(launcher->base);
    int r = agent_failure(agent) ? muster_error_set(err, -EIO, "%s", agent_failure(agent)) : 0;
    agent_free(agent);
    writer_stop();
    return r;
}

static int run_node(struct launcher *launcher, struct muster_error *err) {
    static const struct dedicated_job_observer observer = {
        on_enrolled, on_event, on_begin, on_output, on_gone, is_congested, on_end, on_guess};
    const struct settings *settings = launcher->settings;
    g_autofree char *state_dir = daemon_temporary_dir(err);
    if (!state_dir)
        return -EIO;
    MUSTER_AUTOCLOSE int lock_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    g_autofree char *name = g_strdup(launcher->args->name) ?: take_name(launcher, lock_fd);
    struct dedicated_job job = {
        .spec = settings->spec,
        .node_rank = settings->rendezvous.node_rank,
        .role = launcher->args->role,
        .store_port = settings->rendezvous.store_port,
        .stop_signals = settings->stop_signals,
        .exit_barrier_ms = settings->exit_barrier_ms,
        .outage_ms = settings->rendezvous.lease_ms,
        .key_is_guessable = launcher->bootstrap.key_is_guessable,
        .observer = &observer,
        .context = launcher,
    };
    struct agent_options options = {
        .coordinators = {1,
                         {launcher->bootstrap.coordinator},
                         settings->rendezvous.etcd.members != NULL},
        .token = launcher->bootstrap.token,
        .name = name,
        .state_dir = state_dir,
        .address = null_if_empty(launcher->address.text),
        .slots = settings->nproc,
        .gpus = "", /* Ranks see what this process sees, so there are none to hand out. */
        .store_allow = settings->store_allow,
        .link_remedy = messages_link_remedy,
    };
    dedicated_agent_configure(&options, &job);
    int r = run_agent(launcher, &options, err);
    remove_tree(state_dir);
    return r;
}

static void exit_at_once(int signo) {
    _exit(EXIT_FAILURE);
}

/* Until the agent takes them over. A container's first process would otherwise ignore them. */
static void catch_signals(const sigset_t *signals) {
    for (int signo = 1; signo < NSIG; signo++)
        if (sigismember(signals, signo) == 1 && signal(signo, exit_at_once) == SIG_IGN &&
            signo == SIGHUP)
            signal(signo, SIG_IGN);
}

static int connect_and_run(struct launcher *launcher, struct muster_error *err) {
    const struct settings *settings = launcher->settings;
    catch_signals(&settings->stop_signals);
    if (node_address_choose(settings, launcher->args->local_addr, &launcher->address, err) < 0 ||
        bootstrap_connect(launcher->base, &settings->rendezvous, launcher->args,
                          &launcher->bootstrap, err) < 0 ||
        !(launcher->logs = logs_new(launcher->base, &settings->logs, settings->rendezvous.id, err)))
        return -EIO;
    return run_node(launcher, err);
}

int torchrun_launch(const struct torchrun_args *args, const struct settings *settings) {
    struct launcher launcher = {args, settings, daemon_loop_new()};
    struct muster_error err;
    int status = EXIT_FAILURE;
    if (connect_and_run(&launcher, &err) < 0) {
        command_fail(&err);
    } else if (launcher.end) {
        if (!launcher.has_run && launcher.end->exit_code == 0)
            log_line("this node was a spare to the end, and ran no rank");
        messages_log_end(launcher.end);
        status = CLAMP(launcher.end->exit_code, 0, 255);
    }
    logs_free(launcher.logs);
    bootstrap_close(&launcher.bootstrap);
    message_free(launcher.end);
    event_base_free(launcher.base);
    return status;
}
