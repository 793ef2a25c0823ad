/* --on-event: runs a command for each event, in order, on a thread of its own. */
#pragma once

#include "proto/message.h"

struct alerts;

/* `script` is for /bin/sh. */
struct alerts *alerts_new(const char *script, int64_t timeout_ms);
/* Gives the events that wait a moment to be delivered. These two accept NULL. */
void alerts_free(struct alerts *alerts);
/* Never waits: an event for which there is no room is dropped. */
void alerts_post(struct alerts *alerts, const Wire__Event *event);
