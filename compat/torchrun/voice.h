/* What the launcher itself says, in the terms of torchrun's flags. */
#pragma once

#include "proto/message.h"

/* Sinks for the log: straight to stderr, or through the writer and so in order with the ranks. */
void voice_say(const char *line);
void voice_queue(const char *line);

/* Says how the job ended, and leaves a failure in the launcher's own TORCHELASTIC_ERROR_FILE. */
void voice_tell_end(const Wire__JobEnd *end);
