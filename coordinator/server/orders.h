/* The core's orders to an agent, put on the wire. */
#pragma once

#include <glib.h>

#include "coordinator/core/model/action.h"
#include "coordinator/server/session.h"

/* Starts and stops wait for link_flush_batch. */
void orders_send(struct session *session, const struct action *action);
/* A hint of the actions that are next. */
void orders_prefetch(const GList *queued);
