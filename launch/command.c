#include "launch/command.h"

#include <stdlib.h>

#include "os/log.h"

int command_fail(const struct muster_error *err) {
    log_line("%s", err->message);
    return EXIT_FAILURE;
}

int command_misused(const struct command *command, const struct muster_error *err) {
    log_line("%s (see 'muster %s --help')", err->message, command->name);
    return EXIT_USAGE;
}
