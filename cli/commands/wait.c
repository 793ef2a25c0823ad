#include "cli/commands.h"
#include "launch/timeline.h"
#include "launch/watch.h"

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"json", FLAG_SWITCH, &as_json, NULL, "Print its status, with each rank's result"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    struct watch watch = {client, .console.shows_events = true, .skips_log = true};
    struct muster_error err;
    int r = watch_find(&watch, args[0], &err);
    if (r == 0)
        r = watch_follow(&watch, &err);
    json_auto_t *summary = NULL;
    if (r >= 0 && as_json && watch_summarize(&watch, &summary, &err) < 0)
        return command_fail(&err);
    if (summary)
        timeline_write_json(stdout, summary);
    return r < 0 ? command_fail(&err) : r;
}

const struct command wait_command = {
    .name = "wait",
    .arguments = "[FLAGS] JOB",
    .summary = "Wait for a job to end, and exit with its status",
    .details = "JOB is an id or a --name.\n\nExample:\n  muster wait 7 && ./evaluate\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
