#include "launch/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "launch/daemon.h"
#include "launch/embedded_standby.h"
#include "os/child.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/token.h"
#include "worker/agent.h"

#define IDLE_POLL_MS 20
/* For a coordinator that may linger to tell the other hosts how the job ended, and go. */
#define LINGER_WAIT_MS 1000

/* From the child, once: where the pool is and what it has, or why there is none. */
struct start_report {
    struct endpoint coordinator;
    int cpus, gpus;
    struct muster_error err;
};

struct child {
    struct coordinator_options coordinator;
    int report_fd;
};

static void send_report(struct child *child, const struct start_report *report) {
    if (child->report_fd >= 0 && write(child->report_fd, report, sizeof *report) < 0)
        raise(SIGTERM);
    muster_close(&child->report_fd);
}

static void on_host_joined(const struct host *host, void *self) {
    struct child *child = self;
    log_set_style(LOG_SILENT);
    send_report(
        child, &(struct start_report){child->coordinator.listen, host->cpus, (int)host->gpu_count});
}

static struct agent *start_agent(struct event_base *base, const struct embedded_options *options,
                                 const struct coordinator_options *coordinator,
                                 struct muster_error *err) {
    static struct agent_options agent;
    agent = (struct agent_options){
        .coordinators = {1, {coordinator->listen}},
        .token = coordinator->token,
        .name = daemon_host_name("localhost"),
        .state_dir = coordinator->state_dir,
        .slots = options->slots,
        .gpus = options->gpus,
        .adapter = options->adapter,
        .is_embedded = true,
    };
    return agent_new(base, &agent, err);
}

struct idle_check {
    struct coordinator *coordinator;
    struct event *poll;
};

static void leave_once_idle(evutil_socket_t fd, short what, void *self) {
    struct idle_check *idle_check = self;
    if (coordinator_has_callers(idle_check->coordinator))
        timer_after(idle_check->poll, IDLE_POLL_MS);
    else
        event_base_loopbreak(event_get_base(idle_check->poll));
}

static void linger(struct event_base *base, struct coordinator *coordinator) {
    struct idle_check idle_check = {coordinator, evtimer_new(base, leave_once_idle, &idle_check)};
    event_base_once(base, STDIN_FILENO, EV_READ, leave_once_idle, &idle_check, NULL);
    daemon_run_until_stopped(base);
    event_free(idle_check.poll);
}

/* Returns false if the coordinator gave up. */
static bool serve(const struct embedded *pool, const struct embedded_options *options,
                  int report_fd) {
    struct child child = {options->coordinator, report_fd};
    child.coordinator.token = pool->token;
    child.coordinator.state_dir = pool->dir;
    child.coordinator.is_transient = true;
    if (options->has_agent) {
        child.coordinator.on_host_joined = on_host_joined;
        child.coordinator.context = &child;
    }
    struct start_report report = {0};
    struct event_base *base = daemon_loop_new();
    struct coordinator *coordinator = NULL;
    struct agent *agent = NULL;
    bool is_open = coordinator_new(base, &child.coordinator, &coordinator, &report.err) == 0;
    if (is_open && options->has_agent) {
        is_open = (agent = start_agent(base, options, &child.coordinator, &report.err));
    } else if (is_open) {
        log_set_style(LOG_SILENT);
        send_report(&child, &(struct start_report){child.coordinator.listen});
    }
    if (is_open && options->may_linger) {
        linger(base, coordinator);
    } else if (is_open) {
        daemon_run_until_stopped(base);
        muster_error_format(&report.err, "%s",
                            (agent ? agent_failure(agent) : NULL) ?: "it was stopped");
    }
    signal(SIGTERM, SIG_IGN); /* It is on its way out, and must get to its exit status. */
    send_report(&child, &report);
    bool has_failed = is_open && coordinator_failure(coordinator);
    if (has_failed && !options->may_linger) {
        log_set_style(LOG_COMMAND);
        log_line("%s", coordinator_failure(coordinator));
    }
    agent_free(agent);
    coordinator_free(coordinator);
    event_base_free(base);
    return !has_failed;
}

static void report_standby(const char *failure, void *self) {
    struct child *child = self;
    struct start_report report = {child->coordinator.listen};
    muster_error_format(&report.err, "%s", failure ?: "");
    send_report(child, &report);
}

