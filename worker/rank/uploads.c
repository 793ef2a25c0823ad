#include "worker/rank/uploads.h"

#include <linux/rtnetlink.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "common/duration.h"
#include "os/net/connections.h"

#define ESTABLISHED 1 /* Its header clashes with the one that has all of tcp_info. */
/* A connection's surplus is what it has sent beyond what it received, less this for each
 * millisecond. So a trickle of metrics never adds up to an upload. */
#define TRICKLE_BYTES 64
#define UPLOAD_BYTES (1 << 20)
#define SURPLUS_MAX_BYTES (UPLOAD_BYTES + (256 << 10))
/* For the next part or object to follow. */
#define QUIET_MS SECOND_MS

struct connection {
    uint64_t sent, received;
    int64_t surplus, read_ms;
    int64_t began_ms; /* NEVER unless it is uploading. */
    bool may_be_of_rank;
};

struct reading {
    GHashTable *previous, *connections;
    int64_t now_ms;
    /* The ports that the kernel hands out, at which Gloo and NCCL listen. */
    uint16_t first_free_port, last_free_port;
};

static void read_free_ports(struct reading *reading) {
    g_autofree char *range = NULL;
    g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, NULL, NULL);
    char *at = range ?: "32768 60999";
    reading->first_free_port = (uint16_t)strtol(at, &at, 10);
    reading->last_free_port = (uint16_t)strtol(at, NULL, 10);
}

/* Some hosts hand out nearly all ports, those of the usual proxies and of MinIO among them. */
static bool may_be_of_rank(const struct reading *reading, int port) {
    return port >= reading->first_free_port && port <= reading->last_free_port && port != 3128 &&
           port != 8080 && port != 9000;
}

static struct tcp_info info_of(const struct nlmsghdr *header) {
    struct tcp_info info = {0};
    size_t offset = NLMSG_SPACE(sizeof(struct inet_diag_msg));
    int left = (int)(header->nlmsg_len - offset);
    for (const struct rtattr *at = (const void *)((const char *)header + offset); RTA_OK(at, left);
         at = RTA_NEXT(at, left))
        if (at->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(at), MIN(sizeof info, RTA_PAYLOAD(at)));
    return info;
}

static void note_connection(void *self, const struct nlmsghdr *header) {
    struct reading *reading = self;
    const struct inet_diag_msg *found = NLMSG_DATA(header);
    void *key = GUINT_TO_POINTER(found->idiag_inode);
    const struct connection unseen = {.read_ms = reading->now_ms, .began_ms = NEVER};
    const struct connection *before =
        (reading->previous ? g_hash_table_lookup(reading->previous, key) : NULL) ?: &unseen;
    struct tcp_info info = info_of(header);
    struct connection now = {info.tcpi_bytes_acked + found->idiag_wqueue, info.tcpi_bytes_received,
                             .read_ms = reading->now_ms, .began_ms = NEVER};
    /* What it sent may all be recent, however long ago the last reading was. */
    int64_t kept = MAX(before->surplus - (now.read_ms - before->read_ms) * TRICKLE_BYTES, 0);
    int64_t added = (int64_t)(now.sent - before->sent) - (int64_t)(now.received - before->received);
    now.surplus = CLAMP(kept + added, 0, SURPLUS_MAX_BYTES);
    now.may_be_of_rank = may_be_of_rank(reading, ntohs(found->id.idiag_dport));
    /* What waits for a rank may wait for one that is lost. */
    bool is_waiting = found->idiag_wqueue && !now.may_be_of_rank;
    if (now.surplus >= UPLOAD_BYTES && (is_waiting || info.tcpi_last_data_sent < QUIET_MS))
        now.began_ms = MIN(before->began_ms, now.read_ms);
    g_hash_table_replace(reading->connections, key, g_memdup2(&now, sizeof now));
}

GHashTable *uploads_read(GHashTable *previous, int64_t now_ms) {
    struct reading reading = {previous, g_hash_table_new_full(NULL, NULL, NULL, g_free), now_ms};
    read_free_ports(&reading);
    struct inet_diag_req_v2 wanted = {.idiag_ext = 1 << (INET_DIAG_INFO - 1),
                                      .idiag_states = 1 << ESTABLISHED};
    connections_visit(wanted, note_connection, &reading);
    return reading.connections;
}

int64_t uploads_age_ms(GHashTable *uploads, unsigned inode, bool closes_on_exec) {
    const struct connection *found = g_hash_table_lookup(uploads, GUINT_TO_POINTER(inode));
    if (!found || found->began_ms == NEVER || (found->may_be_of_rank && !closes_on_exec))
        return -1;
    return found->read_ms - found->began_ms;
}
