#include <stdlib.h>

#include "cli/commands.h"
#include "launch/timeline.h"
#include "launch/watch.h"

static int wait_for(struct watch *watch, bool as_json) {
    struct muster_error err;
    int r = watch_follow(watch, &err);
    json_auto_t *summary = NULL;
    if (r < 0 || (as_json && watch_summarize(watch, &summary, &err) < 0))
        return command_fail(&err);
    if (summary)
        timeline_write_json(stdout, summary);
    return r;
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"json", FLAG_SWITCH, &as_json, NULL,
         "Print a line for each job: its status, with each rank's result"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    guint count = g_strv_length(args);
    g_autofree struct watch *watches = g_new(struct watch, count);
    struct muster_error err;
    /* All first, so that a mistyped name does not show only after hours. */
    for (guint i = 0; i < count; i++) {
        watches[i] = (struct watch){client, .console.shows_events = true, .skips_log = true};
        if (watch_find(&watches[i], args[i], &err) < 0)
            return command_fail(&err);
    }
    int status = EXIT_SUCCESS;
    for (guint i = 0; i < count; i++) {
        int own = wait_for(&watches[i], as_json);
        status = status ?: own;
    }
    return status;
}

const struct command wait_command = {
    .name = "wait",
    .arguments = "[FLAGS] JOB...",
    .summary = "Wait for jobs to end, and exit with their status",
    .details = "JOB is an id or a --name. It waits for all of them, and exits with the status of\n"
               "the first in the list that did not succeed.\n\nExample:\n  muster wait 7 8 && "
               "./evaluate\n",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run,
};
