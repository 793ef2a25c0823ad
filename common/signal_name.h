#pragma once

#include <signal.h>

#include "common/error.h"

struct signal_text {
    char text[24];
};

/* Reads "TERM", "SIGUSR1", "usr1" or a number. */
int signal_parse(const char *text, int *ret_signo, struct muster_error *err);
/* "SIGTERM", or "signal 40" for one without a name. */
struct signal_text signal_format(int signo);
