/* os/socket.h, store/service.h, and the Horovod adapter's client of a store. Ranks themselves only
 * need a store to be there. */
#include <errno.h>

#include "compat/horovod/agent/store_link.h"
#include "os/clock.h"
#include "os/socket.h"
#include "store/service.h"
#include "store/voucher.h"
#include "tests/sim/seams/seams.h"

#define FIRST_PORT 1024

struct store_service {
    struct machine *machine;
    bool is_open;
    GPtrArray *links; /* That have ever come, or NULL. */
};

struct store_link {
    struct store_service *store;
    int size;
    const char *claim;
    GPtrArray *keys;    /* That it has set, interned. */
    struct event *news; /* NULL once it has been freed. */
    void (*on_news)(void *context);
    void *context;
    int64_t broke_ms;
};

static void tell_links(const struct store_service *store) {
    if (store->links)
        FOR_EACH (struct store_link, link, store->links)
            if (link->news)
                timer_after(link->news, roll(0, (int)world.latency_ms));
}

static GPtrArray *ports; /* A store_service for each, from FIRST_PORT. */

void stores_begin(void) {
    ports = list_new();
}

int endpoint_listen(struct endpoint *endpoint, struct muster_error *err) {
    struct store_service *store = engine_alloc(sizeof *store);
    store->machine = running_loop->machine;
    endpoint->port = endpoint->port ?: FIRST_PORT + ports->len;
    g_ptr_array_add(ports, store);
    return FAKE_FD + (int)ports->len - 1;
}

int socket_share(int fd, struct muster_error *err) {
    return fd;
}

int port_of_listener(int fd) {
    return FIRST_PORT + fd - FAKE_FD;
}

int endpoint_listen_as(const char *address, struct endpoint *ret, struct muster_error *err) {
    *ret = (struct endpoint){0};
    return endpoint_listen(ret, err);
}

int endpoint_resolve(const struct endpoint *endpoint, struct addrinfo **ret,
                     struct muster_error *err) {
    g_assert_not_reached();
}

struct address_text socket_local_address(int fd) {
    g_assert_not_reached();
}

struct address_text socket_peer_address(int fd) {
    g_assert_not_reached();
}

char *address_interface(const char *address) {
    return g_strdup("eth0");
}

bool interface_has_both_families(const char *name) {
    return false;
}

char **machine_addresses(void) {
    return g_new0(char *, 1);
}

int machine_addresses_subscribe(void) {
    return -ENOSYS;
}

struct store_service *store_service_start(int listen_fd, char *const *allowed,
                                          const struct packed_peers *others, char *const *guests,
                                          uid_t user, const struct vouching *vouching,
                                          struct muster_error *err) {
    struct store_service *store = ports->pdata[listen_fd - FAKE_FD];
    if (is_before(store->machine->forkless_until_ms))
        return muster_error_set(err, NULL, "cannot start a thread");
    store->is_open = true;
    store->machine->stores++;
    return store;
}

void store_service_stop(struct store_service *service) {
    if (!service)
        return;
    service->is_open = false;
    service->machine->stores--;
    tell_links(service);
}

struct voucher *voucher_new(struct event_base *base, const char *address, uint16_t port, uid_t user,
                            const struct vouch_key *key) {
    return NULL;
}

void voucher_free(struct voucher *voucher) {
}

const struct store_service *store_at(const char *address, int port) {
    guint index = port - FIRST_PORT;
    const struct store_service *store = index < ports->len ? ports->pdata[index] : NULL;
    return store && store->machine && g_strcmp0(store->machine->address, address) == 0 ? store
                                                                                       : NULL;
}

bool store_is_open(const struct store_service *store) {
    return store && store->is_open;
}

static void on_link_news(evutil_socket_t fd, short what, void *self) {
    struct store_link *link = self;
    if (!link->store->is_open)
        link->broke_ms = MIN(link->broke_ms, clock_now_ms());
    link->on_news(link->context);
}

struct store_link *store_link_new(struct event_base *base, const char *address, uint16_t port,
                                  int size, const char *claim, void (*on_news)(void *context),
                                  void *context) {
    struct store_service *store = (struct store_service *)store_at(address, port);
    g_assert(store);
    struct store_link *link = engine_alloc(sizeof *link);
    *link = (struct store_link){store,
                                size,
                                g_intern_string(claim),
                                list_new(),
                                evtimer_new(base, on_link_news, link),
                                on_news,
                                context,
                                NEVER};
    store->links = store->links ?: list_new();
    g_ptr_array_add(store->links, link);
    tell_links(store);
    return link;
}

void store_link_free(struct store_link *link) {
    if (link)
        g_clear_pointer(&link->news, event_free);
}

bool store_link_has_gathered(const struct store_link *link) {
    return (int)link->store->links->len >= link->size;
}

int64_t store_link_alike(const struct store_link *link) {
    int64_t alike = 0;
    FOR_EACH (struct store_link, other, link->store->links)
        alike += other->claim == link->claim;
    return alike;
}

int64_t store_link_broke_ms(const struct store_link *link) {
    return link->broke_ms;
}

void store_link_set(struct store_link *link, const char *key, const void *value, size_t size) {
    g_ptr_array_add(link->keys, (char *)g_intern_string(key));
    tell_links(link->store);
}

GBytes *store_link_get(struct store_link *link, const char *key) {
    static GBytes *value;
    value = value ?: g_bytes_new_static("address", strlen("address"));
    FOR_EACH (struct store_link, other, link->store->links)
        if (g_ptr_array_find(other->keys, g_intern_string(key), NULL))
            return value;
    return NULL;
}
