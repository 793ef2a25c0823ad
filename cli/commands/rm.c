#include "cli/commands.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    char **jobs = flags_parse(command, flags, argv);
    return client_tell_each(command, &pool, WIRE__JOB_REQUEST__VERB__REMOVE, jobs);
}

const struct command rm_command = {
    .name = "rm",
    .arguments = "[FLAGS] JOB...",
    .summary = "Remove jobs that have ended, with their logs and results",
    .details = "If a job cannot be removed, it still tries the rest, and exits with 1.\n\n"
               "Example:\n  muster rm 7 8 9\n",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run,
};
