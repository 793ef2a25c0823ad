#include "os/net/connections.h"

#include <errno.h>
#include <glib.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>

#include "os/cleanup.h"

bool connections_have_netlink(void) {
    static _Atomic bool has_had_it;
    if (has_had_it)
        return true;
    MUSTER_AUTOCLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    has_had_it = fd >= 0 || (errno != EPROTONOSUPPORT && errno != EAFNOSUPPORT);
    return has_had_it;
}

/* An address is written as words of 32 bits, each in the machine's own order. */
static void read_end(const char *text, uint32_t *ret_address, uint16_t *ret_port) {
    size_t words = MIN(strcspn(text, ":") / 8, 4);
    for (size_t i = 0; i < words; i++) {
        char word[9] = "";
        ret_address[i] = strtoul(memcpy(word, text + 8 * i, 8), NULL, 16);
    }
    *ret_port = htons(strtoul(text + 8 * words + 1, NULL, 16));
}

bool connections_parse_row(const char *row, int family, struct inet_diag_msg *ret) {
    char near[40] = "", far[40] = "", state[3], uid[11], inode[21];
    if (sscanf(row, "%*[ 0-9]: %38s %38s %2s %*s %*s %*s %10s %*s %20s", near, far, state, uid,
               inode) != 5)
        return false;
    *ret = (struct inet_diag_msg){family, strtoul(state, NULL, 16) % 32,
                                  .idiag_uid = strtoul(uid, NULL, 10),
                                  .idiag_inode = strtoul(inode, NULL, 10)};
    read_end(near, ret->id.idiag_src, &ret->id.idiag_sport);
    read_end(far, ret->id.idiag_dst, &ret->id.idiag_dport);
    return true;
}

static void visit_table(struct inet_diag_req_v2 wanted, int family, connection_fn *visit,
                        void *context) {
    FILE *table = fopen(family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    if (!table)
        return;
    for (char row[256]; fgets(row, sizeof row, table);) {
        struct {
            struct nlmsghdr header;
            struct inet_diag_msg body;
        } found = {{sizeof found, SOCK_DIAG_BY_FAMILY}};
        if (connections_parse_row(row, family, &found.body) &&
            wanted.idiag_states >> found.body.idiag_state & 1 &&
            (!wanted.id.idiag_dport || wanted.id.idiag_dport == found.body.id.idiag_dport))
            visit(context, &found.header);
    }
    fclose(table);
}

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
    if (connections_have_netlink()) {
        visit_family(wanted, AF_INET, visit, context);
        visit_family(wanted, AF_INET6, visit, context);
    } else if (!wanted.idiag_ext) {
        visit_table(wanted, AF_INET, visit, context);
        visit_table(wanted, AF_INET6, visit, context);
    }
}
