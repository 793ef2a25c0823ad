#include "worker/warm/preloader.h"

#include <errno.h>
#include <sys/socket.h>

#include "common/signal_name.h"
#include "common/text.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "worker/rank/transcript.h"
#include "worker/warm/libraries.h"

#define IMPORT_MS (10 * MINUTE_MS)
#define FORK_MS (20 * SECOND_MS)
/* A server that dies after it has worked is replaced this many times. */
#define RESTARTS_MAX 3

static const struct {
    const char *name;
    const unsigned char *text;
} sources[] = {
#include "worker/warm/sources.inc"
};

enum preloader_state {
    PRELOADER_IDLE,
    PRELOADER_REPLACING, /* The next server starts when the last is gone. */
    PRELOADER_IMPORTING,
    PRELOADER_READY,
    PRELOADER_STOPPED,
};

struct preloader {
    struct supervisor *supervisor;
    struct preloader_spec spec;
    const struct preloader_observer *observer;
    void *context;

    enum preloader_state state;
    char *threads;
    struct subprocess *process;
    struct event *line; /* Owns its descriptor. */
    struct event *deadline;
    struct transcript transcript;
    int64_t began_ms;
    int forks_owed, restarts;
};

bool command_is_python(const char *program) {
    return g_regex_match_simple("(^|/)python[0-9.]*[dt]?$", program, 0, 0);
}

static void hang_up(struct preloader *preloader) {
    evtimer_del(preloader->deadline);
    preloader->forks_owed = 0;
    if (preloader->process)
        subprocess_kill(preloader->process);
    if (!preloader->line)
        return;
    int fd = event_get_fd(preloader->line);
    g_clear_pointer(&preloader->line, event_free);
    close(fd);
}

static bool is_serving(const struct preloader *preloader) {
    return preloader->state == PRELOADER_IMPORTING || preloader->state == PRELOADER_READY;
}

MUSTER_PRINTF(2) static void fail(struct preloader *preloader, const char *format, ...) {
    if (!is_serving(preloader))
        return;
    bool is_restarted = preloader->state == PRELOADER_READY && preloader->restarts++ < RESTARTS_MAX;
    va_list args;
    va_start(args, format);
    g_autofree char *reason = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *message =
        g_strdup_printf("--preload: ranks start cold %s: %s",
                        is_restarted ? "until the imports are done again" : "on this host", reason);
    preloader->state = is_restarted ? PRELOADER_REPLACING : PRELOADER_STOPPED;
    hang_up(preloader);
    preloader->observer->on_trouble(preloader->context, message);
    preloader->observer->on_change(preloader->context);
}

static void on_deadline(evutil_socket_t fd, short what, void *self) {
    struct preloader *preloader = self;
    if (preloader->state == PRELOADER_READY)
        fail(preloader, "the fork server did not answer for %s", duration_format(FORK_MS).text);
    else
        fail(preloader, "the imports took longer than %s", duration_format(IMPORT_MS).text);
}

/* The server says "ready", then "forked" for each request. Anything else is why it gives up. */
static void read_line(struct preloader *preloader) {
    while (preloader->line) {
        char said[4096] = "";
        ssize_t length = recv(event_get_fd(preloader->line), said, sizeof said - 1, MSG_DONTWAIT);
        if (length < 0 && errno == ECONNRESET)
            continue;
        if (length == 0)
            event_del(preloader->line); /* Its exit will tell more. */
        if (length <= 0)
            return;
        if (g_str_equal(said, "ready"))
            subprocess_let_go(preloader->process);
        else if (!g_str_equal(said, "forked"))
            fail(preloader, "%s", said);
        else if (--preloader->forks_owed > 0)
            timer_after(preloader->deadline, FORK_MS);
        else
            evtimer_del(preloader->deadline);
    }
}

static void on_line(evutil_socket_t fd, short what, void *self) {
    read_line(self);
}

static void on_let_go(void *self, bool has_orphans) {
    struct preloader *preloader = self;
    if (has_orphans)
        fail(preloader, "the imports left a daemon running, which makes forking unsafe; preload "
                        "fewer modules");
    if (preloader->state != PRELOADER_IMPORTING)
        return;
    preloader->state = PRELOADER_READY;
    evtimer_del(preloader->deadline);
    log_line("job %u: preloaded %s in %s", preloader->spec.job_id, preloader->spec.modules,
             duration_format(clock_now_ms() - preloader->began_ms).text);
    preloader->observer->on_change(preloader->context);
}

static void on_held(void *self, pid_t pid) {
}

static void on_elsewhere(void *self, int cause) {
    struct preloader *preloader = self;
    preloader->observer->on_elsewhere(preloader->context, cause);
}

static void on_running(void *self) {
}

static void on_spawn_error(void *self, const char *message, int exit_code) {
    fail(self, "%s", message);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    transcript_add(&((struct preloader *)self)->transcript, 0, is_stderr, bytes, length);
}

static void on_exited(void *self, int exit_code, int signo) {
    struct preloader *preloader = self;
    read_line(preloader);
    transcript_flush(&preloader->transcript, 0);
    g_autofree char *output = transcript_last_output(&preloader->transcript);
    g_autofree char *last = text_last_line(output);
    if (signo)
        fail(preloader, "the fork server was killed by %s", signal_format(signo).text);
    else
        fail(preloader, "the fork server exited with code %d%s%s", exit_code, *last ? ": " : "",
             last);
}

static void launch(struct preloader *preloader);

static void on_gone(void *self) {
    struct preloader *preloader = self;
    g_clear_pointer(&preloader->process, subprocess_free);
    if (preloader->state == PRELOADER_REPLACING)
        launch(preloader);
    preloader->observer->on_change(preloader->context);
}

