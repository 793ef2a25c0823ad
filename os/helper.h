/* For a helper process: a fork of a daemon that does not exec. All of it is async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Sends SIGKILL to each child of this process that `spares` (if any) does not spare, and
 * returns how many there were. */
int kill_children(bool (*spares)(pid_t pid, void *context), void *context);

/* Renames this process, so that `pkill muster` does not take it along. */
void helper_retitle(const char *title);
/* Tells helper_retitle where the command line lies. */
void helper_note_arguments(char **argv);
