#include "discovery/launcher.h"

#include "common/text.h"
#include "discovery/host_list.h"
#include "discovery/launch.h"
#include "os/clock.h"
#include "os/log.h"

#define HOST_MARK "{host}"
#define MAX_STARTING 32
/* How long an agent gets to join. After that its command no longer counts as starting. */
#define JOIN_MS (15 * SECOND_MS)
#define BACK_OFF_MIN_MS SECOND_MS
#define BACK_OFF_MAX_MS MINUTE_MS

enum target_state {
    TARGET_IDLE,     /* Nothing runs or is planned. */
    TARGET_QUEUED,   /* Waits for its turn to start. */
    TARGET_STARTING, /* Its command runs, and is one of MAX_STARTING. */
    TARGET_RUNNING,  /* Its command still runs. */
    TARGET_DETACHED, /* Its command exited 0, and the agent may yet join. */
    TARGET_BACKING_OFF,
};

struct target {
    struct launcher *launcher;
    char *host;
    enum target_state state;
    bool is_missing;
    GList queue_link;
    struct launch *launch;
    struct event *timer;
    int64_t back_off_ms;
    char *failure;
};

struct launcher {
    struct event_base *base;
    char **template;
    char *token;
    GHashTable *targets; /* By host. */
    GQueue queue;
    unsigned starting;
};

static void target_enter(struct target *target, enum target_state state, int64_t timer_ms) {
    struct launcher *launcher = target->launcher;
    if (target->state == TARGET_QUEUED)
        g_queue_unlink(&launcher->queue, &target->queue_link);
    if (state == TARGET_QUEUED)
        g_queue_push_tail_link(&launcher->queue, &target->queue_link);
    launcher->starting -= target->state == TARGET_STARTING;
    launcher->starting += state == TARGET_STARTING;
    target->state = state;
    timer_at(target->timer, clock_now_ms() + timer_ms);
}

static void target_note_failure(struct target *target, const char *failure) {
    if (g_strcmp0(target->failure, failure) != 0)
        log_line("launching an agent on %s: %s", target->host, failure);
    g_free(target->failure);
    target->failure = text_one_line(failure);
}

static void target_back_off(struct target *target, const char *failure) {
    target_note_failure(target, failure);
    target->back_off_ms = CLAMP(2 * target->back_off_ms, BACK_OFF_MIN_MS, BACK_OFF_MAX_MS);
    target_enter(target, TARGET_BACKING_OFF, target->back_off_ms);
}

static char **command_for(const struct launcher *launcher, const char *host) {
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    for (char **word = launcher->template; *word; word++) {
        g_autoptr(GString) filled = g_string_new(*word);
        g_string_replace(filled, HOST_MARK, host, 0);
        g_strv_builder_add(argv, filled->str);
    }
    return g_strv_builder_end(argv);
}

static launch_end_fn on_command_end;

static void start_queued(struct launcher *launcher) {
    while (launcher->starting < MAX_STARTING && launcher->queue.head) {
        struct target *target = launcher->queue.head->data;
        g_auto(GStrv) argv = command_for(launcher, target->host);
        struct muster_error err;
        target->launch =
            launch_start(launcher->base, argv, launcher->token, on_command_end, target, &err);
        if (target->launch)
            target_enter(target, TARGET_STARTING, JOIN_MS);
        else
            target_back_off(target, err.message);
    }
}

static void on_command_end(const char *failure, void *self) {
    struct target *target = self;
    target->launch = NULL;
    if (failure)
        target_back_off(target, failure);
    else if (target->state == TARGET_STARTING)
        target_enter(target, TARGET_DETACHED, JOIN_MS);
    else
        target_enter(target, TARGET_BACKING_OFF, BACK_OFF_MIN_MS);
    start_queued(target->launcher);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
    struct target *target = self;
    struct muster_error err;
    if (target->state == TARGET_BACKING_OFF) {
        target_enter(target, target->is_missing ? TARGET_QUEUED : TARGET_IDLE, NEVER);
    } else if (target->state == TARGET_DETACHED) {
        muster_error_format(&err, "the command succeeded, but no agent joined within %s",
                            duration_format(JOIN_MS).text);
        target_back_off(target, err.message);
    } else {
        /* It is left running: it may be an agent that is still dialling. */
        muster_error_format(&err, "the command is running, but no agent joined within %s",
                            duration_format(JOIN_MS).text);
        launch_quote_stderr(target->launch, &err);
        target_note_failure(target, err.message);
        target_enter(target, TARGET_RUNNING, NEVER);
    }
    start_queued(target->launcher);
}

