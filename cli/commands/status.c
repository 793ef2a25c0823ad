#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/views/status_filter.h"
#include "cli/views/status_view.h"
#include "launch/client.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool as_json = false, shows_all = false;
    struct status_filter filter = {0};
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"json", FLAG_SWITCH, &as_json, NULL, "Print JSON"},
        {"state", FLAG_LIST, &filter.states, "STATE[,STATE]",
         "Only jobs and hosts in these states"},
        {"search", FLAG_TEXT, &filter.search, "TEXT",
         "Only those with this in their name, owner, address or labels"},
        {"all", FLAG_SWITCH, &shows_all, NULL, "Also older jobs that succeeded or were cancelled",
         .alias = "-a"},
        {0},
    };
    Wire__StatusRequest request = WIRE__STATUS_REQUEST__INIT;
    request.job = empty_if_null(flags_parse(command, flags, argv)[0]);
    request.takes_deflated = true;
    struct muster_error err;
    bool filters = filter.states || filter.search;
    int r = filters && *request.job
                ? muster_error_set(&err, -EINVAL, "give either a job, or --state and --search")
                : status_filter_check(&filter, &err);
    if (r < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    if (client_ask(client, &request.base, &reply, &err) < 0)
        return command_fail(&err);
    if (as_json && !filters) {
        puts(reply->json);
        return EXIT_SUCCESS;
    }
    json_auto_t *status = json_loads(reply->json, 0, NULL);
    if (filters)
        status_filter_apply(&filter, status);
    if (as_json) {
        json_dumpf(status, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
        putchar('\n');
    } else if (filters)
        status_print_matches(status);
    else if (*request.job)
        status_print_job(json_array_get(json_object_get(status, "jobs"), 0));
    else
        status_print_pool(status, shows_all);
    return EXIT_SUCCESS;
}

const struct command status_command = {
    .name = "status",
    .arguments = "[FLAGS] [JOB]",
    .summary = "Show the hosts and jobs, or one job with its ranks and last failure",
    .details = "JOB is an id or a --name.\n\n"
               "Examples:\n"
               "  muster status\n"
               "  muster status --state failed,lost\n"
               "  muster status 7 --json | jq '.jobs[0].last_failure'\n",
    .max_arguments = 1,
    .run = run,
};
