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
    Wire__JobRequest request = WIRE__JOB_REQUEST__INIT;
    request.name = flags_parse(command, flags, argv)[0];
    request.verb = at_once ? WIRE__JOB_REQUEST__VERB__KILL : WIRE__JOB_REQUEST__VERB__CANCEL;
    return client_tell(command, &pool, &request.base);
}

const struct command cancel_command = {
    .name = "cancel",
    .arguments = "[FLAGS] JOB",
    .summary = "End a job",
    .details = "Its ranks get SIGTERM, and SIGKILL after its --grace. This returns at once.\n\n"
               "Example:\n  muster cancel 7; muster wait 7\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
