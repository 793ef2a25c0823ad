#include "worker/transfer/transfer_port.h"

#include "os/log.h"
#include "os/socket.h"

#define ADDRESSES_MAX 8

struct transfer_port {
    struct bulk *bulk;
    uint16_t number; /* 0 until it listens. */
    bool is_settled; /* It takes no more addresses. */
    GPtrArray *addresses;
    struct address_text chosen; /* The user's one address, or empty. */
};

static bool is_wildcard(const char *address) {
    return g_str_equal(address, "0.0.0.0") || g_str_equal(address, "::");
}

struct transfer_port *transfer_port_new(struct agent_services *services, struct muster_error *err) {
    const struct endpoint *given = services->options->transfer_listen;
    struct endpoint endpoint = given ? *given : (struct endpoint){0};
    int fd = given ? endpoint_listen(&endpoint, err) : 0;
    if (fd < 0) {
        muster_error_prepend(err, "--transfer-listen");
        return NULL;
    }
    struct transfer_port *port = g_new(struct transfer_port, 1);
    /* An embedded agent is its pool's only one. */
    *port = (struct transfer_port){services->bulk, endpoint.port,
                                   given || services->options->is_embedded,
                                   g_ptr_array_new_with_free_func(g_free)};
    if (given) {
        struct address_text bound = socket_local_address(fd);
        if (!is_wildcard(bound.text))
            port->chosen = bound;
        bulk_listen(port->bulk, fd);
    }
    return port;
}

void transfer_port_free(struct transfer_port *port) {
    if (port)
        g_ptr_array_unref(port->addresses);
    g_free(port);
}

void transfer_port_open_at(struct transfer_port *port, const char *address) {
    struct address_text numeric;
    if (port->is_settled || port->addresses->len == ADDRESSES_MAX ||
        !address_normalize(address, &numeric) ||
        g_ptr_array_find_with_equal_func(port->addresses, numeric.text, g_str_equal, NULL))
        return;
    g_ptr_array_add(port->addresses, g_strdup(numeric.text));
    struct muster_error err;
    struct endpoint endpoint = {.port = port->number};
    g_strlcpy(endpoint.host, numeric.text, sizeof endpoint.host);
    int fd = port->number ? endpoint_listen(&endpoint, &err)
                          : endpoint_listen_as(numeric.text, &endpoint, &err);
    if (fd < 0) {
        log_line("other hosts cannot send this one their copies: %s; give --transfer-listen",
                 err.message);
        return;
    }
    port->number = endpoint.port;
    port->is_settled = is_wildcard(endpoint.host);
    bulk_listen(port->bulk, fd);
}

void transfer_port_describe(const struct transfer_port *port, Wire__Hello *hello) {
    hello->transfer_port = port->number;
    hello->transfer_address = (char *)port->chosen.text;
}

struct bulk_peer bulk_peer_from_wire(const Wire__TransferPeer *peer) {
    struct bulk_peer read = {.endpoint.port = (uint16_t)peer->port, peer->incarnation};
    g_strlcpy(read.endpoint.host, peer->address, sizeof read.endpoint.host);
    return read;
}
