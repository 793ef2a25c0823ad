/* Finds the coordinator of a rendezvous, and hosts it if that falls to this node. */
#pragma once

#include "compat/torchrun/flags/rendezvous.h"
#include "launch/embedded.h"
#include "proto/link.h"

struct dial_attempt {
    bool is_over, is_accepted;
    enum link_end end;
    struct muster_error why;
};

struct bootstrap {
    struct endpoint coordinator;
    char *token;
    const char *token_file;          /* If the user named one. */
    bool key_is_guessable;           /* Under --trust-network. */
    struct address_text own_address; /* From which it was reached. */

    struct embedded hosted;
    /* Keeps a coordinator that lingers from going before the agent has dialled. */
    struct link *link;
    struct link_key *key;
    struct dial_attempt attempt; /* The latest. */
};

/* Blocks until a coordinator has accepted the key, or the time to join is up. It forks, so call it
 * before the process has threads. Close it even after a failure. */
int bootstrap_connect(struct event_base *base, const struct rendezvous *rendezvous,
                      const struct torchrun_args *args, struct bootstrap *ret,
                      struct muster_error *err);
void bootstrap_release_link(struct bootstrap *bootstrap);
void bootstrap_close(struct bootstrap *bootstrap);

/* The numeric address of `host`, if it is one of this machine's. */
bool find_own_address(const char *host, struct address_text *ret);
