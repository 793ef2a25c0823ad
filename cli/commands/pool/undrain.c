#include "cli/commands.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    Wire__HostRequest request = WIRE__HOST_REQUEST__INIT;
    request.host = flags_parse(command, flags, argv)[0];
    request.verb = WIRE__HOST_REQUEST__VERB__UNDRAIN;
    return client_tell(command, &pool, &request.base);
}

const struct command undrain_command = {
    .name = "undrain",
    .arguments = "[FLAGS] HOST",
    .summary = "Let a host work again",
    .details = "This also clears its GPU faults. Jobs that could not start there try again.\n\n"
               "Example:\n  muster undrain gpu-3\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
