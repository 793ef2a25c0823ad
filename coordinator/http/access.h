/* The credential that lets its holder look, and do nothing else. */
#pragma once

#include <event2/keyvalq_struct.h>
#include <stdbool.h>

#include "coordinator/coordinator.h"

struct access {
    char *credential, *cookie_name;
};

/* Clear it even if this fails. */
int access_open(struct access *access, const struct coordinator_options *options,
                const struct endpoint *endpoint, struct muster_error *err);
void access_clear(struct access *access);
bool access_is_credential(const struct access *access, const char *offered);
bool access_is_granted(const struct access *access, const struct evkeyvalq *headers);