static int write_sources(const char *dir, struct muster_error *err) {
    int r = folder_make(dir);
    for (size_t i = 0; r >= 0 && i < G_N_ELEMENTS(sources); i++) {
        g_autofree char *path = g_build_filename(dir, sources[i].name, NULL);
        r = file_replace(path, (const char *)sources[i].text);
    }
    return r < 0 ? muster_error_errno(err, -r, "cannot write to %s", dir) : 0;
}

/* Returns the server's end. It finds there the modules, and the environment for keepers. */
static int open_line(struct preloader *preloader, struct muster_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return muster_error_errno(err, errno, "cannot make a socket");
    preloader->line = event_new(event_get_base(preloader->deadline), ends[0], EV_READ | EV_PERSIST,
                                on_line, preloader);
    event_add(preloader->line, NULL);
    g_autoptr(GString) greeting = g_string_new(preloader->spec.modules);
    g_string_append_printf(g_string_append_c(greeting, '\0'), "LD_LIBRARY_PATH=%s",
                           g_getenv("LD_LIBRARY_PATH") ?: "");
    g_string_append_printf(g_string_append_c(greeting, '\0'), "LD_PRELOAD=%s",
                           libraries_to_preload());
    send(ends[0], greeting->str, greeting->len, MSG_NOSIGNAL | MSG_DONTWAIT);
    return ends[1];
}

static int spawn_server(struct preloader *preloader, struct muster_error *err) {
    static const struct subprocess_observer observer = {on_held,   on_running,  on_spawn_error,
                                                        on_output, on_exited,   on_gone,
                                                        on_let_go, on_elsewhere};
    struct subprocess_spec spec = preloader->spec.rank;
    if (!command_is_python(spec.argv[0]))
        return muster_error_set(err, -EINVAL,
                                "'%s' is not Python; begin the command with the interpreter, as in "
                                "'python train.py'",
                                spec.argv[0]);
    g_autofree char *dir = g_build_filename(preloader->spec.scratch_dir, "preload", NULL);
    MUSTER_AUTOCLOSE int line_fd = write_sources(dir, err) < 0 ? -1 : open_line(preloader, err);
    if (line_fd < 0)
        return -EIO;
    g_autofree char *launcher = g_build_filename(dir, "launch.py", NULL);
    g_autoptr(GStrvBuilder) args = g_strv_builder_new();
    g_strv_builder_add_many(args, spec.argv[0], launcher, NULL);
    g_strv_builder_addv(args, (const char **)spec.argv + 1);
    g_auto(GStrv) argv = g_strv_builder_end(args);
    spec.argv = argv;
    spec.is_leased = false;
    spec.line_fd = line_fd;
    preloader->process = subprocess_spawn(preloader->supervisor, &spec, &observer, preloader, err);
    if (!preloader->process)
        return -ECHILD;
    g_autofree char *threads =
        preloader->threads ? g_strconcat("OMP_NUM_THREADS=", preloader->threads, NULL) : NULL;
    /* Without `threads` the list is empty. */
    subprocess_release(preloader->process,
                       (char *[]){threads, "MUSTER_THREADS_ARE_GUESSED=1", NULL});
    return 0;
}

static void launch(struct preloader *preloader) {
    preloader->state = PRELOADER_IMPORTING;
    preloader->began_ms = clock_now_ms();
    transcript_clear(&preloader->transcript);
    transcript_init(&preloader->transcript, NULL, NULL);
    transcript_hide(&preloader->transcript, preloader->spec.rank.env);
    timer_after(preloader->deadline, IMPORT_MS);
    struct muster_error err;
    if (spawn_server(preloader, &err) < 0)
        fail(preloader, "%s", err.message);
}

bool preloader_start(struct preloader *preloader, const char *threads) {
    bool replaces = preloader->state != PRELOADER_IDLE && preloader->state != PRELOADER_STOPPED &&
                    g_strcmp0(threads, preloader->threads) != 0;
    text_replace(&preloader->threads, threads);
    if (preloader->state == PRELOADER_IDLE)
        launch(preloader);
    if (replaces) {
        preloader->state = PRELOADER_REPLACING;
        hang_up(preloader);
    }
    return replaces;
}

void preloader_stop(struct preloader *preloader) {
    if (preloader->state != PRELOADER_STOPPED)
        hang_up(preloader);
    preloader->state = PRELOADER_STOPPED;
}

bool preloader_has_ended(const struct preloader *preloader) {
    return preloader->state == PRELOADER_STOPPED && !preloader->process;
}

bool preloader_is_importing(const struct preloader *preloader) {
    return preloader->state == PRELOADER_IMPORTING || preloader->state == PRELOADER_REPLACING;
}

bool preloader_is_ready(const struct preloader *preloader) {
    return preloader->state == PRELOADER_READY;
}

int preloader_claim_fork(struct preloader *preloader) {
    if (!preloader_is_ready(preloader))
        return 0;
    if (preloader->forks_owed++ == 0)
        timer_after(preloader->deadline, FORK_MS);
    return event_get_fd(preloader->line);
}

struct preloader *preloader_new(struct event_base *base, struct supervisor *supervisor,
                                const struct preloader_spec *spec,
                                const struct preloader_observer *observer, void *context) {
    struct preloader *preloader = g_new(struct preloader, 1);
    *preloader = (struct preloader){supervisor, *spec, observer, context,
                                    .deadline = evtimer_new(base, on_deadline, preloader)};
    transcript_init(&preloader->transcript, NULL, NULL);
    return preloader;
}

void preloader_free(struct preloader *preloader) {
    if (!preloader)
        return;
    hang_up(preloader);
    subprocess_free(preloader->process);
    event_free(preloader->deadline);
    transcript_clear(&preloader->transcript);
    g_free(preloader->threads);
    g_free(preloader);
}
