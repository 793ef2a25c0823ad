#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "launch/watch.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool follows = false, as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"follow", FLAG_SWITCH, &follows, NULL, "Keep printing until the job ends", .alias = "-f"},
        {"json", FLAG_SWITCH, &as_json, NULL, "One object to a line, for programs"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    struct watch watch = {
        client,
        .stream = WIRE__FOLLOW__STREAM__TIMELINE,
        .stops_at_present = !follows,
        .timeline = stdout,
        .timeline_is_text = !as_json,
    };
    struct muster_error err;
    int r = args[0] ? watch_find(&watch, args[0], &err) : 0;
    if (r == 0)
        r = watch_follow(&watch, &err);
    return r >= 0 ? EXIT_SUCCESS : r == -EPIPE ? EXIT_FAILURE : command_fail(&err);
}

const struct command events_command = {
    .name = "events",
    .arguments = "[FLAGS] [JOB]",
    .summary = "Show the timeline of the pool, or of one job with what its ranks reported",
    .details = "Examples:\n"
               "  muster events\n"
               "  muster events 7 -f --json | ./plot\n",
    .max_arguments = 1,
    .run = run,
};
