#include "cli/commands.h"
#include "launch/client.h"
#include "launch/flags/job_flags.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    Wire__JobRequest request = WIRE__JOB_REQUEST__INIT;
    const char *max = NULL;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"min", FLAG_POSITIVE, &request.min, "N", "The new minimum (as it is)"},
        {"max", FLAG_TEXT, &max, "N|all", "The new maximum (as it is)"},
        {0},
    };
    request.name = flags_parse(command, flags, argv)[0];
    request.verb = WIRE__JOB_REQUEST__VERB__SCALE;
    struct muster_error err;
    if (max && size_parse(max, &request.max, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--max"));
    if (!request.min && !request.max)
        return command_misused(command, muster_error_set(&err, &err, "give --min, --max or both"));
    return client_tell(command, &pool, &request.base);
}

const struct command scale_command = {
    .name = "scale",
    .arguments = "[FLAGS] JOB",
    .summary = "Change the range of a job's size",
    .details = "The numbers count hosts if the job was given --hosts, and ranks otherwise.\n\n"
               "Example:\n  muster scale 7 --min 4 --max 16\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
