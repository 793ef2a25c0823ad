/* One link, to an agent or to a command. server.c opens and closes it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/api/pool.h"
#include "coordinator/logs/stream.h"
#include "coordinator/server/capacity.h"
#include "proto/link.h"
#include "proto/version.h"

struct session {
    const struct pool *pool;
    struct link *link;
    struct connection *connection; /* The core's, once an agent has said hello. */
    char **started_gpus;           /* Interned: those of its last start. */
    bool is_closing, owes_report;

    struct server *server;
    GList list_link;
    struct caller caller;

    /* An agent's. */
    struct hello *hello;         /* Until it is welcomed. */
    struct known_settings known; /* To that agent. */
    bool vouches;
    bool has_reported_host;       /* Since its hello. */
    struct disk_request *receipt; /* Tells it what output has been written. */
    int64_t receipt_asked_ms;
    int64_t stderr_wait_ms, disk_wait_ms; /* As its last heartbeat said. */

    /* A command's. */
    GQueue requests; /* That have yet to be answered, in order. */
    struct follower follower;
    struct log_feed *log_feed; /* A standby's. */
    struct diagnostics *diagnostics;
    struct gathering *gathering; /* Of stacks. */
};

/* NULL unless it speaks for one now. */
struct host *session_host(const struct session *session);
/* Whether its agent is known to be too old for vouch.h. */
bool node_cannot_vouch(const struct node *node);
/* Sends that, and has the session closed once it has left. */
void session_send_last(struct session *session, const ProtobufCMessage *body);
/* The same, with a refusal. */
void session_refuse(struct session *session, const char *reason);
/* The caller is to try again later. */
void session_put_off(struct session *session, const char *reason);

/* It borrows from its arguments. `address` is where the reader reaches the host's ranks: that of
 * its node, or its host_reachable_address. */
Wire__TransferPeer transfer_peer_of(const struct host *host, const char *address);
