#include "launch/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/token.h"
#include "worker/agent.h"
#include "worker/exec/keeper.h"

#define IDLE_POLL_MS 20
/* For a coordinator that may linger to tell the other hosts how the job ended, and go. */
#define PARTING_MS 1000

/* From the child, once: where the pool is and what it has, or why there is none. */
struct news {
    struct endpoint coordinator;
    int cpus, gpus;
    struct muster_error err;
};

struct child {
    struct coordinator_options coordinator;
    int news_fd;
};

static void send_news(struct child *child, const struct news *news) {
    if (child->news_fd >= 0 && write(child->news_fd, news, sizeof *news) < 0)
        raise(SIGTERM);
    muster_close(&child->news_fd);
}

static void on_host_joined(const struct host *host, void *self) {
    struct child *child = self;
    log_set_style(LOG_SILENT);
    send_news(child, &(struct news){child->coordinator.listen, host->cpus, (int)host->gpu_count});
}

static struct agent *start_agent(struct event_base *base, const struct embedded_plan *plan,
                                 const struct coordinator_options *coordinator,
                                 struct muster_error *err) {
    static struct agent_options options;
    struct muster_error unused;
    options = (struct agent_options){
        .coordinator = coordinator->listen,
        .token = coordinator->token,
        .name = host_name_check(g_get_host_name(), &unused) == 0 ? g_get_host_name() : "localhost",
        .state_dir = coordinator->state_dir,
        .slots = plan->slots,
        .gpus = plan->gpus,
        .is_embedded = true,
    };
    return agent_new(base, &options, err);
}

struct vigil {
    struct coordinator *coordinator;
    struct event *poll;
};

static void leave_once_idle(evutil_socket_t fd, short what, void *self) {
    struct vigil *vigil = self;
    if (coordinator_has_callers(vigil->coordinator))
        timer_after(vigil->poll, IDLE_POLL_MS);
    else
        event_base_loopbreak(event_get_base(vigil->poll));
}

static void linger(struct event_base *base, struct coordinator *coordinator) {
    struct vigil vigil = {coordinator, evtimer_new(base, leave_once_idle, &vigil)};
    event_base_once(base, STDIN_FILENO, EV_READ, leave_once_idle, &vigil, NULL);
    daemon_run_until_stopped(base);
    event_free(vigil.poll);
}

/* Returns false if the coordinator gave up. */
static bool serve(const struct embedded *pool, const struct embedded_plan *plan, int news_fd) {
    struct child child = {plan->coordinator, news_fd};
    child.coordinator.token = pool->token;
    child.coordinator.state_dir = pool->dir;
    child.coordinator.is_transient = true;
    if (plan->has_agent) {
        child.coordinator.on_host_joined = on_host_joined;
        child.coordinator.context = &child;
    }
    struct news news = {0};
    struct event_base *base = daemon_loop_new();
    struct coordinator *coordinator = NULL;
    struct agent *agent = NULL;
    bool is_open = coordinator_new(base, &child.coordinator, &coordinator, &news.err) == 0;
    if (is_open && plan->has_agent) {
        is_open = (agent = start_agent(base, plan, &child.coordinator, &news.err));
    } else if (is_open) {
        log_set_style(LOG_SILENT);
        send_news(&child, &(struct news){child.coordinator.listen});
    }
    if (is_open && plan->may_linger) {
        linger(base, coordinator);
    } else if (is_open) {
        daemon_run_until_stopped(base);
        muster_error_format(&news.err, "%s",
                            (agent ? agent_failure(agent) : NULL) ?: "it was stopped");
    }
    signal(SIGTERM, SIG_IGN); /* It is on its way out, and must get to its exit status. */
    send_news(&child, &news);
    bool has_failed = is_open && coordinator_failure(coordinator);
    if (has_failed && !plan->may_linger) {
        log_set_style(LOG_COMMAND);
        log_line("%s", coordinator_failure(coordinator));
    }
    agent_free(agent);
    coordinator_free(coordinator);
    event_base_free(base);
    return !has_failed;
}

