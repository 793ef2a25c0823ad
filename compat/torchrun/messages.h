/* How the launcher words a job's events and its end, in the terms of torchrun's flags. */
#pragma once

#include "proto/message.h"

void messages_log_event(const Wire__Event *event);
/* It also leaves a failure in the launcher's own TORCHELASTIC_ERROR_FILE. */
void messages_log_end(const Wire__JobEnd *end);
