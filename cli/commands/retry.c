#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "launch/client.h"
#include "os/log.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.again = flags_parse(command, flags, argv)[0];
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    struct muster_error err;
    if (client_submit(client, &submit, &reply, &err) < 0)
        return command_fail(&err);
    if (reply->runs_in_copy)
        log_line("job %u starts in a fresh copy of the folder as it was shipped, without any "
                 "checkpoint that job %s wrote in its own; 'muster logs %s' says where those are",
                 reply->job_id, submit.again, submit.again);
    printf("%u\n", reply->job_id);
    return EXIT_SUCCESS;
}

const struct command retry_command = {
    .name = "retry",
    .arguments = "[FLAGS] JOB",
    .summary = "Submit a job that has ended again, and print the new id",
    .details = "It has the same command, flags and variables, and no failures or blacklist.\n\n"
               "Example:\n  muster logs -f $(muster retry 7)\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
