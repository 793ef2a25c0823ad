/* A job's events and reports, as JSON lines for programs and as lines of text for people. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "proto/message.h"

/* NULL for an entry that is neither, such as a rank's lines. */
json_t *timeline_describe(const Wire__Message *entry, unsigned job_id);
/* What a rank said was JSON; a string if it is not. */
json_t *timeline_parse(ProtobufCBinaryData text);
void timeline_write_json(FILE *out, const json_t *described);
/* "loss=0.25 step=12", safe for a terminal. */
char *timeline_format_data(const json_t *described);
void timeline_write_text(FILE *out, const json_t *described);