static void stand_by(const struct embedded *pool, const struct embedded_options *options,
                     int report_fd) {
    struct child child = {options->coordinator, report_fd};
    child.coordinator.token = pool->token;
    child.coordinator.state_dir = pool->dir;
    child.coordinator.keeps_no_lines = true;
    embedded_standby_serve(&child.coordinator, *options->standbys, options->patience_ms,
                           report_standby, &child);
}

/* It must hold no pipe open that the command's caller is reading. */
static _Noreturn void run_detached(const struct embedded *pool,
                                   const struct embedded_options *options, int command_fd) {
    setsid();
    if (fork() != 0)
        _exit(EXIT_SUCCESS);
    helper_retitle("coordinator");
    /* A scheduler may send a job's warning to every one of its processes. */
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(command_fd, fd);
    closefrom(STDERR_FILENO + 1);
    log_set_style(LOG_SILENT);
    if (options->standbys)
        stand_by(pool, options, dup(STDIN_FILENO));
    else
        serve(pool, options, dup(STDIN_FILENO));
    remove_tree(pool->dir);
    _exit(EXIT_SUCCESS);
}

static _Noreturn void run_as_child(const struct embedded *pool,
                                   const struct embedded_options *options, pid_t parent,
                                   int report_fd) {
    /* Out of the way of the terminal's Ctrl-C, which is for the parent to act on. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    bool has_failed = getppid() == parent && !serve(pool, options, report_fd);
    remove_tree(pool->dir);
    _exit(has_failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

int embedded_open(struct embedded *pool, const struct embedded_options *options,
                  struct muster_error *err) {
    *pool = (struct embedded){.token = g_strdup(options->coordinator.token) ?: token_generate(),
                              .dir = daemon_temporary_dir(err)};
    if (!pool->dir)
        return -EIO;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return muster_error_errno(err, errno, "cannot make a pipe");
    MUSTER_AUTOCLOSE int report_fd = ends[0];
    pid_t parent = getpid();
    if ((pool->pid = fork()) == 0 && options->may_linger)
        run_detached(pool, options, ends[1]);
    if (pool->pid == 0)
        run_as_child(pool, options, parent, ends[1]);
    int cause = errno;
    close(ends[1]);
    if (pool->pid < 0)
        return muster_error_errno(err, cause, "cannot start a process");
    if (options->may_linger)
        waitpid(g_steal_fd(&pool->pid), NULL, 0);
    struct start_report report;
    if (read(report_fd, &report, sizeof report) != sizeof report)
        return muster_error_set(err, -EIO, "the embedded coordinator died as it started");
    if (*report.err.message)
        return muster_error_set(err, -EIO, "%s", report.err.message);
    pool->coordinator = report.coordinator;
    pool->cpus = report.cpus;
    pool->gpus = report.gpus;
    if (options->may_linger) {
        pool->linger_fd = g_steal_fd(&report_fd);
        g_clear_pointer(&pool->dir, g_free); /* It is the coordinator's to remove. */
    }
    return 0;
}

int embedded_start(struct embedded *pool, int slots, const char *gpus,
                   const struct adapter *adapter, struct muster_error *err) {
    struct embedded_options options = {
        .coordinator = {.listen = {"127.0.0.1", 0},
                        .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
                        .lease_ms = DAY_MS},
        .has_agent = true,
        .slots = slots,
        .gpus = gpus,
        .adapter = adapter,
    };
    return embedded_open(pool, &options, err);
}

void embedded_stop(struct embedded *pool) {
    if (pool->pid > 0) {
        kill(pool->pid, SIGTERM);
        int status = 0;
        while (waitpid(pool->pid, &status, 0) < 0 && errno == EINTR)
            continue;
        pool->has_failed = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE;
    }
    if (pool->linger_fd > 0) {
        shutdown(pool->linger_fd, SHUT_WR);
        poll(&(struct pollfd){pool->linger_fd, POLLIN, 0}, 1, LINGER_WAIT_MS);
        close(pool->linger_fd);
    }
    if (pool->dir)
        remove_tree(pool->dir);
    g_free(pool->dir);
    g_free(pool->token);
}
