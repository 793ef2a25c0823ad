/* Walks over this machine's TCP connections, as the kernel lists them. */
#pragma once

#include <linux/inet_diag.h>
#include <linux/netlink.h>

/* The message's data is an inet_diag_msg, and its attributes follow. */
typedef void connection_fn(void *context, const struct nlmsghdr *message);

/* Visits none where the kernel does not tell. */
void connections_visit(struct inet_diag_req_v2 wanted, connection_fn *visit, void *context);
