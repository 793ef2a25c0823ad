#include "cli/commands.h"
#include "common/duration.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    Wire__HostRequest request = WIRE__HOST_REQUEST__INIT;
    request.within = NEVER;
    bool when_idle = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"deadline", FLAG_DURATION, &request.within, "DURATION",
         "Kill its ranks by then, even if their --grace is longer"},
        {"when-idle", FLAG_SWITCH, &when_idle, NULL,
         "Let its jobs finish, and give it no new ones"},
        {0},
    };
    request.host = flags_parse(command, flags, argv)[0];
    request.verb =
        when_idle ? WIRE__HOST_REQUEST__VERB__DRAIN_WHEN_IDLE : WIRE__HOST_REQUEST__VERB__DRAIN;
    struct muster_error err;
    if (when_idle && request.within != NEVER)
        return command_misused(
            command, muster_error_set(&err, &err, "give either --deadline or --when-idle"));
    return client_tell(command, &pool, &request.base);
}

const struct command drain_command = {
    .name = "drain",
    .arguments = "[FLAGS] HOST",
    .summary = "Move jobs off a host, and keep them off",
    .details = "Ranks get a notice and time to save. This returns at once; 'muster status' shows\n"
               "the host as drained when they have gone. It stays so until 'muster undrain'.\n\n"
               "Example:\n  muster drain gpu-3 --deadline 2m\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
