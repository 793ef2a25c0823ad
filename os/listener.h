/* Accepts connections, and neither spins nor gives up when descriptors run out. */
#pragma once

#include <event2/event.h>

struct listener;

/* `fd` is non-blocking, close-on-exec and TCP_NODELAY, and belongs to the callee. */
typedef void listener_accept_fn(int fd, const struct sockaddr *peer, void *context);

/* Takes over `fd`, a socket from endpoint_listen. */
struct listener *listener_new(struct event_base *base, int fd, listener_accept_fn *on_accept,
                              void *context);
/* Makes connections wait rather than take the last so many descriptors. */
void listener_reserve(struct listener *listener, unsigned descriptors);
/* Leaves callers in the kernel's queue for that long. */
void listener_hold(struct listener *listener, int64_t delay_ms);
void listener_free(struct listener *listener);

/* evhttp accepts for itself, and would spin. Only for the main thread, and to be undone before the
 * socket is freed. */
struct evconnlistener;
void listener_guard(struct evconnlistener *socket);
void listener_unguard(struct evconnlistener *socket);
