#include "worker/checks/address_watch.h"

#include <glib.h>

#include "os/cleanup.h"
#include "os/socket.h"

struct address_watch {
    char **addresses;
    int fd;
    struct event *news;
    void (*on_change)(void *context);
    void *context;
};

static void on_news(evutil_socket_t fd, short what, void *self) {
    struct address_watch *watch = self;
    for (char unread; recv(fd, &unread, 1, 0) > 0;)
        continue;
    g_auto(GStrv) before = watch->addresses;
    watch->addresses = machine_addresses();
    if (!g_strv_equal((const char **)before, (const char **)watch->addresses))
        watch->on_change(watch->context);
}

struct address_watch *address_watch_new(struct event_base *base, void (*on_change)(void *context),
                                        void *context) {
    struct address_watch *watch = g_new(struct address_watch, 1);
    *watch = (struct address_watch){
        .fd = machine_addresses_subscribe(), .on_change = on_change, .context = context};
    watch->addresses = machine_addresses();
    if (watch->fd >= 0) {
        watch->news = event_new(base, watch->fd, EV_READ | EV_PERSIST, on_news, watch);
        event_add(watch->news, NULL);
    }
    return watch;
}

void address_watch_free(struct address_watch *watch) {
    if (!watch)
        return;
    g_clear_pointer(&watch->news, event_free);
    muster_close(&watch->fd);
    g_strfreev(watch->addresses);
    g_free(watch);
}

char **address_watch_list(const struct address_watch *watch) {
    return watch->addresses;
}
