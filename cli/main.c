#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"
#include "os/child.h"
#include "os/log.h"

static const struct command *const commands[] = {
    &run_command,   &submit_command,  &status_command,   &top_command,         &wait_command,
    &logs_command,  &events_command,  &stack_command,    &cancel_command,      &retry_command,
    &rm_command,    &scale_command,   &signal_command,   &coordinator_command, &agent_command,
    &drain_command, &undrain_command, &forget_command,   &doctor_command,      &chaos_command,
    &token_command, &store_command,   &torchrun_command, &horovodrun_command,  NULL,
};

static void print_overview(FILE *out) {
    fputs("Usage: muster COMMAND [FLAGS]\n\n"
          "Keeps distributed training running while hosts come, go and fail.\n\nCommands:\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-12s %s\n", (*command)->name, (*command)->summary);
    fputs(
        "\nExamples:\n"
        "  muster run --slots 2 -- python train.py         on this machine alone\n"
        "  muster coordinator --listen 0.0.0.0:29300       on the head node\n"
        "  muster agent --coordinator head                 on each host\n"
        "  muster run --coordinator head --min 8 --max 32 -- python train.py\n\n"
        "'muster COMMAND --help' lists a command's flags; 'muster --version' gives the version.\n",
        out);
}

/* Were one left closed, a socket would take its number and be printed to. */
static void open_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static int run_command_named(char **argv) {
    for (const struct command *const *command = commands; *command; command++)
        if (g_str_equal(argv[0], (*command)->name))
            return (*command)->run(*command, argv);
    log_line("'%s' is not a command (see 'muster --help')", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    open_standard_streams();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* Ignoring it is inherited, and would hide how children end. */
    helper_note_arguments(argv);
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[1])) {
        if (argv[2])
            return run_command_named((char *[]){argv[2], "--help", NULL});
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (g_str_equal(argv[1], "--version")) {
        puts("muster " MUSTER_VERSION);
        return EXIT_SUCCESS;
    }
    return run_command_named(argv + 1);
}
