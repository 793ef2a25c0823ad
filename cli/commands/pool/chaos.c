#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/views/json_read.h"
#include "common/each.h"
#include "common/text.h"
#include "launch/client.h"
#include "os/clock.h"
#include "os/log.h"

#define SEEDS 1000000
#define LONGEST_MOVE_MS MINUTE_MS
#define MOVE_POLL_MS 100

enum mode { MODE_GRACEFUL, MODE_ABRUPT, MODE_MIXED };

struct chaos {
    int min, max, steps, seed;
    int64_t interval_ms;
    enum mode mode;

    struct client *client;
    GRand *random;
    GPtrArray *removed; /* Names of the hosts that are ours to return. */
    int moves;
    bool is_ending;
};

/* The pool at one moment. The names belong to `status`. */
struct snapshot {
    json_t *status;
    int ready;
    GPtrArray *removable;
};

static void snapshot_clear(struct snapshot *snapshot) {
    json_decref(snapshot->status);
    g_clear_pointer(&snapshot->removable, g_ptr_array_unref);
}

#define AUTO_SNAPSHOT __attribute__((cleanup(snapshot_clear))) struct snapshot

static void forget_removed(struct chaos *chaos, const char *name) {
    guint at;
    if (g_ptr_array_find_with_equal_func(chaos->removed, name, g_str_equal, &at))
        g_ptr_array_remove_index(chaos->removed, at);
}

static const char *state_of(const struct snapshot *snapshot, const char *name) {
    FOR_EACH_IN (host, snapshot->status, "hosts") {
        if (g_str_equal(text_at(host, "name"), name))
            return text_at(host, "state");
    }
    return "";
}

static int snapshot_take(struct chaos *chaos, struct snapshot *ret, struct muster_error *err) {
    int r = client_get_status(chaos->client, NULL, &ret->status, err);
    if (r < 0)
        return r;
    ret->removable = g_ptr_array_new();
    FOR_EACH_IN (host, ret->status, "hosts") {
        if (!g_str_equal(text_at(host, "state"), "ready"))
            continue;
        ret->ready++;
        forget_removed(chaos, text_at(host, "name"));
        /* A ready host with a reason has a faulty GPU, which undraining would put back in use. */
        if (!*text_at(host, "reason"))
            g_ptr_array_add(ret->removable, (char *)text_at(host, "name"));
    }
    for (guint at = chaos->removed->len; at-- > 0;)
        if (!*state_of(ret, chaos->removed->pdata[at]))
            g_ptr_array_remove_index(chaos->removed, at);
    return 0;
}

static int request_for_host(struct chaos *chaos, Wire__HostRequest__Verb verb, const char *host,
                            struct muster_error *err) {
    Wire__HostRequest request = WIRE__HOST_REQUEST__INIT;
    request.verb = verb;
    request.host = (char *)host;
    request.within = NEVER;
    request.is_rehearsal = true;
    return client_ask(chaos->client, &request.base, NULL, err);
}

MUSTER_PRINTF(2) static void announce(struct chaos *chaos, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *line = g_strdup_vprintf(format, args);
    va_end(args);
    printf("%s %s\n", timestamp_format(clock_read_ms(CLOCK_REALTIME)).text, line);
    /* Whoever was reading has gone, as after "| head". */
    chaos->is_ending |= fflush(stdout) != 0;
}

static void pause_for(struct chaos *chaos, int64_t duration_ms) {
    if (!chaos->is_ending)
        client_sleep(chaos->client, duration_ms);
    chaos->is_ending |= client_take_signal(chaos->client) != 0;
}

static char *pick(struct chaos *chaos, const GPtrArray *names) {
    return g_strdup(names->pdata[g_rand_int_range(chaos->random, 0, (gint32)names->len)]);
}

static int remove_host(struct chaos *chaos, const char *host, int ready, struct muster_error *err) {
    bool is_abrupt =
        chaos->mode == MODE_MIXED ? g_rand_boolean(chaos->random) : chaos->mode == MODE_ABRUPT;
    /* First, since the request may take effect even if its answer is lost. */
    g_ptr_array_add(chaos->removed, g_strdup(host));
    int r = request_for_host(chaos,
                             is_abrupt ? WIRE__HOST_REQUEST__VERB__DRAIN_ABRUPTLY
                                       : WIRE__HOST_REQUEST__VERB__DRAIN,
                             host, err);
    if (r == 0)
        announce(chaos, "move %d: removed %s %s (%d host%s ready)", ++chaos->moves, host,
                 is_abrupt ? "abruptly" : "gracefully", ready - 1, plural(ready - 1));
    return r;
}

static int return_host(struct chaos *chaos, const char *host, int ready, struct muster_error *err) {
    int r = request_for_host(chaos, WIRE__HOST_REQUEST__VERB__UNDRAIN, host, err);
    if (r < 0)
        return r;
    forget_removed(chaos, host);
    announce(chaos, "move %d: returned %s (%d host%s ready)", ++chaos->moves, host, ready + 1,
             plural(ready + 1));
    return 0;
}

/* How long ranks take to stop must not change what a seed does. */
static int await_move(struct chaos *chaos, const char *host, struct muster_error *err) {
    int64_t deadline_ms = clock_now_ms() + LONGEST_MOVE_MS;
    while (!chaos->is_ending && clock_now_ms() < deadline_ms) {
        AUTO_SNAPSHOT snapshot = {0};
        int r = snapshot_take(chaos, &snapshot, err);
        if (r < 0 || !g_str_equal(state_of(&snapshot, host), "draining"))
            return r;
        pause_for(chaos, MOVE_POLL_MS);
    }
    return 0;
}

