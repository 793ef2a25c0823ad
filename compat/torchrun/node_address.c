#include "compat/torchrun/node_address.h"

#include <errno.h>

#include "compat/torchrun/bootstrap.h"
#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/socket.h"

static bool is_within(char *const *blocks, const char *address) {
    struct muster_error unused;
    struct address_block single, block;
    if (address_block_parse(address, &single, &unused) < 0)
        return false;
    for (char *const *text = blocks; *text; text++)
        if (address_block_parse(*text, &block, &unused) == 0 &&
            address_block_contains(&block, &single.address))
            return true;
    return false;
}

static bool find_route_source(const char *block, struct address_text *ret) {
    struct muster_error unused;
    struct endpoint endpoint = {.port = 1};
    struct addrinfo *to = NULL;
    g_strlcpy(endpoint.host, block, MIN(sizeof endpoint.host, strcspn(block, "/") + 1));
    if (endpoint_resolve(&endpoint, &to, &unused) < 0)
        return false;
    /* Connecting a datagram socket sends nothing. */
    MUSTER_AUTOCLOSE int fd = socket(to->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_found = fd >= 0 && connect(fd, to->ai_addr, to->ai_addrlen) == 0;
    freeaddrinfo(to);
    if (is_found)
        *ret = socket_local_address(fd);
    return is_found;
}

/* An address of this machine that the hosts of --store-allow can reach. */
static int face_allowed_hosts(char *const *allowed, struct address_text *ret,
                              struct muster_error *err) {
    g_auto(GStrv) own = machine_addresses();
    for (char **address = own; *address; address++) {
        if (is_within(allowed, *address)) {
            g_strlcpy(ret->text, *address, sizeof ret->text);
            return 0;
        }
    }
    for (char *const *block = allowed; *block; block++)
        if (find_route_source(*block, ret) && !address_is_loopback(ret->text))
            return 0;
    *ret = (struct address_text){"127.0.0.1"};
    if (!*own || is_within(allowed, ret->text))
        return 0;
    return muster_error_set(err, -EINVAL,
                            "--store-allow: this machine has no route to %s; give its address as "
                            "--local-addr",
                            allowed[0]);
}

/* A node on its own serves the store just where its flags say, for scripts that count on that. */
static bool find_master_address(const struct rendezvous *rendezvous, struct address_text *ret) {
    struct address_text own;
    if (!rendezvous->store_port || g_str_equal(rendezvous->endpoint.host, "localhost") ||
        !find_own_address(rendezvous->endpoint.host, &own) || g_str_equal(own.text, "0.0.0.0"))
        return false;
    *ret = own;
    return true;
}

static int check_master_port(const char *address, uint16_t port, struct muster_error *err) {
    struct endpoint store = {.port = port};
    g_strlcpy(store.host, address, sizeof store.host);
    MUSTER_AUTOCLOSE int fd = endpoint_listen(&store, err);
    return fd < 0 ? muster_error_prefix(err, fd, "--master-port") : 0;
}

static int choose(const struct settings *settings, const char *local_addr, struct address_text *ret,
                  struct muster_error *err) {
    const struct rendezvous *rendezvous = &settings->rendezvous;
    if (find_master_address(rendezvous, ret))
        return 0;
    if (rendezvous->store_port && !settings->store_allow) {
        *ret = (struct address_text){"127.0.0.1"};
        return 0;
    }
    if (local_addr && *local_addr)
        return daemon_resolve_address(local_addr, ret, err) < 0
                   ? muster_error_prefix(err, -EINVAL, "--local-addr")
                   : 0;
    /* Its store would otherwise be on loopback. */
    if (settings->store_allow && rendezvous->max == 1)
        return face_allowed_hosts(settings->store_allow, ret, err);
    return 0;
}

int node_address_choose(const struct settings *settings, const char *local_addr,
                        struct address_text *ret, struct muster_error *err) {
    *ret = (struct address_text){""};
    if (choose(settings, local_addr, ret, err) < 0)
        return -EINVAL;
    uint16_t port = settings->rendezvous.store_port;
    return port ? check_master_port(ret->text, port, err) : 0;
}
