#include "os/net/connections.h"

#include <linux/sock_diag.h>
#include <netinet/in.h>

#include "os/cleanup.h"

static void visit_family(struct inet_diag_req_v2 wanted, int family, connection_fn *visit,
                         void *context) {
    wanted.sdiag_family = family;
    wanted.sdiag_protocol = IPPROTO_TCP;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP}, wanted};
    MUSTER_AUTOCLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0)
        return;
    struct nlmsghdr answer[1024];
    for (ssize_t left; (left = recv(fd, answer, sizeof answer, MSG_DONTWAIT)) > 0;)
        for (const struct nlmsghdr *at = answer; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left))
            if (at->nlmsg_type == SOCK_DIAG_BY_FAMILY)
                visit(context, at);
}

void connections_visit(struct inet_diag_req_v2 wanted, connection_fn *visit, void *context) {
    visit_family(wanted, AF_INET, visit, context);
    visit_family(wanted, AF_INET6, visit, context);
}
