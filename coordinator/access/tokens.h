/* The pool's named tokens, and the secrets that it derives from its own. No I/O.
 *
 * Only a token that is listed here is valid, so a lost journal brings none back. Agents keep
 * proofs of the latest revocations, so an older journal does not either. */
#pragma once

#include <glib.h>

#include "proto/link/identity.h"
#include "proto/message.h"

struct token {
    struct identity holder;
    char creator[IDENTITY_NAME_MAX + 1];
    int64_t created_ms, revoked_ms; /* Unix times. The second is 0 while it is valid. */
    uint64_t proof;                 /* Of its revocation. Only a coordinator can work it out. */
    uint64_t version;               /* That of `tokens` at its last change. */
};

struct tokens {
    const char *pool_token;
    GPtrArray *all; /* The revoked ones are in the order of their revocation. */
    GHashTable *by_proof;
    uint64_t version, saved_version;
    Wire__Keys keys; /* For agents. */
};

struct tokens *tokens_new(const char *pool_token);
void tokens_free(struct tokens *tokens);
/* From the journal, which has them in order. */
void tokens_restore(struct tokens *tokens, const struct token *saved);

/* Fails, saying why, unless that token is valid. */
int tokens_check(const struct tokens *tokens, const struct identity *holder,
                 struct muster_error *err);
int tokens_create(struct tokens *tokens, const struct identity *holder, const char *creator,
                  int64_t now_ms, struct muster_error *err);
/* The valid one, or NULL. */
struct token *tokens_find_named(const struct tokens *tokens, const char *name);
struct token *tokens_find_by_proof(const struct tokens *tokens, uint64_t proof);
void tokens_revoke(struct tokens *tokens, struct token *token, int64_t now_ms);

/* NULL while there is nothing to tell. */
Wire__Keys *tokens_keys(struct tokens *tokens);
/* See `seal` in Start. */
char *tokens_seal(const struct tokens *tokens, uint64_t job, const Wire__JobSpec *spec);
/* The valid ones, as JSON. */
char *tokens_describe(const struct tokens *tokens);
