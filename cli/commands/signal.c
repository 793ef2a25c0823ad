#include "cli/commands.h"
#include "common/signal_name.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    char **args = flags_parse(command, flags, argv);
    Wire__JobRequest request = WIRE__JOB_REQUEST__INIT;
    request.verb = WIRE__JOB_REQUEST__VERB__SIGNAL;
    request.name = args[0];
    struct muster_error err;
    if (signal_parse(args[1], &request.signal, &err) < 0)
        return command_misused(command, &err);
    return client_tell(command, &pool, &request.base);
}

const struct command signal_command = {
    .name = "signal",
    .arguments = "[FLAGS] JOB SIG",
    .summary = "Send a signal to every rank of a job",
    .details = "A rank that dies of it has failed.\n\nExample:\n  muster signal 7 USR1\n",
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
};
