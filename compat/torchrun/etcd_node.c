#include "compat/torchrun/etcd_node.h"

#include <errno.h>

#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/socket.h"

static struct address_text address_toward(const struct endpoint *peer) {
    struct muster_error unused;
    struct addrinfo *found = NULL;
    if (endpoint_resolve(peer, &found, &unused) < 0)
        return (struct address_text){""};
    MUSTER_AUTOCLOSE int fd = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool has_route = fd >= 0 && connect(fd, found->ai_addr, found->ai_addrlen) == 0;
    freeaddrinfo(found);
    return has_route ? socket_local_address(fd) : (struct address_text){""};
}

struct address_text etcd_node_address(const struct rendezvous *rendezvous) {
    struct address_text address = address_toward(&rendezvous->endpoint);
    if (*address.text && !address_is_loopback(address.text))
        return address;
    g_auto(GStrv) others = machine_addresses();
    g_strlcpy(address.text, others[0] ?: "127.0.0.1", sizeof address.text);
    return address;
}

static char *make_urls(const struct etcd_settings *etcd) {
    g_auto(GStrv) members = g_strsplit(etcd->members, ",", -1);
    GString *urls = g_string_new(NULL);
    for (char **member = members; *member; member++)
        g_string_append_printf(urls, "%s%s://%s", urls->len ? "," : "", etcd->protocol,
                               g_strstrip(*member));
    return g_string_free(urls, FALSE);
}

/* An id may be any text, so a digest keeps those apart that read alike here. */
static char *make_pool_name(const struct rendezvous *rendezvous) {
    g_autofree char *whole = g_strjoin("\n", rendezvous->etcd.prefix ?: "", rendezvous->id, NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, whole, -1);
    char *name = g_strdup_printf("torchrun-%.64s-%.12s", rendezvous->id, digest);
    return g_strcanon(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-.", '_');
}

int etcd_node_open(struct embedded *pool, struct embedded_options options,
                   const struct rendezvous *rendezvous, struct muster_error *err) {
    const struct etcd_settings *etcd = &rendezvous->etcd;
    g_autofree char *urls = make_urls(etcd), *name = make_pool_name(rendezvous);
    struct candidate_options standbys = {
        {urls, name, .tls = {etcd->authority, etcd->certificate, etcd->key}},
        DEFAULT_LEADER_TIMEOUT_MS,
        .nodes = rendezvous->max,
    };
    options.standbys = &standbys;
    options.patience_ms = MIN(rendezvous->join_ms, rendezvous->lease_ms);
    if (embedded_open(pool, &options, err) < 0)
        return muster_error_prefix(err, -EIO,
                                   "cannot hold the rendezvous in etcd, under /muster/%s/", name);
    return 0;
}
