#include "cli/commands.h"
#include "compat/horovod/launcher.h"
#include "compat/horovod/remote_agent.h"

static int run(const struct command *command, char **argv) {
    if (argv[1] && g_str_has_prefix(argv[1], REMOTE_AGENT_FLAG "="))
        return remote_agent_run(command, argv);
    struct horovodrun_args args;
    struct host_list hosts;
    struct muster_error err;
    horovodrun_args_parse(command, argv, &args);
    int status = host_list_from_args(&args, &hosts, &err) < 0 ? command_misused(command, &err)
                                                              : horovodrun_launch(&args, &hosts);
    g_free(hosts.text);
    horovodrun_args_clear(&args);
    return status;
}

const struct command horovodrun_command = {
    .name = "horovodrun",
    .arguments = "-np N [FLAGS] COMMAND...",
    .summary = "Run a Horovod job, with horovodrun's flags",
    .details =
        "Other hosts are reached by ssh, and need muster at the same path or on your PATH.\n\n"
        "Examples:\n"
        "  muster horovodrun -np 4 python train.py\n"
        "  muster horovodrun -np 8 -H a:4,b:4 python train.py\n"
        "  muster horovodrun -np 8 --min-np 4 --host-discovery-script ./hosts.sh \\\n"
        "      python train.py\n",
    .max_arguments = G_MAXINT,
    .takes_program = true,
    .is_like_argparse = true,
    .run = run,
};
