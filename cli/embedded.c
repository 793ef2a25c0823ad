#include "cli/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/daemon.h"
#include "common/cleanup.h"
#include "common/log.h"
#include "common/process.h"
#include "coordinator/coordinator.h"
#include "proto/token.h"
#include "worker/agent.h"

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

static void serve(const struct embedded *pool, struct agent_options *options, int news_fd) {
    struct child child = {
        .coordinator = {.listen = {"127.0.0.1", 0},
                        .token = pool->token,
                        .state_dir = pool->dir,
                        .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
                        .is_transient = true,
                        .lease_ms = DAY_MS,
                        .on_host_joined = on_host_joined,
                        .context = &child},
        .news_fd = news_fd,
    };
    struct news news = {0};
    struct event_base *base = daemon_loop_new();
    struct coordinator *coordinator = NULL;
    struct agent *agent = NULL;
    if (coordinator_new(base, &child.coordinator, &coordinator, &news.err) == 0) {
        options->coordinator = child.coordinator.listen;
        agent = agent_new(base, options, &news.err);
    }
    if (agent) {
        daemon_run_until_stopped(base);
        muster_error_format(&news.err, "%s", agent_failure(agent) ?: "it was stopped");
    }
    send_news(&child, &news);
    agent_free(agent);
    coordinator_free(coordinator);
    event_base_free(base);
}

static _Noreturn void become_pool(const struct embedded *pool, pid_t parent, int slots,
                                  const char *gpus, int news_fd) {
    struct muster_error err;
    struct agent_options options = {
        .token = pool->token,
        .name = host_name_check(g_get_host_name(), &err) == 0 ? g_get_host_name() : "localhost",
        .state_dir = pool->dir,
        .slots = slots,
        .gpus = gpus,
        .is_embedded = true,
    };
    /* Out of the way of the terminal's Ctrl-C, which is for the parent to act on. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() == parent)
        serve(pool, &options, news_fd);
    remove_tree(pool->dir);
    _exit(EXIT_SUCCESS);
}

int embedded_start(struct embedded *pool, int slots, const char *gpus, struct muster_error *err) {
    g_autoptr(GError) error = NULL;
    *pool = (struct embedded){.token = token_generate(),
                              .dir = g_dir_make_tmp("muster-XXXXXX", &error)};
    if (!pool->dir)
        return muster_error_set(err, -EIO, "%s; set TMPDIR to a folder that you may write to",
                                error->message);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return muster_error_errno(err, errno, "cannot make a pipe");
    MUSTER_AUTOCLOSE int news_fd = ends[0];
    pid_t parent = getpid();
    if ((pool->pid = fork()) == 0)
        become_pool(pool, parent, slots, gpus, ends[1]);
    int cause = errno;
    close(ends[1]);
    if (pool->pid < 0)
        return muster_error_errno(err, cause, "cannot start a process");
    struct news news;
    if (read(news_fd, &news, sizeof news) != sizeof news)
        return muster_error_set(err, -EIO, "the embedded coordinator died as it started");
    if (*news.err.message)
        return muster_error_set(err, -EIO, "%s", news.err.message);
    pool->coordinator = news.coordinator;
    pool->cpus = news.cpus;
    pool->gpus = news.gpus;
    return 0;
}

void embedded_stop(struct embedded *pool) {
    if (pool->pid > 0) {
        kill(pool->pid, SIGTERM);
        while (waitpid(pool->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (pool->dir)
        remove_tree(pool->dir);
    g_free(pool->dir);
    g_free(pool->token);
}
