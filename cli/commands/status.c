#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/views/status_view.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"json", FLAG_SWITCH, &as_json, NULL, "For programs"},
        {0},
    };
    Wire__StatusRequest request = WIRE__STATUS_REQUEST__INIT;
    request.job = empty_if_null(flags_parse(command, flags, argv)[0]);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    struct muster_error err;
    if (client_ask(client, &request.base, &reply, &err) < 0)
        return command_fail(&err);
    if (as_json) {
        puts(reply->json);
        return EXIT_SUCCESS;
    }
    json_auto_t *status = json_loads(reply->json, 0, NULL);
    if (*request.job)
        status_print_job(json_array_get(json_object_get(status, "jobs"), 0));
    else
        status_print_pool(status);
    return EXIT_SUCCESS;
}

const struct command status_command = {
    .name = "status",
    .arguments = "[FLAGS] [JOB]",
    .summary = "Show the hosts and jobs, or one job with its ranks and last failure",
    .details = "JOB is an id or a --name.\n\n"
               "Examples:\n"
               "  muster status\n"
               "  muster status 7 --json | jq '.jobs[0].last_failure'\n",
    .max_arguments = 1,
    .run = run,
};
