/* script:CMD. A Horovod discovery script: a shell command that prints a host list. */
#include "discovery/command.h"
#include "discovery/host_text.h"
#include "discovery/source.h"

static int script_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    g_autofree char *name = g_strdup_printf("`%.200s`", query->argument);
    struct command command = {
        .name = name,
        .argv = (char *[]){"/bin/sh", "-c", query->argument, NULL},
        .timeout_ms = query->timeout_ms,
        .stop = query->stop,
    };
    g_autofree char *output = NULL;
    int r = command_run(&command, &output, err);
    if (r < 0)
        return r;
    g_autofree char *origin = g_strconcat("the output of ", name, NULL);
    return host_text_parse(output, origin, HOST_REPEATS_IGNORED_IF_EQUAL, list, err);
}

const struct source source_script = {.scheme = "script", .poll = script_poll};
