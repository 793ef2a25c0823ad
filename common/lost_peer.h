/* Tells the error of a rank that has only lost a peer from an error of its own. It uses no GLib,
 * since libmuster shares it. */
#pragma once

#include <stdbool.h>

enum error_source {
    ERROR_IN_OUTPUT = 1,    /* The last that a process printed, which may be about anything. */
    ERROR_IN_EXCEPTION = 2, /* The message alone of a RuntimeError that a living rank has caught. */
};

/* `text` may be NULL. */
bool error_says_lost_peer(const char *text, enum error_source source);
