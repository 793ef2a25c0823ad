/* Starts agents on discovered hosts, through a command such as "ssh {host} muster agent ...". */
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct launcher;

/* The template is split into words once, as a shell would, and run without one. {host} in a word
 * becomes the host's name. The command reads `token` on its standard input. */
struct launcher *launcher_new(struct event_base *base, const char *template, const char *token,
                              struct muster_error *err);
/* Names the listed hosts that lack an agent (NULL-terminated). Each gets a command unless one is
 * running for it, and gets it again, with back-off, while it stays on this list. */
void launcher_set_missing(struct launcher *launcher, const char *const *hosts);
/* Why the host's latest command failed, in one line, or NULL. */
const char *launcher_failure(const struct launcher *launcher, const char *host);
void launcher_free(struct launcher *launcher);
