/* Ranks' output on its way to the coordinator. Only a small window of it is ever on the link, so
 * control messages never queue behind much. The rest waits here, and is kept until it is taken. */
#pragma once

#include "proto/link.h"
#include "worker/exec/supervisor.h"

struct outbox;

/* While the coordinator keeps taking output, ranks that outrun it are made to wait. */
struct outbox *outbox_new(struct event_base *base, struct supervisor *supervisor);
void outbox_free(struct outbox *outbox);

/* NULL when the link is lost. A new link gets all that has not been taken. */
void outbox_use_link(struct outbox *outbox, struct link *link);
/* When it is, output should be dropped. */
bool outbox_is_full(const struct outbox *outbox);
/* Whether ranks are being made to wait, and the output with that number is not yet taken. */
bool outbox_holds_up(const struct outbox *outbox, uint64_t sequence);
/* Gives the output its sequence number. */
void outbox_add(struct outbox *outbox, Wire__Output *output);
/* Returns the sequence number up to which all has been taken. */
uint64_t outbox_take_receipt(struct outbox *outbox, uint64_t sequence);
