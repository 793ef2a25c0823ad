#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "launch/log_seek.h"
#include "os/clock.h"

static int since_parse(const char *text, int64_t *ret_ms, struct muster_error *err) {
    int64_t ago_ms;
    /* Here 09:14:07 would be meant as a time of day. */
    if (!strpbrk(text, "-:") && duration_parse(text, &ago_ms, err) == 0) {
        *ret_ms = MAX(clock_read_ms(CLOCK_REALTIME) - ago_ms, 1);
        return 0;
    }
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    static const char *const left_out[] = {"", ":00", "T00:00:00"};
    for (size_t i = 0; i < G_N_ELEMENTS(left_out); i++) {
        g_autofree char *whole = g_strconcat(text, left_out[i], NULL);
        if (timestamp_parse(whole, zone, ret_ms))
            return 0;
    }
    return muster_error_set(err, -EINVAL,
                            "--since: '%.60s' is neither a duration such as 10m nor a time such as "
                            "'2026-03-02 09:14' or 2026-03-02T09:14:07Z",
                            text);
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    struct watch watch = {.console = {.only_rank = -1, .shows_events = true}};
    bool follows = false;
    int tail = -1;
    const char *since = NULL;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"follow", FLAG_SWITCH, &follows, NULL, "Keep printing until the job ends", .alias = "-f"},
        {"rank", FLAG_COUNT, &watch.console.only_rank, "N", "Show only this rank's output"},
        {"tail", FLAG_COUNT, &tail, "N", "Begin with the last N lines", .alias = "-n"},
        {"since", FLAG_TEXT, &since, "WHEN", "Begin that long ago, or at that date and time"},
        {"timestamps", FLAG_SWITCH, &watch.console.shows_times, NULL,
         "Put the time, in UTC, before each line", .alias = "-t"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    struct muster_error err;
    if (since && since_parse(since, &watch.console.since_ms, &err) < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = watch.client = client_from_flags(command, &pool);
    watch.stops_at_present = !follows;
    int r = watch_find(&watch, args[0], &err);
    if (r == 0 && (tail >= 0 || since))
        r = log_seek(&watch, tail, &err);
    if (r == 0)
        r = watch_follow(&watch, &err);
    return r >= 0 ? EXIT_SUCCESS : r == -EPIPE ? EXIT_FAILURE : command_fail(&err);
}

const struct command logs_command = {
    .name = "logs",
    .arguments = "[FLAGS] JOB",
    .summary = "Show a job's output and resets",
    .details = "What ranks wrote to stderr, and muster's own lines, go to stderr.\n\n"
               "Examples:\n  muster logs -f --tail 20 --rank 0 7\n  muster logs -t --since 10m 7\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
