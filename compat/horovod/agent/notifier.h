/* Tells a Horovod worker that the hosts have changed, so that it resets at its next commit. */
#pragma once

#include <event2/event.h>

#include "compat/horovod/agent/registration.h"

struct notifier;

/* Repeats the notice until it is freed, because a worker drops those that come during a reset. */
struct notifier *notifier_new(struct event_base *base, const struct registration *registration,
                              int generation);
void notifier_free(struct notifier *notifier);
