#include "os/net/caller.h"

#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "common/address.h"
#include "os/cleanup.h"
#include "os/net/connections.h"

struct socket_end socket_end_of(const struct sockaddr *address) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (address->sa_family == AF_INET)
        return (struct socket_end){address_map_ipv4(v4->sin_addr), 0, v4->sin_port};
    return (struct socket_end){v6->sin6_addr, v6->sin6_scope_id, v6->sin6_port};
}

struct socket_end socket_own_end(int fd) {
    struct sockaddr_in6 address = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return socket_end_of((struct sockaddr *)&address);
}

struct socket_end socket_peer_end(int fd) {
    struct sockaddr_in6 address = {0};
    getpeername(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return socket_end_of((struct sockaddr *)&address);
}

/* As the kernel takes it. */
struct plain_address {
    uint8_t family, size;
    uint32_t words[4];
};

static struct plain_address plain(const struct socket_end *end) {
    if (IN6_IS_ADDR_V4MAPPED(&end->address))
        return (struct plain_address){AF_INET, 4, {end->address.s6_addr32[3]}};
    struct plain_address address = {AF_INET6, 16};
    memcpy(address.words, &end->address, sizeof address.words);
    return address;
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

static enum caller_owner owner_of(const struct inet_diag_msg *found, uid_t user) {
    uid_t owner = found->idiag_uid;
    bool is_trusted = found->idiag_inode && (owner == geteuid() || owner == 0 || owner == user);
    return is_trusted ? CALLER_TRUSTED : CALLER_OTHER;
}

static bool has_address(const struct inet_diag_msg *found, const uint32_t *words,
                        const struct in6_addr *address) {
    struct in6_addr own = address_map_ipv4((struct in_addr){words[0]});
    if (found->idiag_family == AF_INET6)
        memcpy(&own, words, sizeof own);
    return IN6_ARE_ADDR_EQUAL(&own, address);
}

struct search {
    const struct socket_end *caller, *dialled;
    uid_t user;
    enum caller_owner owner;
};

static void note_match(void *self, const struct nlmsghdr *message) {
    struct search *search = self;
    const struct inet_diag_msg *found = NLMSG_DATA(message);
    if (found->id.idiag_sport == search->caller->port &&
        has_address(found, found->id.idiag_src, &search->caller->address) &&
        has_address(found, found->id.idiag_dst, &search->dialled->address))
        search->owner = owner_of(found, search->user);
}

static enum caller_owner search_all(const struct socket_end *caller,
                                    const struct socket_end *dialled, uid_t user) {
    struct search search = {caller, dialled, user};
    struct inet_diag_req_v2 wanted = {.idiag_states = ~(1 << TCP_LISTEN),
                                      .id.idiag_dport = dialled->port};
    connections_visit(wanted, note_match, &search);
    return search.owner;
}

enum caller_owner caller_owner(const struct socket_end *caller, const struct socket_end *dialled,
                               uid_t user) {
    struct plain_address near = plain(caller), far = plain(dialled);
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {near.family, IPPROTO_TCP,
         .id = {caller->port, dialled->port, .idiag_if = caller->interface,
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    memcpy(request.body.id.idiag_src, near.words, sizeof near.words);
    memcpy(request.body.id.idiag_dst, far.words, sizeof far.words);
    struct inet_diag_msg found;
    if (!ask_kernel(NETLINK_SOCK_DIAG, &request, sizeof request, &found, sizeof found))
        return connections_have_netlink() ? CALLER_NOT_FOUND : search_all(caller, dialled, user);
    return found.idiag_state == TCP_LISTEN ? CALLER_NOT_FOUND : owner_of(&found, user);
}

struct candidates {
    uint16_t port;
    const struct in6_addr *dialled;
    uid_t user;
    enum caller_owner of_port;
    bool has_other_user;
};

static void note_candidate(void *self, const struct nlmsghdr *message) {
    struct candidates *candidates = self;
    const struct inet_diag_msg *found = NLMSG_DATA(message);
    if (!found->idiag_inode || !has_address(found, found->id.idiag_dst, candidates->dialled))
        return;
    candidates->has_other_user |= owner_of(found, candidates->user) == CALLER_OTHER;
    if (found->id.idiag_sport == candidates->port && candidates->of_port != CALLER_OTHER)
        candidates->of_port = owner_of(found, candidates->user);
}

bool caller_may_be_other_user(uint16_t port, const struct socket_end *dialled, uid_t user) {
    struct candidates candidates = {port, &dialled->address, user};
    struct inet_diag_req_v2 wanted = {.idiag_states = 1 << TCP_ESTABLISHED | 1 << TCP_FIN_WAIT1 |
                                                      1 << TCP_FIN_WAIT2,
                                      .id.idiag_dport = dialled->port};
    connections_visit(wanted, note_candidate, &candidates);
    return candidates.has_other_user && candidates.of_port != CALLER_TRUSTED;
}

static bool is_of_interface(const struct socket_end *end) {
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    bool is_found =
        IN6_IS_ADDR_V4MAPPED(&end->address) && end->address.s6_addr[12] == IN_LOOPBACKNET;
    for (const struct ifaddrs *each = all; each && !is_found; each = each->ifa_next) {
        int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6)
            continue;
        struct socket_end own = socket_end_of(each->ifa_addr);
        is_found = IN6_ARE_ADDR_EQUAL(&own.address, &end->address);
    }
    freeifaddrs(all);
    return is_found;
}

bool socket_end_is_here(const struct socket_end *end) {
    /* gVisor marks no route as local. */
    if (!connections_have_netlink())
        return is_of_interface(end);
    struct plain_address address = plain(end);
    size_t size = NLMSG_LENGTH(sizeof(struct rtmsg)) + RTA_LENGTH(address.size);
    struct {
        struct nlmsghdr header;
        struct rtmsg body;
        struct rtattr destination;
        uint32_t address[4];
    } request = {{size, RTM_GETROUTE, NLM_F_REQUEST},
                 {address.family, address.size * 8},
                 {RTA_LENGTH(address.size), RTA_DST}};
    memcpy(request.address, address.words, sizeof address.words);
    struct rtmsg route;
    return ask_kernel(NETLINK_ROUTE, &request, size, &route, sizeof route) &&
           route.rtm_type == RTN_LOCAL;
}

bool caller_is_trusted(int fd, const struct sockaddr *peer, uid_t user) {
    struct socket_end own = socket_own_end(fd), caller = socket_end_of(peer);
    enum caller_owner owner = caller_owner(&caller, &own, user);
    if (owner != CALLER_NOT_FOUND)
        return owner == CALLER_TRUSTED;
    /* Its socket has been reset, or is bound to a device. But a kernel that does not find our own
     * end finds none. */
    return !socket_end_is_here(&caller) || caller_owner(&own, &caller, user) == CALLER_NOT_FOUND;
}
