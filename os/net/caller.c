#include "os/net/caller.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "os/cleanup.h"

/* One end of a connection. A mapped IPv4 address is kept as plain IPv4. */
struct end {
    uint8_t family, size;
    uint16_t port;
    uint32_t interface, address[4];
};

static struct end end_of(const struct sockaddr *address) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (address->sa_family == AF_INET)
        return (struct end){AF_INET, 4, v4->sin_port, 0, {v4->sin_addr.s_addr}};
    if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr))
        return (struct end){AF_INET, 4, v6->sin6_port, 0, {v6->sin6_addr.s6_addr32[3]}};
    struct end end = {AF_INET6, 16, v6->sin6_port, v6->sin6_scope_id};
    memcpy(end.address, &v6->sin6_addr, sizeof end.address);
    return end;
}

/* The kernel has answered by the time that send returns. */
static bool ask_kernel(int protocol, const void *request, size_t size, void *ret, size_t ret_size) {
    MUSTER_AUTOCLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    struct {
        struct nlmsghdr header;
        char body[256];
    } answer;
    if (fd < 0 || send(fd, request, size, 0) < 0 ||
        recv(fd, &answer, sizeof answer, MSG_DONTWAIT) < (ssize_t)NLMSG_LENGTH(ret_size) ||
        answer.header.nlmsg_type == NLMSG_ERROR)
        return false;
    memcpy(ret, answer.body, ret_size);
    return true;
}

/* Failing that, it finds a listener at `near`. */
static bool find_socket(const struct end *near, const struct end *far, struct inet_diag_msg *ret) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {near->family, IPPROTO_TCP,
         .id = {near->port, far->port, .idiag_if = near->interface,
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    memcpy(request.body.id.idiag_src, near->address, sizeof near->address);
    memcpy(request.body.id.idiag_dst, far->address, sizeof far->address);
    return ask_kernel(NETLINK_SOCK_DIAG, &request, sizeof request, ret, sizeof *ret);
}

static bool is_on_this_machine(const struct end *end) {
    size_t size = NLMSG_LENGTH(sizeof(struct rtmsg)) + RTA_LENGTH(end->size);
    struct {
        struct nlmsghdr header;
        struct rtmsg body;
        struct rtattr destination;
        uint32_t address[4];
    } request = {{size, RTM_GETROUTE, NLM_F_REQUEST},
                 {end->family, end->size * 8},
                 {RTA_LENGTH(end->size), RTA_DST}};
    memcpy(request.address, end->address, sizeof end->address);
    struct rtmsg route;
    return ask_kernel(NETLINK_ROUTE, &request, size, &route, sizeof route) &&
           route.rtm_type == RTN_LOCAL;
}

bool caller_is_trusted(int fd, const struct sockaddr *peer) {
    struct sockaddr_in6 address = {0};
    if (getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return true;
    struct end own = end_of((struct sockaddr *)&address), caller = end_of(peer);
    struct inet_diag_msg found;
    if (find_socket(&caller, &own, &found) && found.idiag_state != TCP_LISTEN)
        return found.idiag_inode && (found.idiag_uid == geteuid() || found.idiag_uid == 0);
    /* Its socket has been reset, or is bound to a device. But a kernel that does not find our own
     * end finds none. */
    return !is_on_this_machine(&caller) || !find_socket(&own, &caller, &found);
}
