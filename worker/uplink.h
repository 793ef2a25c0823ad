/* The agent's link to the coordinator: dials for ever, and shortens what is said on it. */
#pragma once

#include "proto/link.h"

struct uplink;

struct uplink_observer {
    void (*on_ready)(void *context); /* The hello is due. */
    void (*on_welcome)(const Wire__Welcome *welcome, void *context);
    void (*on_message)(const Wire__Message *message, void *context);
    void (*on_down)(void *context);
    /* The token or the name was refused, and never yet accepted. There is no more dialling. */
    void (*on_rejected)(const char *why, void *context);
};

/* `remedy` is NULL for the usual advice. */
struct uplink *uplink_new(struct event_base *base, const struct endpoint_list *coordinators,
                          const char *token, link_remedy_fn *remedy,
                          const struct uplink_observer *observer, void *context);
void uplink_free(struct uplink *uplink);

/* The one that it has dialled last. */
const struct endpoint *uplink_coordinator(const struct uplink *uplink);
/* From the hello on, or NULL. */
struct link *uplink_link(const struct uplink *uplink);
/* Dropped while there is no link: the next hello says it all again. */
void uplink_send(struct uplink *uplink, const ProtobufCMessage *body);
/* Hangs up and dials again. `why` completes "lost the coordinator:". */
void uplink_drop(struct uplink *uplink, const char *why);
