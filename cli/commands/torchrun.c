#include <stdio.h>

#include "compat/torchrun/launcher.h"
#include "launch/command.h"

static int print_help(const struct command *command) {
    printf("Usage: muster %s %s\n\n%s.\n\nFlags:\n", command->name, command->arguments,
           command->summary);
    words_print_flags();
    printf("\n%s", command->details);
    return EXIT_SUCCESS;
}

static int run(const struct command *command, char **argv) {
    struct muster_error err;
    struct words words;
    if (words_read(argv + 1, &words, &err) < 0)
        return command_misused(command, &err);
    if (words.help)
        return print_help(command);
    struct settings settings;
    int status = settings_read(&words, &settings, &err) < 0 ? command_misused(command, &err)
                                                            : launcher_run(&words, &settings);
    settings_clear(&settings);
    return status;
}

const struct command torchrun_command = {
    .name = "torchrun",
    .arguments = "[FLAGS] SCRIPT [ARGUMENTS...]",
    .summary = "Run a torchrun command line; start the same one on every node",
    .details =
        "torchrun's flags may have _ for -, and be cut short. PET_<FLAG> stands in for each.\n\n"
        "Examples:\n"
        "  muster torchrun --standalone --nproc-per-node 8 train.py\n"
        "  muster torchrun --nnodes 1:4 --nproc-per-node gpu --max-restarts 3 \\\n"
        "      --rdzv-backend c10d --rdzv-endpoint head:29400 --rdzv-id run7 train.py\n",
    .run = run,
};
