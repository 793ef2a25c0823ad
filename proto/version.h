/* How builds of different ages work together. Unknown fields and bodies are ignored, except in a
 * JobSpec: a job must not run without a setting that its submitter gave. */
#pragma once

#include "common/error.h"
#include "proto/message.h"

/* `peer` is "an agent" or "a command". */
int version_check_peer(const char *peer, uint32_t protocol, const char *version,
                       struct muster_error *err);

/* Numbers of JobSpec's fields. */
struct known_settings {
    uint32_t *numbers;
    size_t count;
};

/* Those of this build. Release `numbers` with g_free. */
struct known_settings version_own_settings(void);
/* The name of a field that the job sets and that is not among the known ones, or NULL. */
const char *version_missing_setting(const Wire__JobSpec *spec, struct known_settings known);

/* Writes a command's request, with its version. */
void version_write_request(struct evbuffer *out, const ProtobufCMessage *request);
