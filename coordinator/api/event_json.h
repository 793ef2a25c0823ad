/* An event as `muster events --json`, --on-event and the HTTP API all give it. */
#pragma once

#include <jansson.h>

#include "proto/message.h"

json_t *event_describe(const Wire__Event *event);
/* Any bytes as a JSON string. A negative length means up to the NUL. */
json_t *json_of_bytes(const char *bytes, gssize length);
/* A job's id, which is null for 0. */
json_t *json_of_job_id(unsigned id);
