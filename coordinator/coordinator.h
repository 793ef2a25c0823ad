/* The coordinator: the core, with the sockets, files and clock that it does without. */
#pragma once

#include "common/address.h"
#include "coordinator/core/core.h"
#include "proto/message.h"

struct coordinator_options {
    struct endpoint listen;
    const char *token, *state_dir;
    bool is_transient;       /* Nothing is to outlive it, so its journal is in memory. */
    bool keeps_no_lines;     /* Nobody would read them, so nodes do not send them. */
    bool key_is_guessable;   /* So it serves only nodes, which run nothing that it sends. */
    int64_t max_state_bytes; /* 0 for a limit that fits the disk. */
    int64_t host_timeout_ms, lease_ms;
    const char *discovery, *launch_agent;
    int64_t discovery_interval_ms, discovery_timeout_ms;
    const char *autoscale;
    int64_t autoscale_timeout_ms, idle_timeout_ms; /* With 0 for the latter, no host is idle. */
    int default_slots;                   /* The cap of a host that is listed without one, or 0. */
    bool matches_names_only;             /* An agent matches no entry but that of its name. */
    const struct leadership *leadership; /* NULL without standbys. */
    void (*on_host_joined)(const struct host *host, void *context); /* Optional. */
    /* Optional. It must not wait for anything. */
    void (*on_event)(const Wire__Event *event, void *context);
    void *context;
};

struct coordinator;
struct event_base;
struct link;
struct pool;

/* The options must outlive it; a port of 0 in them is replaced by the one chosen. Returns -EINVAL
 * for options that make no sense. If it cannot go on, it breaks the loop. */
int coordinator_new(struct event_base *base, struct coordinator_options *options,
                    struct coordinator **ret, struct muster_error *err);
/* The same check alone, for options that will be used later. */
int coordinator_check_options(struct event_base *base, const struct coordinator_options *options,
                              struct muster_error *err);
/* For a transport that is added from outside, as HTTP is. */
const struct pool *coordinator_pool(const struct coordinator *coordinator);
/* Why it could not go on, or NULL. */
const char *coordinator_failure(const struct coordinator *coordinator);
/* Whether any agent or command is connected. */
bool coordinator_has_callers(const struct coordinator *coordinator);
/* Takes over a link that is ready, and has the key of its leadership. */
void coordinator_adopt_link(struct coordinator *coordinator, struct link *link);
/* For a leader that is to stop. It takes no more messages, writes the journal, and sends standbys
 * the rest of the logs. The second is to be called until it returns true. */
void coordinator_hand_over(struct coordinator *coordinator);
bool coordinator_has_handed_over(struct coordinator *coordinator);
void coordinator_free(struct coordinator *coordinator);
