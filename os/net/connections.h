/* Walks over this machine's TCP connections, as the kernel lists them. */
#pragma once

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <stdbool.h>

/* The message's data is an inet_diag_msg, and its attributes follow. */
typedef void connection_fn(void *context, const struct nlmsghdr *message);

/* False under gVisor, which cannot be asked for one connection, but lists them all in /proc. */
bool connections_have_netlink(void);
/* Without netlink, it visits none if `wanted` asks for attributes. */
void connections_visit(struct inet_diag_req_v2 wanted, connection_fn *visit, void *context);
/* A row of /proc/net/tcp or tcp6. False for any other line, such as the heading. */
bool connections_parse_row(const char *row, int family, struct inet_diag_msg *ret);
