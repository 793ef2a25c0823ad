/* An agent's hello, from its arrival until the core has admitted the agent. */
#pragma once

#include "coordinator/core/model/action.h"
#include "coordinator/server/session.h"
#include "proto/message.h"

/* Refuses one that is not valid. Otherwise the session has a connection from here on. */
void hello_take(struct session *session, const Wire__Hello *said);
/* For ACTION_WELCOME. */
void hello_welcome(struct session *session, const struct action *action);
/* Accepts NULL. */
void hello_free(struct hello *hello);
