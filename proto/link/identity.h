/* Who holds a token. A named token is its label, "muster:ROLE:NAME:ID", then a colon and a secret
 * that is derived from that label and the pool's token. The label is the identity in TLS, so any
 * coordinator can tell a genuine token, and none stores a secret. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define IDENTITY_NAME_MAX 64

/* The pool's own token is an admin's and an agent's at once. */
enum token_role { ROLE_POOL, ROLE_ADMIN, ROLE_USER, ROLE_AGENT };

struct identity {
    enum token_role role;
    char name[IDENTITY_NAME_MAX + 1];
    uint64_t id; /* Random, so that a name can be given a new token. */
};

extern const struct identity pool_identity;

const char *token_role_name(enum token_role role);
/* That of a named token. Fails with -EINVAL. */
int identity_make(const char *name, const char *role, uint64_t id, struct identity *ret,
                  struct muster_error *err);
bool identity_parse(const char *label, struct identity *ret);

char *identity_token(const struct identity *identity, const char *pool_token);
/* NULL unless the token is a named one. */
char *identity_label_in(const char *token);
/* A secret, in hexadecimal digits, that tells nothing of the token. */
char *secret_derive(const char *token, const void *purpose, size_t size);
