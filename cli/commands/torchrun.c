#include "cli/commands.h"
#include "compat/torchrun/launcher.h"

static int run(const struct command *command, char **argv) {
    struct torchrun_args args;
    torchrun_args_parse(command, argv, &args);
    struct muster_error err;
    struct settings settings;
    int status = settings_read(&args, &settings, &err) < 0 ? command_misused(command, &err)
                                                           : torchrun_launch(&args, &settings);
    settings_clear(&settings);
    return status;
}

const struct command torchrun_command = {
    .name = "torchrun",
    .arguments = "[FLAGS] SCRIPT [ARGUMENTS...]",
    .summary = "Run a torchrun command line; start the same one on every node",
    .details =
        "torchrun's flags may have _ for -, and be abbreviated. PET_<FLAG> stands in for each.\n\n"
        "Examples:\n"
        "  muster torchrun --standalone --nproc-per-node 8 train.py\n"
        "  muster torchrun --nnodes 1:4 --nproc-per-node gpu --max-restarts 3 \\\n"
        "      --rdzv-backend c10d --rdzv-endpoint head:29400 --rdzv-id run7 train.py\n",
    .max_arguments = G_MAXINT,
    .takes_program = true,
    .is_like_argparse = true,
    .run = run,
};
