#include "cli/commands.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool at_once = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"now", FLAG_SWITCH, &at_once, NULL, "Kill its ranks without their --grace"},
        {0},
    };
    char **jobs = flags_parse(command, flags, argv);
    return client_tell_each(
        command, &pool, at_once ? WIRE__JOB_REQUEST__VERB__KILL : WIRE__JOB_REQUEST__VERB__CANCEL,
        jobs);
}

const struct command cancel_command = {
    .name = "cancel",
    .arguments = "[FLAGS] JOB...",
    .summary = "End jobs",
    .details = "Ranks get SIGTERM, and SIGKILL after their job's --grace. This returns at once.\n"
               "If a job cannot be cancelled, it still tries the rest, and exits with 1.\n\n"
               "Example:\n  muster cancel 7 8; muster wait 7 8\n",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run,
};
