#include "compat/horovod/agent/store_link.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <netinet/tcp.h>

#include "common/address.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/socket.h"
#include "store/c10d.h"

#define GATHERING_KEY "/horovod/gathered"

struct store_link {
    struct bufferevent *socket;
    void (*on_news)(void *context);
    void *context;
    int64_t broke_ms;
    int64_t alike; /* 0 until all have gathered. */
    char *key;     /* The last that was asked for, or NULL. */
    GBytes *value;
};

static struct c10d_bytes bytes_of(const char *text) {
    return (struct c10d_bytes){(const uint8_t *)text, strlen(text)};
}

static void send_request(struct store_link *link, struct c10d_request request) {
    size_t size = c10d_encode(&request, NULL, 0);
    g_autofree uint8_t *encoded = g_malloc(size);
    c10d_encode(&request, encoded, size);
    bufferevent_write(link->socket, encoded, size);
}

/* The answer to an ADD, a BARRIER and an ADD. */
static bool take_count(struct store_link *link, struct evbuffer *input) {
    if (evbuffer_get_length(input) < 2 * sizeof link->alike + 1)
        return false;
    evbuffer_drain(input, sizeof link->alike + 1);
    evbuffer_remove(input, &link->alike, sizeof link->alike);
    return true;
}

/* The answer to a WAIT and a GET. */
static bool take_value(struct store_link *link, struct evbuffer *input) {
    uint8_t head[1 + sizeof(uint64_t)];
    uint64_t size;
    if (!link->key || link->value || evbuffer_copyout(input, head, sizeof head) != sizeof head)
        return false;
    memcpy(&size, head + 1, sizeof size);
    if (evbuffer_get_length(input) - sizeof head < size)
        return false;
    link->value = g_bytes_new(evbuffer_pullup(input, -1) + sizeof head, size);
    evbuffer_drain(input, sizeof head + size);
    return true;
}

static void on_readable(struct bufferevent *socket, void *self) {
    struct store_link *link = self;
    struct evbuffer *input = bufferevent_get_input(socket);
    if (store_link_has_gathered(link) ? take_value(link, input) : take_count(link, input))
        link->on_news(link->context);
}

static void on_event(struct bufferevent *socket, short what, void *self) {
    struct store_link *link = self;
    if (what & BEV_EVENT_CONNECTED) {
        setsockopt(bufferevent_getfd(socket), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        return;
    }
    link->broke_ms = MIN(link->broke_ms, clock_now_ms());
    link->on_news(link->context);
}

static bool dial(struct bufferevent *socket, const char *address, uint16_t port) {
    struct endpoint endpoint = {.port = port};
    struct addrinfo *found;
    struct muster_error err;
    g_strlcpy(endpoint.host, address, sizeof endpoint.host);
    if (endpoint_resolve(&endpoint, &found, &err) < 0)
        return false;
    int r = bufferevent_socket_connect(socket, found->ai_addr, (int)found->ai_addrlen);
    freeaddrinfo(found);
    return r == 0;
}

struct store_link *store_link_new(struct event_base *base, const char *address, uint16_t port,
                                  int size, const char *claim, void (*on_news)(void *context),
                                  void *context) {
    struct store_link *link = g_new(struct store_link, 1);
    *link = (struct store_link){
        bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS), on_news,
        context, NEVER};
    bufferevent_setcb(link->socket, on_readable, NULL, on_event, link);
    bufferevent_enable(link->socket, EV_READ);
    send_request(link, (struct c10d_request){C10D_VALIDATE, .number = C10D_MAGIC});
    g_autofree char *claims = g_strconcat(GATHERING_KEY "-", claim, NULL);
    send_request(link, (struct c10d_request){C10D_ADD, bytes_of(claims), .number = 1});
    send_request(link,
                 (struct c10d_request){C10D_BARRIER, bytes_of(GATHERING_KEY), .number = size});
    send_request(link, (struct c10d_request){C10D_ADD, bytes_of(claims)});
    if (!dial(link->socket, address, port))
        link->broke_ms = clock_now_ms();
    return link;
}

void store_link_free(struct store_link *link) {
    if (!link)
        return;
    bufferevent_free(link->socket);
    g_free(link->key);
    g_bytes_unref(link->value);
    g_free(link);
}

bool store_link_has_gathered(const struct store_link *link) {
    return link->alike > 0;
}

int64_t store_link_alike(const struct store_link *link) {
    return link->alike;
}

int64_t store_link_broke_ms(const struct store_link *link) {
    return link->broke_ms;
}

void store_link_set(struct store_link *link, const char *key, const void *value, size_t size) {
    send_request(link, (struct c10d_request){C10D_SET, bytes_of(key), .value = {value, size}});
}

GBytes *store_link_get(struct store_link *link, const char *key) {
    if (link->key && g_str_equal(link->key, key))
        return link->value;
    if (link->key && !link->value)
        return NULL;
    text_replace(&link->key, key);
    g_clear_pointer(&link->value, g_bytes_unref);
    size_t size = c10d_encode_string(bytes_of(key), NULL, 0);
    g_autofree uint8_t *list = g_malloc(size);
    c10d_encode_string(bytes_of(key), list, size);
    send_request(link, (struct c10d_request){C10D_WAIT, .list = {{list, size}, 1}});
    send_request(link, (struct c10d_request){C10D_GET, bytes_of(key)});
    return NULL;
}