static struct target *target_new(struct launcher *launcher, const char *host) {
    struct target *target = g_new(struct target, 1);
    *target = (struct target){
        .launcher = launcher,
        .host = g_strdup(host),
        .queue_link.data = target,
        .timer = evtimer_new(launcher->base, on_timer, target),
    };
    g_hash_table_insert(launcher->targets, target->host, target);
    return target;
}

static void target_free(void *self) {
    struct target *target = self;
    target_enter(target, TARGET_IDLE, NEVER);
    launch_abandon(target->launch);
    event_free(target->timer);
    g_free(target->host);
    g_free(target->failure);
    g_free(target);
}

static void target_mark_missing(struct target *target) {
    target->is_missing = true;
    if (target->state != TARGET_IDLE)
        return;
    /* ssh hands its words to a remote shell, so no quoting here could make such a name safe. */
    if (host_name_is_plain(target->host))
        target_enter(target, TARGET_QUEUED, NEVER);
    else
        target_note_failure(target, "the name is not safe on a command line; use only letters, "
                                    "digits and . _ - : and do not start with - or .");
}

/* Returns whether the target can be forgotten. */
static gboolean settle_unless_missing(void *host, void *self, void *missing) {
    struct target *target = self;
    if (g_hash_table_contains(missing, host))
        return FALSE;
    target->is_missing = false;
    /* An agent that has just died is not missing yet, and its failure will be asked for. */
    if (!target->launch)
        return target->state != TARGET_BACKING_OFF;
    target->back_off_ms = 0;
    text_replace(&target->failure, NULL);
    target_enter(target, TARGET_RUNNING, NEVER);
    return FALSE;
}

void launcher_set_missing(struct launcher *launcher, const char *const *hosts) {
    g_autoptr(GHashTable) missing = g_hash_table_new(g_str_hash, g_str_equal);
    for (; *hosts; hosts++) {
        struct target *target =
            g_hash_table_lookup(launcher->targets, *hosts) ?: target_new(launcher, *hosts);
        g_hash_table_add(missing, target->host);
        target_mark_missing(target);
    }
    g_hash_table_foreach_remove(launcher->targets, settle_unless_missing, missing);
    start_queued(launcher);
}

const char *launcher_failure(const struct launcher *launcher, const char *host) {
    const struct target *target = g_hash_table_lookup(launcher->targets, host);
    return target ? target->failure : NULL;
}

struct launcher *launcher_new(struct event_base *base, const char *template, const char *token,
                              struct muster_error *err) {
    g_auto(GStrv) words = NULL;
    g_autoptr(GError) error = NULL;
    if (!g_shell_parse_argv(template, NULL, &words, &error))
        return muster_error_set(err, NULL, "cannot read the launch command: %s", error->message);
    if (!strstr(template, HOST_MARK))
        return muster_error_set(
            err, NULL, "the launch command lacks " HOST_MARK "; put it where the host's name goes");
    g_autofree char *program = g_find_program_in_path(words[0]);
    if (!program)
        return muster_error_set(err, NULL,
                                "the launch command starts with '%s', which is not a program on "
                                "PATH; it is run without a shell",
                                words[0]);
    struct launcher *launcher = g_new(struct launcher, 1);
    *launcher = (struct launcher){
        .base = base,
        .template = g_steal_pointer(&words),
        .token = g_strdup(token),
        .targets = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, target_free),
    };
    return launcher;
}

void launcher_free(struct launcher *launcher) {
    if (!launcher)
        return;
    g_hash_table_unref(launcher->targets);
    g_strfreev(launcher->template);
    g_free(launcher->token);
    g_free(launcher);
}
