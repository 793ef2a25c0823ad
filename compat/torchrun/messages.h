/* Link errors, events and the end of a job, worded in the terms of torchrun's flags. */
#pragma once

#include "proto/link_end.h"
#include "proto/message.h"

link_remedy_fn messages_link_remedy;
void messages_log_event(const Wire__Event *event);
/* It also leaves a failure in the launcher's own TORCHELASTIC_ERROR_FILE. */
void messages_log_end(const Wire__JobEnd *end);
