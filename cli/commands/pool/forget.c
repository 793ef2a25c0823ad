#include "cli/commands.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    Wire__HostRequest request = WIRE__HOST_REQUEST__INIT;
    request.host = flags_parse(command, flags, argv)[0];
    request.verb = WIRE__HOST_REQUEST__VERB__FORGET;
    return client_tell(command, &pool, &request.base);
}

const struct command forget_command = {
    .name = "forget",
    .arguments = "[FLAGS] HOST",
    .summary = "Confirm that a lost host is gone, and drop it from the pool",
    .details = "A job that is waiting for that host's lease to end goes on at once.\n\n"
               "Example:\n  muster forget gpu-3\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
