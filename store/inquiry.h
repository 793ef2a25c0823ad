/* Asks the agents of a store's other hosts whose a connection is (vouch.h). */
#pragma once

#include <event2/event.h>

#include "os/net/vouch.h"

struct inquiries;
struct inquiry;

/* `refusal` is NULL for a yes. The inquiry is over by then. */
typedef void inquiry_fn(void *subject, const char *refusal);

struct inquiries *inquiries_new(struct event_base *base, inquiry_fn *on_answer);
/* After the last inquiry. Accepts NULL. */
void inquiries_free(struct inquiries *inquiries);
/* Takes over a connection that has shown the key. */
void inquiries_add_agent(struct inquiries *inquiries, int fd, const struct socket_end *peer);

/* `ends` has the caller, and what it dialled. */
struct inquiry *inquiry_begin(struct inquiries *inquiries, const struct vouch_note *ends,
                              void *subject);
void inquiry_cancel(struct inquiry *inquiry);
