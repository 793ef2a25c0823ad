#include "worker/warm/successor.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "os/cleanup.h"
#include "os/random.h"

/* It starts afresh for each import that proves unfit, and for each wrong guess. */
#define FRESH_STARTS_MAX 8

struct successor {
    const struct successor_observer *observer;
    void *context;
    struct event *line; /* Owns its descriptor. NULL once it has closed. */
    char name[32];      /* Of its listener. */
    int plan_fd, far_line_fd, listener_fd;
    char **argv, **env;
    char *serial; /* Of the latest guess. */
    int fresh_starts;
    bool has_begun;
};

static void hang_up(struct successor *successor) {
    if (!successor->line)
        return;
    int fd = event_get_fd(successor->line);
    g_clear_pointer(&successor->line, event_free);
    close(fd);
}

static void lose(struct successor *successor, const char *reason, bool is_unfit) {
    hang_up(successor);
    if (!successor->has_begun)
        successor->observer->on_lost(successor->context, reason, is_unfit);
}

static void hear(struct successor *successor, const char *word, const char *text) {
    const struct successor_observer *observer = successor->observer;
    if (g_str_equal(word, "warm") && g_strcmp0(text, successor->serial) == 0) {
        successor->fresh_starts = 0;
        observer->on_warm(successor->context);
    } else if (g_str_equal(word, "afresh") && ++successor->fresh_starts > FRESH_STARTS_MAX) {
        lose(successor, "their imports differ from one start to the next", false);
    } else if (g_str_equal(word, "remark")) {
        observer->on_remark(successor->context, text);
    } else if (g_str_equal(word, "cold")) {
        observer->on_cold(successor->context, text);
    } else if (g_str_equal(word, "taken")) {
        observer->on_taken(successor->context);
    } else if (g_str_equal(word, "failed") || g_str_equal(word, "unfit")) {
        lose(successor, text, g_str_equal(word, "unfit"));
    }
}

static void on_line(evutil_socket_t fd, short what, void *self) {
    struct successor *successor = self;
    char said[2048] = "";
    ssize_t length = recv(fd, said, sizeof said - 1, MSG_DONTWAIT);
    if (length == 0)
        lose(successor, "the interpreter that was to do their imports has died", false);
    char *space = strchr(said, ' ');
    if (!space)
        return;
    *space = '\0';
    hear(successor, said, space + 1);
}

static int listen_as(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, name, strlen(name));
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name);
    MUSTER_AUTOCLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN))
        return -errno;
    return g_steal_fd(&fd);
}

/* As class Setup in muster_plan.py reads it. */
static char *describe(const char *role, const char *listener, struct hook_setup setup) {
    g_autofree char *page = setup.counts_steps ? g_strdup_printf("%d", setup.page_fd) : NULL;
    return g_strdup_printf("%s:%d:%d:%" PRIx64 ":%s:%s:%s", role, setup.holder ?: getpid(),
                           setup.plan_fd, random_id(), listener, setup.modules, page ?: "");
}

struct successor *successor_new(struct event_base *base, const struct successor_spec *spec,
                                const struct successor_observer *observer, void *context,
                                struct early_spec *ret) {
    struct successor *successor = g_new(struct successor, 1);
    *successor =
        (struct successor){observer, context, .plan_fd = spec->setup.plan_fd, .far_line_fd = -1};
    g_snprintf(successor->name, sizeof successor->name, "muster-warm-%016" PRIx64, random_id());
    int ends[2];
    if ((successor->listener_fd = listen_as(successor->name)) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        successor_free(successor);
        return NULL;
    }
    successor->far_line_fd = ends[1];
    successor->line = event_new(base, ends[0], EV_READ | EV_PERSIST, on_line, successor);
    event_add(successor->line, NULL);
    g_autofree char *launcher = g_build_filename(spec->hook_dir, "muster_launch.py", NULL);
    g_autofree char *setup = describe("early", "", spec->setup);
    successor->argv =
        g_strdupv((char *[]){(char *)spec->plan.interpreter, "-S", launcher, setup, NULL});
    /* A wrapper may have set what the interpreter needs in order to load at all. */
    char **env = g_environ_setenv(g_strdupv(spec->job_env), "PYTHONPATH", spec->hook_dir, TRUE);
    successor->env = g_environ_setenv(env, "LD_LIBRARY_PATH", spec->plan.library_path, TRUE);
    *ret = (struct early_spec){successor->argv, successor->env, ends[1], successor->listener_fd};
    return successor;
}

void successor_spawned(struct successor *successor) {
    muster_close(&successor->far_line_fd);
    muster_close(&successor->listener_fd);
    g_clear_pointer(&successor->argv, g_strfreev);
    g_clear_pointer(&successor->env, g_strfreev);
}

void successor_free(struct successor *successor) {
    successor_spawned(successor);
    hang_up(successor);
    g_free(successor->serial);
    g_free(successor);
}

static void tell(struct successor *successor, const char *word) {
    if (successor->line)
        send(event_get_fd(successor->line), word, strlen(word), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void successor_update(struct successor *successor, char **guess) {
    g_free(successor->serial);
    successor->serial = g_strdup_printf("%" PRIx64, random_id());
    g_auto(GStrv) all = g_environ_setenv(g_strdupv(guess), "serial", successor->serial, TRUE);
    plan_file_put_variables(successor->plan_fd, PLAN_GUESS, all);
    tell(successor, "changed");
}

char *successor_begin(struct successor *successor, struct hook_setup setup) {
    if (successor) {
        successor->has_begun = true;
        tell(successor, "begun");
    }
    return describe("rank", successor && successor->line ? successor->name : "", setup);
}