/* It must hold no pipe open that the command's caller is reading. */
static _Noreturn void become_lingerer(const struct embedded *pool, const struct embedded_plan *plan,
                                      int lifeline) {
    setsid();
    if (fork() != 0)
        _exit(EXIT_SUCCESS);
    helper_retitle("coordinator");
    /* A scheduler may send a job's warning to every one of its processes. */
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(lifeline, fd);
    closefrom(STDERR_FILENO + 1);
    log_set_style(LOG_SILENT);
    serve(pool, plan, dup(STDIN_FILENO));
    remove_tree(pool->dir);
    _exit(EXIT_SUCCESS);
}

static _Noreturn void become_pool(const struct embedded *pool, const struct embedded_plan *plan,
                                  pid_t parent, int news_fd) {
    /* Out of the way of the terminal's Ctrl-C, which is for the parent to act on. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    bool has_failed = getppid() == parent && !serve(pool, plan, news_fd);
    remove_tree(pool->dir);
    _exit(has_failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

int embedded_open(struct embedded *pool, const struct embedded_plan *plan,
                  struct muster_error *err) {
    g_autoptr(GError) error = NULL;
    *pool = (struct embedded){.token = g_strdup(plan->coordinator.token) ?: token_generate(),
                              .dir = g_dir_make_tmp("muster-XXXXXX", &error)};
    if (!pool->dir)
        return muster_error_set(err, -EIO, "%s; set TMPDIR to a folder that you may write to",
                                error->message);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return muster_error_errno(err, errno, "cannot make a pipe");
    MUSTER_AUTOCLOSE int news_fd = ends[0];
    pid_t parent = getpid();
    if ((pool->pid = fork()) == 0 && plan->may_linger)
        become_lingerer(pool, plan, ends[1]);
    if (pool->pid == 0)
        become_pool(pool, plan, parent, ends[1]);
    int cause = errno;
    close(ends[1]);
    if (pool->pid < 0)
        return muster_error_errno(err, cause, "cannot start a process");
    if (plan->may_linger)
        waitpid(g_steal_fd(&pool->pid), NULL, 0);
    struct news news;
    if (read(news_fd, &news, sizeof news) != sizeof news)
        return muster_error_set(err, -EIO, "the embedded coordinator died as it started");
    if (*news.err.message)
        return muster_error_set(err, -EIO, "%s", news.err.message);
    pool->coordinator = news.coordinator;
    pool->cpus = news.cpus;
    pool->gpus = news.gpus;
    if (plan->may_linger) {
        pool->lifeline = g_steal_fd(&news_fd);
        g_clear_pointer(&pool->dir, g_free); /* It is the coordinator's to remove. */
    }
    return 0;
}

int embedded_start(struct embedded *pool, int slots, const char *gpus, struct muster_error *err) {
    struct embedded_plan plan = {
        .coordinator = {.listen = {"127.0.0.1", 0},
                        .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
                        .lease_ms = DAY_MS},
        .has_agent = true,
        .slots = slots,
        .gpus = gpus,
    };
    return embedded_open(pool, &plan, err);
}

void embedded_stop(struct embedded *pool) {
    if (pool->pid > 0) {
        kill(pool->pid, SIGTERM);
        int status = 0;
        while (waitpid(pool->pid, &status, 0) < 0 && errno == EINTR)
            continue;
        pool->has_failed = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE;
    }
    if (pool->lifeline > 0) {
        shutdown(pool->lifeline, SHUT_WR);
        poll(&(struct pollfd){pool->lifeline, POLLIN, 0}, 1, PARTING_MS);
        close(pool->lifeline);
    }
    if (pool->dir)
        remove_tree(pool->dir);
    g_free(pool->dir);
    g_free(pool->token);
}
