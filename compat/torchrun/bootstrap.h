/* Finds the coordinator of a rendezvous, and hosts it if that falls to this node. */
#pragma once

#include "compat/torchrun/rendezvous.h"
#include "launch/embedded.h"
#include "proto/link.h"

struct meeting {
    struct endpoint coordinator;
    char *token;
    bool key_is_guessable;
    struct address_text own_address; /* From which it was reached. */

    struct embedded hosted;
    /* Keeps a coordinator that lingers from going before the agent has dialled. */
    struct link *hold;
    struct link_key *key;
};

/* Blocks until a coordinator has accepted the key, or the time to join is up. It forks, so call it
 * before the process has threads. `token_file` may be NULL. Leave it even after a failure. */
int meeting_find(struct event_base *base, const struct rendezvous *rendezvous,
                 const char *token_file, struct meeting *ret, struct muster_error *err);
void meeting_let_go(struct meeting *meeting);
void meeting_leave(struct meeting *meeting);

/* The numeric address of `host`, if it is one of this machine's. */
bool find_own_address(const char *host, struct address_text *ret);
