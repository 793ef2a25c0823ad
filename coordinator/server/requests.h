/* What commands ask for. Each request gets one reply, in order, once its operation is over. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/action.h"
#include "coordinator/server/session.h"
#include "proto/message.h"

/* Adds to the session's `requests`. False if the message is no request. */
bool requests_take(struct session *session, const Wire__Message *message);
void requests_note_rejection(struct session *session, const struct action *action);
/* Those whose time has come. */
void requests_answer(struct session *session);
void requests_drop(struct session *session);
