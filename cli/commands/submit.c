#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "launch/client.h"
#include "launch/code/submit.h"
#include "launch/flags/job_flags.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const struct flag flags[] = {CLIENT_FLAGS(pool), {0}};
    int code_fd = -1;
    g_autoptr(Wire__JobSpec) spec = job_flags_parse(command, flags, argv, &code_fd);
    struct muster_error err;
    if (job_flags_finish(spec, &err) < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    int r = code_submit(client, spec, code_fd, &reply, &err);
    if (r < 0)
        return client_fail(command, r, &err);
    printf("%u\n", reply->job_id);
    return EXIT_SUCCESS;
}

const struct command submit_command = {
    .name = "submit",
    .arguments = "[FLAGS] -- COMMAND...",
    .summary = "Hand a job to the coordinator, and print its id",
    .details = "The job needs a size: --min or --hosts.\n\n"
               "Example:\n"
               "  job=$(muster submit --hosts 2:4 --env PATH -- python train.py)\n"
               "  muster logs -f $job\n",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .takes_program = true,
    .run = run,
};
