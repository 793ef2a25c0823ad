#include "coordinator/server/session.h"

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"

struct host *session_host(const struct session *session) {
    return session->connection ? session->connection->host : NULL;
}

bool node_cannot_vouch(const struct node *node) {
    const struct connection *connection =
        node->allocation ? node->allocation->host->connection : NULL;
    const struct session *session = connection ? connection->context : NULL;
    return session && !session->vouches;
}

void session_send_last(struct session *session, const ProtobufCMessage *body) {
    link_send(session->link, body);
    session->is_closing = true;
}

void session_refuse(struct session *session, const char *reason) {
    Wire__Refusal refusal = WIRE__REFUSAL__INIT;
    refusal.reason = (char *)reason;
    session_send_last(session, &refusal.base);
}

void session_put_off(struct session *session, const char *reason) {
    Wire__Busy busy = WIRE__BUSY__INIT;
    busy.reason = (char *)reason;
    session_send_last(session, &busy.base);
}

Wire__TransferPeer transfer_peer_of(const struct host *host, const char *address) {
    Wire__TransferPeer peer = WIRE__TRANSFER_PEER__INIT;
    peer.host = host->name;
    peer.address = host->transfer_address ?: (char *)address;
    peer.port = host->transfer_port;
    peer.incarnation = host->incarnation;
    return peer;
}