static int make_move(struct chaos *chaos, struct muster_error *err) {
    AUTO_SNAPSHOT snapshot = {0};
    int r = snapshot_take(chaos, &snapshot, err);
    if (r < 0)
        return r;
    bool can_remove = snapshot.ready > chaos->min && snapshot.removable->len > 0;
    bool can_return = snapshot.ready < chaos->max && chaos->removed->len > 0;
    if (!can_remove && !can_return && chaos->moves == 0)
        return muster_error_set(err, -EAGAIN,
                                "no host can be removed, with %d ready and a --min of %d; lower "
                                "--min, or see 'muster status'",
                                snapshot.ready, chaos->min);
    g_autofree char *host = NULL;
    if (can_remove && (!can_return || g_rand_boolean(chaos->random)))
        r = remove_host(chaos, host = pick(chaos, snapshot.removable), snapshot.ready, err);
    else if (can_return)
        r = return_host(chaos, host = pick(chaos, chaos->removed), snapshot.ready, err);
    else
        log_line("no move is possible with %d host%s ready", snapshot.ready,
                 plural(snapshot.ready));
    if (r < 0)
        return r;
    pause_for(chaos, host ? chaos->interval_ms : MAX(chaos->interval_ms, SECOND_MS));
    return host ? await_move(chaos, host, err) : 0;
}

static bool return_all(struct chaos *chaos) {
    struct muster_error err;
    AUTO_SNAPSHOT snapshot = {0};
    bool is_connected = chaos->removed->len == 0 || snapshot_take(chaos, &snapshot, &err) == 0;
    bool are_all_back = true;
    FOR_EACH (char, host, chaos->removed) {
        if (is_connected &&
            request_for_host(chaos, WIRE__HOST_REQUEST__VERB__UNDRAIN, host, &err) == 0) {
            announce(chaos, "end: returned %s", host);
            continue;
        }
        log_line("host %s is still out, until you run 'muster undrain %s': %s", host, host,
                 err.message);
        are_all_back = false;
    }
    return are_all_back;
}

static int make_moves(struct chaos *chaos) {
    client_catch_signal(chaos->client, SIGINT);
    client_catch_signal(chaos->client, SIGTERM);
    client_catch_signal(chaos->client, SIGHUP);
    struct muster_error err;
    int r = 0;
    while (r == 0 && !chaos->is_ending && chaos->moves != chaos->steps)
        r = make_move(chaos, &err);
    int status = r < 0 ? command_fail(&err) : EXIT_SUCCESS;
    return return_all(chaos) ? status : EXIT_FAILURE;
}

static int check_flags(struct chaos *chaos, const char *mode, struct muster_error *err) {
    static const char *const modes[] = {
        [MODE_GRACEFUL] = "graceful", [MODE_ABRUPT] = "abrupt", [MODE_MIXED] = "mixed"};
    if (chaos->min >= chaos->max)
        return muster_error_set(err, -EINVAL,
                                "--min %d and --max %d leave no room to move; raise --max above "
                                "--min",
                                chaos->min, chaos->max);
    for (chaos->mode = MODE_GRACEFUL; chaos->mode <= MODE_MIXED; chaos->mode++)
        if (g_str_equal(mode, modes[chaos->mode]))
            return 0;
    return muster_error_set(err, -EINVAL, "--mode: '%s' is not graceful, abrupt or mixed", mode);
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    struct chaos chaos = {.max = G_MAXINT, .steps = -1, .seed = -1};
    const char *mode = NULL;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"min", FLAG_COUNT, &chaos.min, "HOSTS", "Leave at least this many ready", "1"},
        {"max", FLAG_POSITIVE, &chaos.max, "HOSTS",
         "Return no host once this many are ready (all)"},
        {"interval", FLAG_DURATION, &chaos.interval_ms, "DURATION",
         "Time between one host's removal or return and the next", "1m"},
        {"mode", FLAG_TEXT, &mode, "MODE", "graceful, abrupt or mixed", "mixed"},
        {"seed", FLAG_COUNT, &chaos.seed, "N", "To repeat a run's moves (random, and printed)"},
        {"steps", FLAG_POSITIVE, &chaos.steps, "N", "End after this many moves (never)"},
        {0},
    };
    flags_parse(command, flags, argv);
    struct muster_error err;
    if (check_flags(&chaos, mode, &err) < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = chaos.client = client_from_flags(command, &pool);
    if (chaos.seed < 0) {
        chaos.seed = g_random_int_range(0, SEEDS);
        log_line("--seed %d repeats this run", chaos.seed);
    }
    g_autoptr(GRand) random = chaos.random = g_rand_new_with_seed(chaos.seed);
    g_autoptr(GPtrArray) removed = chaos.removed = g_ptr_array_new_with_free_func(g_free);
    return make_moves(&chaos);
}

const struct command chaos_command = {
    .name = "chaos",
    .arguments = "[FLAGS]",
    .summary = "Remove and return hosts at random, to rehearse a job's recovery",
    .details =
        "It affects every job in the pool. A graceful removal is a drain; an abrupt one kills the\n"
        "host's ranks unwarned. Only ready hosts are removed, and all are returned at the end or\n"
        "on Ctrl-C.\n\n"
        "Example:\n  muster chaos --min 2 --max 4 --interval 2m --mode abrupt --seed 7\n",
    .run = run,
};
