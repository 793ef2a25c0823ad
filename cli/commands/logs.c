#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "launch/watch.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    struct watch watch = {.console = {.only_rank = -1, .shows_events = true}};
    bool follows = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"follow", FLAG_SWITCH, &follows, NULL, "Go on until the job ends", .alias = "-f"},
        {"rank", FLAG_COUNT, &watch.console.only_rank, "N", "Show only this rank's output"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    g_autoptr(Client) client = watch.client = client_from_flags(command, &pool);
    watch.stops_at_present = !follows;
    struct muster_error err;
    int r = watch_find(&watch, args[0], &err);
    if (r == 0)
        r = watch_follow(&watch, &err);
    return r >= 0 ? EXIT_SUCCESS : r == -EPIPE ? EXIT_FAILURE : command_fail(&err);
}

const struct command logs_command = {
    .name = "logs",
    .arguments = "[FLAGS] JOB",
    .summary = "Show a job's output and resets",
    .details = "What ranks wrote to stderr, and muster's own lines, go to stderr.\n\n"
               "Example:\n  muster logs -f --rank 0 7\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
